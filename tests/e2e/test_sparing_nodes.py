"""No node is hurt for nothing, or left in a state that nobody asked for."""

import json
from collections import Counter

import pytest
import yaml

from kubeclient import Forbidden
from kubesandbox import Outcome
from tests.support import maintained
from tests.support.docs import ROOT
from tests.support.fleet import (
    ShiftedClock,
    failed_nodes,
    job_template,
    node_of,
    ticking_in_an_hour,
)
from tests.support.maintained import claim_on, command, is_cordoned, is_in_service, step_of
from tests.support.simulated_pods import Pods, pod_spec
from tests.support.waiting import eventually

DISK_PRESSURE = Outcome(refusal=("Evicted", "The node had condition: [DiskPressure]. "))
KEEP_NODE = "cluster-autoscaler.kubernetes.io/scale-down-disabled"


def wait_until_refused(fleet, **pod):
    """Admission learns of a namespace's change a moment after it is stored."""

    def is_forbidden():
        body = {"metadata": {"name": "probe"}, "spec": pod_spec(**pod)}
        try:
            fleet.pod_api.create(body, fleet.namespace, dry_run=True)
        except Forbidden:
            return True
        return False

    eventually(is_forbidden)


def test_nothing_is_cordoned_until_admission_would_take_the_pod(fleet):
    [node] = fleet.nodes.add(1)
    before = fleet.node_api.get(node).resource_version
    enforce = "pod-security.kubernetes.io/enforce"
    fleet.kubectl("label", "namespace", fleet.namespace, f"{enforce}=baseline")
    wait_until_refused(fleet, hostPID=True)
    maintained.start(fleet)
    maintained.create(fleet, settings={"drain": {}}, jobTemplate=job_template(hostPID=True))

    eventually(lambda: fleet.status().get("waiting") or claim_on(fleet, node))
    assert is_in_service(fleet, node)
    assert "violates PodSecurity" in fleet.held("Blocked")["waiting"]["message"]
    assert (fleet.jobs(), fleet.node_api.get(node).resource_version) == ([], before)

    fleet.kubectl("label", "namespace", fleet.namespace, f"{enforce}-")
    fleet.wait(phase="Complete", succeeded=1)


def test_node_is_put_back_if_its_script_never_began(fleet):
    no_image, refusing, broken = fleet.nodes.add(3)
    outcomes = {
        no_image: Outcome(waiting="ImagePullBackOff"),
        refusing: Outcome(refusal=("OutOfcpu", "Node didn't have enough resource: cpu")),
        broken: Outcome(exit_code=3),
    }
    fleet.nodes.behaviour = lambda pod: outcomes[node_of(pod)]
    maintained.start(fleet, clock=ShiftedClock())
    maintained.create(fleet, settings={"drain": {}}, maxParallel=3, maxFailed=3)
    fleet.wait(failed=2)
    eventually(lambda: "ImagePullBackOff" in str([pod["status"] for pod in fleet.pods()]))
    fleet.skip_ahead(minutes=11)  # Past the stuck timeout.

    reasons = {no_image: "ImagePullBackOff", refusing: "OutOfcpu", broken: "Error"}
    assert failed_nodes(fleet.ended()) == reasons
    fleet.wait(terminating=0)
    fleet.settle()
    assert [node for node in outcomes if not is_in_service(fleet, node)] == [broken]


@pytest.mark.parametrize("restarts", [False, True], ids=["same controller", "next controller"])
def test_node_stays_cordoned_if_a_restarted_kubelet_refuses_the_running_script(fleet, restarts):
    """The refusal replaces the Pod's whole status, so it looks as if nothing had run."""
    [node] = fleet.nodes.add(1)
    fleet.hold_pods()
    maintained.start(fleet)
    maintained.create(fleet, settings={})
    [pod] = fleet.running_pods(1)
    fleet.settle()
    if restarts:
        fleet.manager.stop()
    message = "Pod was rejected: Allocate failed due to no healthy devices present"
    refusal = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}
    erased = {"conditions": None, "containerStatuses": None}
    fleet.pod_api.patch_status(pod.name, refusal | erased, pod.namespace)
    if restarts:
        maintained.start(fleet)

    assert failed_nodes(fleet.ended()) == {node: "UnexpectedAdmissionError"}
    fleet.settle()
    assert is_cordoned(fleet, node)


def test_refusal_for_disk_pressure_names_the_priority_class_that_the_cleanup_example_has(fleet):
    [node] = fleet.nodes.add(1)
    fleet.nodes.behaviour = lambda pod: (
        Outcome() if pod["spec"].get("priorityClassName") else DISK_PRESSURE
    )
    fleet.start_controller()
    fleet.create()
    status = fleet.ended()
    assert failed_nodes(status) == {node: "Evicted"}
    assert "DiskPressure" in status["failedNodes"][0]["message"]
    assert "system-node-critical" in status["failedNodes"][0]["message"]

    example = yaml.safe_load((ROOT / "examples/nightly-cleanup.yaml").read_text())
    fleet.create("cleanup", jobTemplate=example["spec"]["jobTemplate"])
    assert fleet.ended("cleanup")["succeeded"] == 1


