"""`python -m kuberuntime`, and the `kube_operator` fixture."""

import json
import os
import runpy
import subprocess
import sys
import textwrap

import pytest
import yaml

from kubeclient import ApiError, ObjectMeta
from kuberuntime import Manager, ManagerError, operator_manifests
from kuberuntime.__main__ import main
from kubetypes.core.v1 import ConfigMap, Node, Pod, Secret
from tests.support.apps import App, app
from tests.support.docs import ROOT
from tests.support.gadgets import Gadget
from tests.support.runtime import running
from tests.support.waiting import eventually

WEBSITE = ROOT / "examples/website"
MANIFESTS = ["manifests", "website:build", "--image=example.com/websites:1"]


def manifests(build, namespace="ops", **options):
    return operator_manifests(build, "m:f", image="example.com/a:1", namespace=namespace, **options)


def rights(printed):
    """By the role's namespace, or "" for the cluster: the verbs of each resource."""
    return {
        role["metadata"].get("namespace", ""): {
            "/".join([*rule["resources"], *rule.get("resourceNames", ())]): " ".join(rule["verbs"])
            for rule in role["rules"]
        }
        for role in printed
        if "rules" in role
    }


def website_build():
    return runpy.run_path(str(WEBSITE / "website.py"))["build"]


def test_manifests_need_no_cluster_are_the_same_each_time_and_are_valid(
    kube_sandbox, kube_namespace
):
    def print_them(seed):
        command = [sys.executable, "-m", "kuberuntime", *MANIFESTS, "-n", kube_namespace]
        env = os.environ | {"KUBECONFIG": "/none", "PYTHONHASHSEED": seed}
        return subprocess.check_output(command, cwd=WEBSITE, env=env, text=True)

    printed = print_them("1")
    assert printed == print_them("2")
    assert "caBundle" not in printed
    assert [each["kind"] for each in yaml.safe_load_all(printed)] == [
        *("CustomResourceDefinition", "ServiceAccount", "ClusterRole", "ClusterRoleBinding"),
        *("Role", "RoleBinding", "Service", "Deployment"),
        *("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"),
    ]
    kube_sandbox.kubectl(
        "label", "ns", kube_namespace, "pod-security.kubernetes.io/warn=restricted"
    )
    result = kube_sandbox.kubectl("apply", "--dry-run=server", "-f-", input=printed)
    assert result.stderr == ""


def test_rights_are_the_least_that_the_manager_needs():
    children = "get list watch create patch delete"
    assert rights(manifests(website_build())) == {
        "": {
            "websites": "get list watch patch",
            "websites/status": "update",
            "websites/finalizers": "update",
            "deployments": children,
            "services": children,
            "secrets": children,
            "configmaps/directory": "create patch",
            "events": "create patch",
            "customresourcedefinitions/websites.example.com": "get patch",
            "mutatingwebhookconfigurations/websites.ops": "get patch",
            "validatingwebhookconfigurations/websites.ops": "get patch",
        },
        "ops": {
            "leases": "create",
            "leases/websites": "get watch update",
            "secrets/websites-webhook-certificate": "get create patch",
        },
    }


def test_confined_manager_gets_roles_and_only_its_own_crds():
    def build(client):
        manager = Manager(client, "census")
        client.resource(ConfigMap)  # Looking a kind up is no request.
        manager.control(App, print)
        manager.informers.informer(Node)
        manager.informers.informer(Gadget, namespace=manager.namespaces)
        manager.needs(("v1", "Pod"), "create", subresource="eviction", namespace="other")
        manager.needs(Secret, "get", names={"b", "a"}, all_namespaces=True)
        return manager

    with pytest.warns(UserWarning, match="the CRD of Gadget is left out"):
        printed = manifests(build, watch_namespaces=["shop"])
    assert rights(printed) == {
        "": {"nodes": "list watch", "secrets/a/b": "get"},
        "ops": {"leases": "create", "leases/census": "get watch update"},
        "other": {"pods/eviction": "create"},
        "shop": {
            "apps": "get list watch",
            "apps/status": "update",
            "gadgets": "list watch",
            "events": "create patch",
        },
    }
    assert [
        each["spec"]["names"]["kind"] for each in printed if "scope" in each.get("spec", ())
    ] == ["App"]
    assert (
        printed[-1]["spec"]["template"]["spec"]["containers"][0]["args"][-1] == "--namespace=shop"
    )


