"""The Dockerfile's image, installed by the chart, on a cluster that starts without the CRD."""

import json
import tarfile
from functools import partial
from pathlib import Path

import pytest
import yaml
from packaging.utils import canonicalize_name

from api import crd_yaml
from kubesandbox import RealNodes, Sandbox
from tests.support.chart import CHART, RELEASE, helm, run_documented
from tests.support.fleet import Fleet
from tests.support.image import PROJECT, build_image, pins
from tests.support.real_pods import on_the_node
from tests.support.waiting import eventually

NAMESPACE = "daemonsetjob"
REPOSITORY, TAG = "registry.example.com/daemonsetjob", 20261225
# `helm package` of the chart at the release.
RELEASED_CHART = Path(__file__).with_name("released") / "daemonsetjob-0.1.0.tgz"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return build_image(tmp_path_factory.mktemp("image"), f"{REPOSITORY}:{TAG}")


@pytest.fixture
def sandbox():
    with Sandbox(real_nodes=True) as sandbox:
        sandbox.create_namespace(NAMESPACE)
        restricted = "pod-security.kubernetes.io/enforce=restricted"
        sandbox.kubectl("label", "namespace", NAMESPACE, restricted)
        yield sandbox


@pytest.fixture
def nodes(image, sandbox):
    nodes = RealNodes(sandbox, labels={"kubernetes.io/os": "linux"})
    nodes.load_image(image)
    nodes.add(2)
    return nodes


@pytest.fixture
def documented(sandbox, tmp_path):
    return partial(run_documented, sandbox, tmp_path)


class Rollout(Fleet):
    """One node at a time. Each notes its run on its disk, and goes on until it is let go."""

    def __init__(self, nodes, sandbox):
        client = sandbox.client()
        super().__init__(sandbox, client, "default", nodes)
        self.enter_context(client)

    def begin(self):
        text = "echo ran >> /node/runs; until [ -e /node/go ]; do sleep 0.1; done"
        self.create(maxParallel=1, jobTemplate={"spec": {"template": {"spec": on_the_node(text)}}})

    def running(self):
        [pod] = self.running_pods(1)
        return pod

    def let_go(self, pod):
        # Its container may end before the command has returned.
        self.kubectl("exec", pod.name, "--", "touch", "/node/go", check=False)
        eventually(lambda: self.pod_api.get(pod.name, "default")["status"]["phase"] == "Succeeded")

    def runs(self):
        return [self.nodes.read_file(node, "/runs").count(b"ran") for node in self.nodes.names]

    def replicas(self):
        """Both, once they are ready."""

        def ready():
            pods = self.pod_api.list(NAMESPACE)
            statuses = [each for pod in pods for each in pod["status"].get("containerStatuses", ())]
            return len(pods) == 2 and [each["ready"] for each in statuses] == [True] * 2 and pods

        return eventually(ready, timeout=120)

    def leader(self):
        def holder():
            leases = self.client.resource("coordination.k8s.io/v1", "Lease").list(NAMESPACE)
            held = "".join(lease["spec"].get("holderIdentity") or "" for lease in leases)
            return next((pod for pod in self.replicas() if held.startswith(pod.name)), None)

        return eventually(holder, timeout=120)


def test_installed_pod_is_confined_and_survives_its_deletion_and_its_nodes_reboot(
    sandbox, nodes, documented
):
    documented("helm install", f"--set image.tag={TAG}")
    with Rollout(nodes, sandbox) as rollout:
        leader = rollout.leader()
        assert_confined(sandbox, leader)

        rollout.begin()
        first = rollout.running()
        rollout.pod_api.delete(leader.name, NAMESPACE)
        rollout.let_go(first)
        second = rollout.running()
        eventually(lambda: rollout.leader().uid != leader.uid)

        # The reboot is to cut off the leader and no script, so the last one runs on a new node.
        node = rollout.leader()["spec"]["nodeName"]
        [late] = nodes.add(1)
        rollout.let_go(second)
        third = rollout.running()
        assert third["spec"]["nodeName"] == late
        nodes.power_off(node)
        rollout.let_go(third)
        nodes.power_on(node)

        rollout.wait(phase="Complete", succeeded=3)
        assert rollout.runs() == [1, 1, 1]
        rollout.replicas()


def assert_confined(sandbox, pod):
    def inside(*command, **options):
        return sandbox.kubectl("exec", "-n", NAMESPACE, pod.name, "--", *command, **options)

    [container] = pod["spec"]["containers"]
    assert container["readinessProbe"]["httpGet"]["path"] == "/healthz"
    assert "Read-only file system" in inside("touch", "/tmp/file", check=False).stderr
    report = json.loads(inside("python", "-c", REPORT).stdout)
    assert report["user"] == f"system:serviceaccount:{NAMESPACE}:{RELEASE}"
    assert {"Uid:\t65532\t65532\t65532\t65532", "NoNewPrivs:\t1", "Seccomp:\t2"} <= {*report["own"]}
    installed = {canonicalize_name(name): version for name, version in report["packages"]}
    assert installed == pins() | {"daemonsetjob": PROJECT["project"]["version"]}


REPORT = """
import importlib.metadata, json, kubeclient
reviews = kubeclient.Client.from_config().resource("authentication.k8s.io/v1", "SelfSubjectReview")
print(json.dumps({
    "user": reviews.create({"metadata": {}})["status"]["userInfo"]["username"],
    "own": open("/proc/1/status").read().splitlines(),
    "packages": [(each.name, each.version) for each in importlib.metadata.distributions()],
}))
"""


def test_image_runs_as_the_charts_user_by_itself(image):
    with tarfile.open(image) as archive:
        [manifest] = json.load(archive.extractfile("manifest.json"))
        config = json.load(archive.extractfile(manifest["Config"]))["config"]
    user = yaml.safe_load((CHART / "values.yaml").read_text())["podSecurityContext"]
    assert config["User"] == f"{user['runAsUser']}:{user['runAsGroup']}"


def test_upgrade_from_the_released_chart_in_mid_rollout_reruns_no_node(sandbox, nodes, documented):
    values = {"image": {"repository": REPOSITORY, "tag": str(TAG)}}
    install = ["install", RELEASE, RELEASED_CHART, "--namespace", NAMESPACE, "--wait"]
    helm(*install, values=values, kubeconfig=sandbox.kubeconfig)
    with Rollout(nodes, sandbox) as rollout:
        old = {pod.uid for pod in rollout.replicas()}
        rollout.begin()
        rollout.let_go(rollout.running())
        second, jobs = rollout.running(), rollout.job_uids()

        # The annotation replaces the Pods, as a new image would.
        documented("helm upgrade", f"--set image.tag={TAG} --set podAnnotations.upgraded=now")
        eventually(lambda: not old & {pod.uid for pod in rollout.replicas()}, timeout=120)
        rollout.let_go(second)

        rollout.wait(phase="Complete", succeeded=2)
        assert (rollout.runs(), rollout.job_uids()) == ([1, 1], jobs)
        crd = yaml.safe_load(crd_yaml())
        stored = rollout.client.resource(crd["apiVersion"], crd["kind"]).get(
            crd["metadata"]["name"]
        )
        assert stored["spec"]["versions"] == crd["spec"]["versions"]
