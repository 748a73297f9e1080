"""The same Pod on a real and on a simulated node must get the same status."""

import pytest

from kubesandbox import Outcome, RealNodes
from tests.support.real_pods import script
from tests.support.waiting import eventually

MISSING = script("true", "pull", image="localhost/missing:1")
SIDECAR = script("sleep 600", "sidecar", restartPolicy="Always")
PULLING = Outcome(waiting="ImagePullBackOff")
ABSENT_VOLUME = [{"name": "absent", "configMap": {"name": "absent"}}]
MOUNTING = script("true", volumeMounts=[{"name": "absent", "mountPath": "/absent"}])

CASES = {
    "success": (Outcome(), {"initContainers": [script("true", "init")]}),
    "failure": (Outcome(3), {"containers": [script("exit 3")]}),
    "sidecar": (
        Outcome(seconds=None),
        {"containers": [script("sleep 600")], "initContainers": [SIDECAR]},
    ),
    "no-image": (PULLING, {"containers": [MISSING]}),
    "no-init-image": (PULLING, {"initContainers": [MISSING, script("true", "second")]}),
    "no-volume": (
        Outcome(waiting="ContainerCreating"),
        {
            "containers": [MOUNTING],
            "volumes": ABSENT_VOLUME,
            "initContainers": [script("", "init")],
        },
    ),
}


@pytest.fixture(scope="module")
def real(kube_sandbox):
    with RealNodes(kube_sandbox, prefix="likeness") as nodes:
        yield nodes.add(1)[0]


def gist(pod, conditions=True):
    """Without times, ids and messages."""

    def state(of):
        return {kind: (each.get("reason"), each.get("exitCode")) for kind, each in of.items()}

    status = pod["status"]
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    return {
        "phase": status["phase"],
        **{
            each["name"]: (state(each["state"]), state(each["lastState"]), each["ready"])
            for each in containers
        },
        **{
            each["type"]: (each["status"], each.get("reason"))
            for each in status.get("conditions", ())
            if conditions and each["type"] != "PodScheduled"  # These Pods bypass the scheduler.
        },
    }


def assert_alike(pods, **options):
    def alike():
        assert gist(pods.get("real"), **options) == gist(pods.get("simulated"), **options)
        return True

    eventually(alike, timeout=90)


def create_both(pods, real, simulated, outcome, **spec):
    simulated.behaviour = lambda _: outcome
    for name, node in (("real", real), ("simulated", simulated.add(1)[0])):
        pods.create(name, node, **{"containers": [script("true")], **spec})
    # Or they would be alike already, in having no status.
    eventually(lambda: "containerStatuses" in pods.get("simulated")["status"])


@pytest.mark.parametrize("case", CASES)
def test_status_is_a_kubelets(pods, real, kube_nodes, case):
    outcome, spec = CASES[case]
    create_both(pods, real, kube_nodes, outcome, **spec)
    assert_alike(pods)


def test_status_after_a_restart_is_a_kubelets(pods, real, kube_nodes):
    mounts = [{"name": "kept", "mountPath": "/kept"}]
    once = script(
        "test -e /kept/ran || { touch /kept/ran; exit 2; }; sleep 600", volumeMounts=mounts
    )
    spec = {"containers": [once], "volumes": [{"name": "kept", "emptyDir": {}}]}
    create_both(pods, real, kube_nodes, Outcome(2), restartPolicy="Always", **spec)
    kube_nodes.finish(exit_code=0)
    eventually(lambda: pods.get("simulated")["status"]["containerStatuses"][0]["ready"])
    assert_alike(pods)


@pytest.mark.parametrize("case", ["no-image", "no-init-image"])
def test_status_after_a_deletion_is_a_kubelets(pods, real, kube_nodes, case):
    outcome, spec = CASES[case]
    create_both(pods, real, kube_nodes, outcome, finalizers=["example.com/keep"], **spec)
    eventually(lambda: "ImagePull" in str(pods.get("real")["status"]))
    for name in ("real", "simulated"):
        pods.delete(name)
        pods.wait(name, "Failed")
    # A kubelet's conditions here depend on which of its loops saw the deletion first.
    assert_alike(pods, conditions=False)
    for name in ("real", "simulated"):
        pods.release(name)