def test_cert_manager_takes_over_the_certificate_and_its_rights():
    printed = {each["kind"]: each for each in manifests(website_build(), cert_manager=True)}
    for kind in ("CustomResourceDefinition", "ValidatingWebhookConfiguration"):
        assert printed[kind]["metadata"]["annotations"] == {
            "cert-manager.io/inject-ca-from": "ops/websites"
        }
    pod, certificate = (
        printed["Deployment"]["spec"]["template"]["spec"],
        printed["Certificate"]["spec"],
    )
    assert pod["volumes"][-1]["secret"]["secretName"] == certificate["secretName"]
    assert certificate["dnsNames"] == ["websites.ops.svc"]
    assert "--webhook-cert-dir=/certs" in pod["containers"][0]["args"]
    assert "webhook" not in str(rights(printed.values()))


def test_webhook_on_pods_cannot_keep_its_own_operator_from_starting(client):
    def build(client):
        manager = Manager(client, "guard")
        operations = ["CREATE", "DELETE"]
        manager.validate(Pod, print, label_selector=f"test={namespace}", operations=operations)
        return manager

    def create(namespace, dry_run=True, **labels):
        metadata = {"generateName": "p-", "labels": {"test": client.namespace, **labels}}
        body = {"metadata": metadata, "spec": {"containers": [{"name": "a", "image": "a"}]}}
        try:
            return client.resource("v1", "Pod").create(body, namespace, dry_run=dry_run)
        except ApiError as error:
            assert "failed calling webhook" in str(error)  # noqa: PT017
            return None

    namespace = client.namespace
    *_, deployment, configuration = manifests(build, namespace)
    own = deployment["spec"]["template"]["metadata"]["labels"]
    configurations = client.resource(configuration["apiVersion"], configuration["kind"])
    name = configurations.create(configuration).name
    try:
        eventually(lambda: not create(namespace))
        client.resource(Pod).delete(create(namespace, dry_run=False, **own).name)
        assert not create(namespace, **{"app.kubernetes.io/name": "guard"})
        assert create("kube-system")
        assert not create("default", **own)
    finally:
        configurations.delete(name)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "cannot import broken: ModuleNotFoundError"),
        ("1 / 0", "cannot import broken: ZeroDivisionError: division by zero (broken.py, line 2)"),
        ("def build(:", "cannot import broken: SyntaxError"),
        ("other = 1", "there is no function 'build' in"),
        ("def build(client): Manager(client)", "must return a Manager, and returned NoneType"),
        ("async def build(client): ...", "must return a Manager, and returned coroutine"),
        ("def build(): ...", "build failed: TypeError"),
        ("def build(client): Manager(client).run()", "must return its manager, and not start it"),
        (
            "def build(client): client.resource('v1', 'Secret').get('a')",
            "(broken.py, line 2). Manifests are made without a cluster",
        ),
        ("def build(client): return Manager(client, 'My Operator')", "must begin with a letter"),
        (
            "def build(client): m = Manager(client); m.control('a.b/v1', 'C', print); return m",
            "the plural of C in a.b/v1 is unknown",
        ),
    ],
)
def test_function_that_cannot_be_used_gets_an_error_with_its_cause(
    tmp_path, monkeypatch, capsys, source, cause
):
    if source:
        (tmp_path / "broken.py").write_text(
            f"from kuberuntime import Manager; print('noise')\n{source}"
        )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "broken", raising=False)
    assert main(["manifests", "broken:build", "--image=a", "--namespace=b"]) == 1
    sys.modules.pop("broken", None)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert cause in printed.err.splitlines()[-1]


