"""No node, and no run, counts as a success unless it is known to be one."""

import pytest

from kubesandbox import Outcome
from tests.support import maintained
from tests.support.fleet import (
    ShiftedClock,
    condition,
    failed_nodes,
    job_template,
    node_of,
    outcome,
    ticking_in_an_hour,
)
from tests.support.maintained import claim_on, command, is_cordoned, is_in_service
from tests.support.versions import skip_before
from tests.support.waiting import eventually

PATCHED = {"labels": {"example.com/patched": "yes"}}

plain_and_maintained = pytest.mark.parametrize("cordons", [False, True], ids=["plain", "cordoning"])


def create(fleet, cordons, **spec):
    """All nodes begin at once, and none is stopped by another's failure."""
    spec |= {"maxParallel": "100%", "maxFailed": "100%", "onSuccess": PATCHED}
    return maintained.create(fleet, settings={}, **spec) if cordons else fleet.create(**spec)


def patched_nodes(fleet):
    return [node.name for node in fleet.node_api.list(label_selector="example.com/patched")]


def stop_as_the_kubelet(fleet, pod, why):
    """The script exits with 0 on SIGTERM, and the Pod is not deleted."""
    [container] = pod["status"]["containerStatuses"]
    began = container["state"]["running"]["startedAt"]
    end = {"exitCode": 0, "reason": "Completed", "startedAt": began, "finishedAt": began}
    disruption = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
    status = {
        "phase": "Succeeded",
        "conditions": [disruption | {"message": why}],
        "containerStatuses": [
            container | {"ready": False, "started": False, "state": {"terminated": end}}
        ],
    }
    fleet.pod_api.patch_status(pod.name, status, pod.namespace)


def wait_for_complete_jobs(fleet):
    eventually(lambda: all(condition(job["status"], "Complete") for job in fleet.jobs()))


@plain_and_maintained
def test_script_that_the_kubelet_stops_fails_its_node_though_it_exits_with_0(fleet, cordons):
    stopped, undisturbed = fleet.nodes.add(2)
    fleet.hold_pods()
    maintained.start(fleet)
    create(fleet, cordons)
    first, second = fleet.running_pods(2)
    stop_as_the_kubelet(fleet, first, "The node was low on resource: memory.")
    fleet.nodes.finish(second)

    status = fleet.ended()
    assert failed_nodes(status) == {stopped: "Evicted"}
    assert "low on resource: memory" in status["failedNodes"][0]["message"]
    assert (patched_nodes(fleet), is_cordoned(fleet, stopped)) == ([undisturbed], cordons)


def test_deleted_pod_that_exits_with_0_meets_no_success_policy(fleet, kube_sandbox):
    skip_before("1.31", kube_sandbox, "successPolicy")
    disturbed, _ = fleet.nodes.add(2)
    fleet.hold_pods(termination_seconds=None)
    fleet.start_controller()
    job = {"completionMode": "Indexed", "completions": 3, "parallelism": 3}
    job["successPolicy"] = {"rules": [{"succeededCount": 2}]}
    fleet.create(jobTemplate=job_template(job=job), maxFailed=2)
    pods = fleet.running_pods(6)
    fleet.pod_api.delete(pods[0].name, fleet.namespace)
    fleet.pod_api.patch_status(pods[0].name, {"phase": "Succeeded"}, fleet.namespace)
    fleet.nodes.finish(pods[1], pods[3], pods[4])
    for pod in (pods[2], pods[5]):  # The policy deletes these.
        eventually(lambda pod=pod: fleet.pod_api.get(pod.name, pod.namespace).deletion_timestamp)
        fleet.nodes.finish(pod)

    status = fleet.ended()
    assert (failed_nodes(status), status["succeeded"]) == ({disturbed: "PodDeleted"}, 1)
    assert all(condition(job["status"], "Complete") for job in fleet.jobs())


def test_job_that_would_complete_without_a_pod_is_invalid(fleet):
    fleet.nodes.add(1)
    fleet.start_controller()
    fleet.create(jobTemplate=job_template(job={"completions": 0}))
    status = fleet.ended(run=0)
    assert outcome(status) == ("Failed", "InvalidSpec")
    assert "spec.jobTemplate.spec.completions" in condition(status, "Failed")["message"]
    assert fleet.jobs() == []


@plain_and_maintained
def test_result_that_was_removed_unseen_is_unknown_and_only_a_rerun_repeats_it(fleet, cordons):
    without_pod, without_job, intact = nodes = fleet.nodes.add(3)
    fleet.hold_pods()
    first = maintained.start(fleet)
    create(fleet, cordons, maxRetries=1)
    pods = fleet.running_pods(3)
    fleet.settle()
    first.stop()
    fleet.nodes.finish()
    wait_for_complete_jobs(fleet)
    [job] = [job for job in fleet.jobs() if node_of(job) == without_job]
    fleet.pod_api.delete(pods[0].name, fleet.namespace)
    fleet.job_api.delete(job.name, fleet.namespace, propagation="Background")
    eventually(lambda: [node_of(pod) for pod in fleet.pods()] == [intact])

    fleet.fail_on()
    maintained.start(fleet, clock=ShiftedClock(minutes=1))  # No late Pod is waited for.
    unknown = dict.fromkeys([without_pod, without_job], "ResultUnknown")
    assert failed_nodes(fleet.ended()) == unknown
    assert (patched_nodes(fleet), fleet.nodes.run_counts()) == ([intact], dict.fromkeys(nodes, 1))

    assert fleet.rerun("--failed") == 0
    assert fleet.nodes.run_counts() == {without_pod: 2, without_job: 2, intact: 1}