def test_refused_pod_of_a_script_that_reboots_is_retried_and_no_reboot_is_awaited(fleet):
    recovers, stays_full = fleet.nodes.add(2)
    tries = Counter()

    def behaviour(pod):
        node = node_of(pod)
        if step_of(pod) == "Run":
            tries[node] += 1
            if node == stays_full or tries[node] == 1:
                return DISK_PRESSURE
            fleet.nodes.reboot(node)
        return Outcome()

    fleet.nodes.behaviour = behaviour
    maintained.start(fleet)
    settings = {"reboot": {"byJob": True, "timeoutSeconds": 20}, "verify": command("Verify")}
    maintained.create(fleet, settings=settings, maxParallel=2, maxFailed=2, maxRetries=1)

    status = fleet.ended()
    assert (failed_nodes(status), status["succeeded"]) == ({stays_full: "Evicted"}, 1)
    assert tries == {recovers: 2, stays_full: 2}
    eventually(lambda: is_in_service(fleet, stays_full))


def test_drain_waits_for_anothers_script_and_a_later_script_waits_for_the_maintenance(fleet):
    [node] = fleet.nodes.add(1)
    fleet.hold_pods()
    maintained.start(fleet)
    fleet.create("earlier")
    [script] = fleet.running_pods(1)
    maintained.create(fleet, settings={"drain": {}})

    def is_waited_for():
        [active] = fleet.status().get("activeNodes") or [{}]
        return script.name in active.get("message", "")

    eventually(lambda: is_waited_for() or fleet.nodes.started[0].finished_at)
    assert fleet.nodes.started[0].finished_at is None
    assert fleet.pod_api.get(script.name, fleet.namespace).deletion_timestamp is None
    fleet.create("later")
    fleet.held("Blocked", "later")

    fleet.fail_on()
    fleet.nodes.finish(script)
    for name in ("earlier", "task", "later"):
        assert fleet.ended(name)["succeeded"] == 1
    assert [run.name.partition("-")[0] for run in fleet.nodes.started] == [
        "earlier",
        "task",
        "later",
    ]
    assert fleet.nodes.max_concurrent(node) == 1


def test_node_whose_drain_failed_goes_last_at_the_next_tick(fleet):
    blocked, other = fleet.nodes.add(2)
    maintained.simulate(fleet)
    Pods(fleet.client, fleet.namespace).create("ownerless", blocked, restartPolicy="Always")
    maintained.start(fleet, clock=ShiftedClock())
    maintained.create(fleet, settings={"drain": {}}, **ticking_in_an_hour())
    fleet.wait(phase="Scheduled")
    fleet.edit(runId="first")
    status = fleet.ended()
    assert (failed_nodes(status), status["pending"]) == ({blocked: "DrainBlocked"}, 1)

    fleet.skip_ahead(hours=1)
    assert failed_nodes(fleet.ended(run=2)) == {blocked: "DrainBlocked"}
    assert fleet.nodes.run_counts()[other] == 1


def test_only_the_controllers_own_changes_to_a_node_are_undone(fleet):
    kept, freed, recordoned, applied, annotated = nodes = fleet.nodes.add(5)
    fleet.kubectl("cordon", kept, freed)
    fleet.hold_pods()
    first = maintained.start(fleet)
    maintained.create(fleet, settings={}, maxParallel=5)
    fleet.running_pods(5)

    fleet.kubectl("uncordon", freed)
    fleet.settle()
    # A controller at work could cordon the node in between, and kubectl would then write nothing.
    first.stop()
    fleet.kubectl("uncordon", recordoned)
    fleet.kubectl("cordon", recordoned)
    cordon = {"metadata": {"name": applied}, "spec": {"unschedulable": True}}
    manifest = json.dumps({"apiVersion": "v1", "kind": "Node", **cordon})
    fleet.kubectl("apply", "--server-side", "-f", "-", input=manifest)
    fleet.kubectl("annotate", "node", annotated, "--overwrite", f"{KEEP_NODE}=false")
    maintained.start(fleet)
    fleet.nodes.finish()

    assert fleet.ended()["succeeded"] == 5
    eventually(lambda: not any(claim_on(fleet, node) for node in nodes))
    assert [node for node in nodes if is_cordoned(fleet, node)] == [kept, recordoned, applied]
    notes = {node: fleet.node_api.get(node).annotations.get(KEEP_NODE) for node in nodes}
    assert notes == dict.fromkeys(nodes) | {annotated: "false"}


def test_claim_names_no_step_that_a_deleted_namespace_kept_from_beginning(fleet):
    draining, running = fleet.nodes.add(2)
    fleet.hold_pods(termination_seconds=None)
    Pods(fleet.client, fleet.namespace).create("slow-to-stop", draining)
    fleet.running_pods(1)
    maintained.start(fleet)
    settings = {"drain": {"force": True}, "reboot": command("Reboot")}
    maintained.create(fleet, settings=settings, maxParallel=2)
    fleet.running_pods(2)
    maintained.wait_for_step(fleet, "Drain")

    # Nothing can be created from now on, and the contents are deleted some seconds later.
    fleet.client.resource("v1", "Namespace").delete(fleet.namespace)
    wait_until_refused(fleet)
    fleet.nodes.finish()

    eventually(lambda: claim_on(fleet, running).reason)
    eventually(lambda: not (claim := claim_on(fleet, draining)) or claim.reason)
    assert is_in_service(fleet, draining)
    assert (claim_on(fleet, running).step, is_cordoned(fleet, running)) == ("Run", True)