def test_wrong_arguments_are_named(capsys):
    assert main(["manifests", "website.py", "--image=a", "--namespace=b"]) == 1
    assert "expected MODULE:FUNCTION" in capsys.readouterr().err
    with pytest.raises(ManagerError, match="not the name of a namespace"):
        manifests(website_build(), 'a" || true')


def test_run_follows_its_flags_and_stops_on_sigterm(kube_sandbox, apps, client, tmp_path):
    source = """
        import structlog
        from kuberuntime import Manager
        from tests.support.apps import App

        def build(client):
            manager = Manager(client, "apps")
            manager.control(App, lambda app: structlog.get_logger().info("hello"))
            return manager
    """
    (tmp_path / "mine.py").write_text(textwrap.dedent(source))
    kubeconfig = kube_sandbox.write_kubeconfig(namespace=client.namespace)
    flags = [f"--kubeconfig={kubeconfig}", "-n", client.namespace, "--listen=127.0.0.1:0"]
    command = [sys.executable, "-m", "kuberuntime", "run", "mine:build", "--leader-elect", *flags]
    key, env = apps.create(app()).key, os.environ | {"PYTHONPATH": str(ROOT)}
    with running(command, tmp_path / "log", cwd=tmp_path, env=env) as process:
        apps.wait_for("a", lambda obj: obj.status.observed_generation, timeout=60)
        assert client.resource("coordination.k8s.io/v1", "Lease").get("apps")["spec"][
            "holderIdentity"
        ]
        process.terminate()
        assert process.wait(60) == 0
    lines = map(json.loads, (tmp_path / "log").read_text().splitlines())
    hello = next(line for line in lines if line["event"] == "hello")
    assert (hello["key"], hello["cause"]) == (key, "start")


def test_missing_right_names_the_line_that_grants_it(kube_operator, apps, client):
    def build(own):
        manager = Manager(own, "reader", namespace=own.namespace)

        def reconcile(obj):
            own.resource(ConfigMap).apply(
                ConfigMap(metadata=ObjectMeta(name="c")), field_manager="a"
            )
            own.resource(Secret).get("s")

        manager.control(App, reconcile)
        manager.needs(ConfigMap, "create", "patch")
        return manager

    apps.create(app())
    manager = kube_operator(build)
    [advice] = eventually(kube_operator.missing_rights)
    manager.stop()
    kube_operator.missing_rights()  # Or they would fail this test too.
    assert advice.endswith('Add `manager.needs(Secret, "get")`, with the class of Secret in v1')
    assert client.resource(ConfigMap).get("c")


def test_operator_can_have_two_replicas_and_be_restarted_in_a_test(kube_operator, apps):
    def build(own):
        manager = Manager(own, "labeller", namespace=own.namespace)
        manager.control(App, lambda obj: None)
        manager.mutate(App, lambda obj: obj.metadata.labels.update(seen="yes") or obj)
        manager.needs(ConfigMap, "get", namespace="kube-public")
        return manager

    first = kube_operator(build)
    kube_operator(build)
    first.stop()
    kube_operator(build)
    assert apps.create(app()).labels == {"seen": "yes"}
    apps.wait_for("a", lambda obj: obj.status.observed_generation, timeout=60)


def test_missing_right_fails_a_test_that_would_pass(tmp_path):
    source = """
        import pytest

        @pytest.fixture
        def kube_operator():
            return type("Lacking", (), {"missing_rights": lambda self: ["Add this line"]})()

        def test_it(kube_operator): ...
    """
    (tmp_path / "test_it.py").write_text(textwrap.dedent(source))
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest"]
    printed = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    assert "The operator lacks a right.\nAdd this line" in printed
    assert "1 failed" in printed
