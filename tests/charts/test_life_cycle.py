"""The commands of docs/operators/operations.md, on a cluster that starts without the CRD."""

import json
from functools import partial

import pytest
import yaml

from api import crd_yaml
from kubesandbox import Sandbox, SimulatedNodes
from tests.support.chart import CHART, RELEASE, helm, run_documented
from tests.support.commands import invoke
from tests.support.docs import ROOT
from tests.support.fleet import Fleet
from tests.support.waiting import eventually

NAMESPACE = "daemonsetjob"
CRD = yaml.safe_load(crd_yaml())
KINDS = [
    ("apps/v1", "Deployment"),
    ("policy/v1", "PodDisruptionBudget"),
    *(("v1", kind) for kind in ("Pod", "Service", "ServiceAccount")),
    *(
        ("rbac.authorization.k8s.io/v1", kind)
        for kind in ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")
    ),
]


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox() as sandbox:
        sandbox.create_namespace(NAMESPACE)
        restricted = "pod-security.kubernetes.io/enforce=restricted"
        sandbox.kubectl("label", "namespace", NAMESPACE, restricted)
        yield sandbox


@pytest.fixture
def nodes(sandbox):
    with SimulatedNodes(sandbox, labels={"kubernetes.io/os": "linux"}) as nodes:
        nodes.add(2)
        yield nodes


@pytest.fixture
def client(sandbox):
    with sandbox.client() as client:
        yield client


@pytest.fixture
def definitions(client):
    return client.resource(CRD["apiVersion"], CRD["kind"])


@pytest.fixture
def documented(sandbox, tmp_path):
    return partial(run_documented, sandbox, tmp_path)


def objects_of_the_release(client):
    selector = f"app.kubernetes.io/instance={RELEASE}"
    return [obj for kind in KINDS for obj in client.resource(*kind).list(label_selector=selector)]


def spec_fields(definitions):
    [version] = definitions.get(CRD["metadata"]["name"])["spec"]["versions"]
    return version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]


@pytest.mark.parametrize(
    "mode", ["", "--set controller.namespace=default"], ids=["every namespace", "one namespace"]
)
def test_install_upgrade_and_uninstall_keep_the_work_and_leave_nothing_stuck(
    sandbox, client, nodes, definitions, documented, mode
):
    def ready_pods():
        deployment = client.resource("apps/v1", "Deployment").get(RELEASE, NAMESPACE)
        return deployment["status"].get("readyReplicas")

    assert definitions.list() == []
    notes = documented("helm install", mode)
    assert ("the namespace default" if mode else "every namespace") in notes
    eventually(lambda: ready_pods() == 2)
    fleet = Fleet(sandbox, client, "default", nodes)
    task = fleet.create()

    # As if the installed CRD were an earlier version's.
    path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/runId/maxLength"
    older = [{"op": "replace", "path": path, "value": 1}]
    definitions.patch(CRD["metadata"]["name"], older, strategy="json")
    documented("helm upgrade", "--set image.tag=next")
    assert spec_fields(definitions)["runId"]["maxLength"] > 1
    pods = fleet.pod_api.list(NAMESPACE)
    images = {pod["spec"]["containers"][0]["image"] for pod in pods}
    assert "registry.example.com/daemonsetjob:next" in images

    assert objects_of_the_release(client)
    documented("helm uninstall")
    eventually(lambda: objects_of_the_release(client) == [], timeout=180)
    kept = fleet.api.get(task.name, task.namespace)
    assert (kept.uid, kept.deletion_timestamp) == (task.uid, None)
    documented("kubectl delete crd")
    assert definitions.list() == []


def test_both_crds_are_applied_when_their_files_are_joined_as_helm_3_shows_them(
    sandbox, definitions, documented, tmp_path
):
    joined = tmp_path / "crds.yaml"
    joined.write_text("\n".join(path.read_text() for path in sorted((CHART / "crds").iterdir())))
    sandbox.kubectl("apply", "--server-side", "--force-conflicts", "-f", joined)
    kinds = {each["spec"]["names"]["kind"] for each in definitions.list()}
    documented("kubectl delete crd")
    assert kinds == {"DaemonSetJob", "DaemonSetJobReport"}


def test_replacing_a_crd_that_has_no_schema_keeps_its_objects(
    sandbox, client, definitions, documented
):
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True}
    versions = [{**version, "schema": {"openAPIV3Schema": anything}}]
    definitions.create({**CRD, "spec": {**CRD["spec"], "versions": versions}})
    sample = ROOT / "tests/e2e/samples/go-controller-manifest.yaml"
    eventually(lambda: sandbox.kubectl("create", "-f", sample, check=False).returncode == 0)

    documented("kubectl replace")
    assert "jobTemplate" in spec_fields(definitions)
    [kept] = client.resource("workflow.k8s.io/v1", "DaemonSetJob").list()
    assert kept["spec"] == yaml.safe_load(sample.read_text())["spec"]
    documented("kubectl delete crd")


def test_rendered_chart_applies_as_a_bundle_becomes_ready_is_not_rewritten_and_purges(
    sandbox, client, nodes, definitions
):
    text = helm("template", RELEASE, CHART, "--namespace", NAMESPACE, "--include-crds").stdout
    count = len([manifest for manifest in yaml.safe_load_all(text) if manifest])

    def bundle(*args):
        flags = ["--namespace", NAMESPACE, "--owner", "app=controller", "--output", "json"]
        result = invoke("bundle", *args, *flags, kubeconfig=sandbox.kubeconfig, input=text)
        assert result.returncode == 0, result.stderr
        return [outcome["action"] for outcome in json.loads(result.stdout)]

    assert bundle("apply", "-f", "-") == ["created"] * count
    deployments = client.resource("apps/v1", "Deployment")
    deployment = deployments.get(RELEASE, NAMESPACE)
    assert deployment["status"]["readyReplicas"] == 2

    assert bundle("apply", "-f", "-") == ["unchanged"] * count
    assert deployments.get(RELEASE, NAMESPACE).generation == deployment.generation

    assert bundle("purge", "--allow-destructive") == ["deleted"] * count
    assert objects_of_the_release(client) == definitions.list() == []