@pytest.mark.parametrize(
    ("needed", "not_needed", "broken"),
    [
        ({}, Outcome(1), Outcome(1, logs="nsenter: Operation not permitted\n")),
        (
            {"notNeededExitCode": 7},
            Outcome(7, logs="up to date\n"),
            Outcome(1, logs="nsenter: Operation not permitted\n"),
        ),
    ],
    ids=["silent", "own code"],
)
def test_check_that_breaks_is_told_from_one_that_says_no(fleet, needed, not_needed, broken):
    current, unchecked = nodes = fleet.nodes.add(2)
    fleet.nodes.behaviour = lambda pod: not_needed if node_of(pod) == current else broken
    maintained.start(fleet)
    settings = {"needed": command("Check") | needed}
    maintained.create(fleet, settings=settings, maxParallel=2, maxFailed=1, onSuccess=PATCHED)

    status = fleet.ended()
    assert failed_nodes(status) == {unchecked: "CheckFailed"}
    assert "Operation not permitted" in status["failedNodes"][0]["message"]
    assert (patched_nodes(fleet), fleet.nodes.run_counts()) == ([current], dict.fromkeys(nodes, 1))
    assert is_in_service(fleet, unchecked)
    reported = {node.name: node for node in fleet.reports()[0].nodes}
    assert (reported[current].reason, reported[unchecked].reason) == ("NotNeeded", "CheckFailed")
    assert "Operation not permitted" in reported[unchecked].output
    eventually(lambda: fleet.events("NodeFailed") and fleet.events("NodesFailed"))
    events = fleet.client.resource("v1", "Event").list(fleet.namespace)
    assert not [event for event in events if "not permitted" in event["message"]]


def test_failure_of_a_node_that_is_down_stands_until_it_returns_and_succeeds(fleet):
    good, bad = fleet.nodes.add(2)
    fleet.fail_on(bad)
    fleet.start_controller()
    fleet.create()
    fleet.wait(phase="Failed", failed=1)
    fleet.nodes.set_ready(bad, False)
    fleet.fail_on()
    fleet.catch_up()

    assert fleet.rerun("--failed") == 3
    status = fleet.status()
    assert failed_nodes(status).keys() == {bad}
    fleet.edit(runId="again")
    status = fleet.ended(run=status["run"] + 1)
    assert (status["phase"], failed_nodes(status).keys()) == ("Failed", {bad})

    fleet.nodes.set_ready(bad, True)
    fleet.wait(phase="Complete", succeeded=2, failed=0)
    assert fleet.nodes.run_counts() == {good: 2, bad: 2}


def test_run_whose_nodes_are_all_down_fails_and_reopens_when_one_returns(fleet):
    nodes = fleet.nodes.add(2)
    for node in nodes:
        fleet.nodes.set_ready(node, False)
    fleet.start_controller()
    fleet.create()
    assert outcome(fleet.ended()) == ("Failed", "NodesSkipped")
    assert fleet.command("wait", "task", "--timeout=60s") == 3

    fleet.nodes.set_ready(nodes[0], True)
    fleet.wait(phase="Complete", succeeded=1, skipped=1)


def test_run_whose_nodes_are_all_deleted_under_the_script_fails_and_reopens_for_a_new_one(fleet):
    [node] = fleet.nodes.add(1)
    fleet.hold_pods()
    fleet.start_controller()
    fleet.create()
    fleet.running_pods(1)
    fleet.settle()
    fleet.nodes.remove(node)
    assert outcome(fleet.ended()) == ("Failed", "NodesLost")

    fleet.fail_on()
    fleet.nodes.add(1)
    fleet.wait(phase="Complete", succeeded=1)


def test_run_of_all_nodes_repeats_the_script_of_one_that_failed_verify(fleet):
    [node] = fleet.nodes.add(1)
    maintained.simulate(fleet, Verify=Outcome(exit_code=3))
    steps = maintained.note_steps(fleet)
    maintained.start(fleet, clock=ShiftedClock())
    maintained.create(fleet, settings={"verify": command("Verify")}, **ticking_in_an_hour())
    fleet.wait(phase="Scheduled")

    def steps_of_run(run):
        assert failed_nodes(fleet.ended(run=run)) == {node: "VerifyFailed"}
        assert claim_on(fleet, node).step == "Verify"
        taken, steps[:] = steps[:], []
        return taken

    fleet.edit(runId="first")
    assert steps_of_run(1) == ["Run", "Verify"]
    fleet.rerun("--failed")
    assert steps_of_run(2) == ["Verify"]
    fleet.edit(runId="second")
    assert steps_of_run(3) == ["Run", "Verify"]
    fleet.skip_ahead(hours=1)
    assert steps_of_run(4) == ["Run", "Verify"]
