"""The Dockerfile's image, installed by the chart, on a cluster that starts without the CRD."""

import json
import tarfile
from collections import defaultdict
from functools import partial
from itertools import pairwise
from pathlib import Path

import pytest
import yaml
from packaging.utils import canonicalize_name

from api import crd_yaml
from api.steps import Step
from controller.cache.transforms import node_facts
from informers import InformerFactory
from kubesandbox import RealNodes, Sandbox
from tests.support import maintained
from tests.support.chart import CHART, RELEASE, helm, run_documented
from tests.support.fleet import Fleet
from tests.support.image import PROJECT, build_image, pins
from tests.support.real_pods import NOTE_BOOT, on_the_node, shell
from tests.support.waiting import eventually
from tests.support.workloads import RECREATE, deploy_web, is_ready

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


class Witness:
    """Notes the fewest ready Pods of the workload, and the most nodes out of service at once."""

    def __init__(self, fleet):
        self.fewest_ready, self.most_out, self.boots = 3, 0, defaultdict(set)
        self._ready, self._out = {}, {}
        factory = fleet.enter_context(InformerFactory(fleet.client))
        web = factory.informer("v1", "Pod", label_selector="app=web")
        web.add_handler(
            on_add=lambda pod: self._ready.update({pod.uid: is_ready(pod)}),
            on_update=lambda _, pod: self._on_pod(pod, is_ready(pod)),
            on_delete=lambda pod: self._on_pod(pod, False),
        )
        nodes = factory.informer("v1", "Node", transform=node_facts)
        nodes.add_handler(on_add=self._on_node, on_update=lambda _, node: self._on_node(node))
        factory.start()
        factory.wait_for_sync()

    def _on_pod(self, pod, ready):
        self._ready[pod.uid] = ready
        self.fewest_ready = min(self.fewest_ready, sum(self._ready.values()))

    def _on_node(self, node):
        self._out[node.name] = bool(node.claim) or node.unschedulable or not node.ready
        self.most_out = max(self.most_out, sum(self._out.values()))
        self.boots[node.name].add(node.boot_id)


def hold_steps(rollout):
    """Has the server refuse the status that ends a step, while an annotation names that step."""
    group = "admissionregistration.k8s.io/v1"

    def is_in_it(obj):
        return f"{obj}.status.?activeNodes[0].step.orValue('') == object.metadata.annotations.hold"

    rule = {"apiGroups": ["workflow.k8s.io"], "apiVersions": ["*"], "operations": ["UPDATE"]}
    spec = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["daemonsetjobs/status"]}]},
        "validations": [{"expression": f"!({is_in_it('oldObject')}) || {is_in_it('object')}"}],
    }
    metadata = {"name": "hold"}
    rollout.client.resource(group, "ValidatingAdmissionPolicy").create(
        {"metadata": metadata, "spec": spec}
    )
    spec = {"policyName": "hold", "validationActions": ["Deny"]}
    rollout.client.resource(group, "ValidatingAdmissionPolicyBinding").create(
        {"metadata": metadata, "spec": spec}
    )


def kill_leader(rollout):
    """SIGKILL to its process. The Pod goes too, so that no restart is backed off."""

    # For seconds after a reboot, the Lease and the Pod's status still name a process that is gone.
    def killed():
        pod = rollout.leader()
        container = pod["status"]["containerStatuses"][0]["containerID"].partition("://")[2]
        number = rollout.nodes._own(pod["spec"]["nodeName"]).number
        argv = ["ctr", "--namespace", "k8s.io", "tasks", "kill", "--signal", "SIGKILL", container]
        assert rollout.nodes._isolation.call("run", number, argv) == [0, ""]
        return pod

    rollout.pod_api.delete(eventually(killed, timeout=120, interval=0.5).name, NAMESPACE)


@pytest.mark.timeout(700)
def test_three_nodes_are_patched_and_rebooted_in_turn_though_the_controller_is_killed_in_each_step(
    sandbox, nodes, documented
):
    nodes.add(1)
    lease = "leaseDuration=5s,leaderElection.renewDeadline=4s,leaderElection.retryPeriod=500ms"
    values = f"image.tag={TAG},maintenance.namespaces={{default}},leaderElection.{lease}"
    documented("helm install", f"--set '{values}'")
    with Rollout(nodes, sandbox) as rollout:
        hold_steps(rollout)
        # All on the first node, so that its drain has to wait for the budget.
        first = {
            "matchFields": [{"key": "metadata.name", "operator": "In", "values": nodes.names[:1]}]
        }
        preferred = [{"weight": 100, "preference": first}]
        affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
        deploy_web(rollout, 3, min_available=3, spec=RECREATE, affinity=affinity)
        witness = Witness(rollout)
        settings = {
            "needed": shell("test ! -e /node/runs"),
            "prepare": shell("echo prepared >> /node/around"),
            "drain": {},
            "reboot": {"command": ["reboot", "-f"], "onlyIf": shell("true")},
            "cleanup": shell("echo cleaned >> /node/around"),
            "verify": shell(NOTE_BOOT),
            "settleSeconds": 1,
        }
        template = {"spec": {"template": {"spec": on_the_node("echo ran >> /node/runs")}}}
        manifest = rollout.manifest(maxParallel=1, maintenance=settings, jobTemplate=template)
        manifest["metadata"]["annotations"] = {"hold": "Check"}
        rollout.api.create(manifest)

        for step, following in pairwise([*Step, "none"]):
            maintained.wait_for_step(rollout, step)
            if step is Step.REBOOT:  # Or the leader may be going down with its node.
                eventually(lambda: len(witness.boots[nodes.names[0]]) == 2)
            kill_leader(rollout)
            # Only now: an eviction that is cut off costs the budget a Pod for two minutes.
            if step is Step.DRAIN:
                budgets = rollout.client.resource("policy/v1", "PodDisruptionBudget")
                budgets.patch("web", {"spec": {"minAvailable": 2}}, "default")
            hold = {"metadata": {"annotations": {"hold": following}}}
            rollout.api.patch("task", hold, "default")

        eventually(lambda: rollout.status()["phase"] != "Running", timeout=300)
        rollout.wait(phase="Complete", succeeded=3)
        assert rollout.runs() == [1, 1, 1]
        assert [len(witness.boots[node]) for node in nodes.names] == [2, 2, 2]
        assert {nodes.read_file(node, "/around") for node in nodes.names} == {
            b"prepared\ncleaned\n"
        }
        assert (witness.most_out, witness.fewest_ready) == (1, 2)
        assert not any(maintained.is_cordoned(rollout, node) for node in nodes.names)
