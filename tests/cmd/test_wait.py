import signal
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from api.spec import Spec
from api.status import Condition, Record, Status
from api.types import DaemonSetJob
from daemonsetjob.client.progress import Awaited
from daemonsetjob.client.tracker import Tracker
from kubeclient import Object
from tests.support.waiting import eventually

NOW = datetime(2026, 1, 2, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)


def test_previous_runs_status_is_never_the_answer(dsj):
    fleet = dsj.fleet
    [node] = fleet.nodes.add(1)
    manager = fleet.start_controller()
    fleet.create()
    assert f"{fleet.namespace}/task: Complete (run 1, " in dsj("wait", "task").stdout
    dsj("wait", "task", "--timeout=0")
    dsj("wait", "task", "--next", "--timeout=0", code=4)

    manager.stop()
    fleet.edit(runId="again")
    assert fleet.status()["phase"] == "Complete"
    assert "Waiting for the controller" in dsj("wait", "task", "--timeout=200ms", code=4).stderr

    fleet.fail_on(node)
    fleet.start_controller()
    result = dsj("wait", "task", code=3)
    [failure] = fleet.status()["failedNodes"]
    assert f"{node}: Failed: {failure['reason']}: {failure['message']}" in result.stdout
    assert "failed: NodesFailed" in result.stderr


def test_outcome_is_seen_across_a_dropped_connection_and_under_a_ttl_of_zero(dsj, kube_proxy):
    fleet = dsj.fleet
    fleet.nodes.add(1)
    fleet.hold_pods()
    fleet.start_controller()
    fleet.create(ttlSecondsAfterFinished=0)
    fleet.running_pods(1)
    args = ("wait", "task", "-n", fleet.namespace)
    with dsj.background(*args, kubeconfig=kube_proxy.kubeconfig) as waiting:
        waiting.expect("Running")
        kube_proxy.refuse()
        kube_proxy.drop()
        waiting.expect("warning: cannot watch the DaemonSetJob, retrying")
        kube_proxy.heal()
        fleet.edit(suspend=True)
        waiting.expect("Suspended")  # So it is watching again.
        fleet.edit(suspend=None)
        fleet.nodes.finish(exit_code=1)
        assert waiting.wait() == 3
    eventually(lambda: not fleet.api.list(fleet.namespace))


def test_object_made_again_under_the_same_name_is_not_the_one_awaited(dsj):
    fleet = dsj.fleet
    fleet.create()
    with dsj.background("wait", "task") as waiting, dsj.background("wait", "task") as interrupted:
        waiting.expect("Waiting for the controller")
        interrupted.expect("Waiting for the controller")
        assert interrupted.stop(signal.SIGINT) == 130
        fleet.api.delete("task", fleet.namespace)
        fleet.create()
        fleet.start_controller()
        fleet.wait(phase="Complete")
        assert waiting.wait() == 1
        assert f"error: {fleet.namespace}/task was deleted before it finished" in waiting.stderr


@pytest.mark.parametrize("replaced", [False, True])
def test_tracker_whose_version_has_expired_reads_afresh_and_checks_the_uid(dsj, replaced):
    fleet = dsj.fleet
    body = fleet.create().to_dict()
    body["metadata"]["resourceVersion"] = "1"
    if replaced:
        fleet.api.delete("task", fleet.namespace)
        fleet.create()
    fleet.edit(runId="later")
    with Tracker(fleet.client, Object.from_dict(body)) as tracker:
        while not tracker.deleted and tracker.latest.generation < 2:
            assert tracker.step(60)
    assert tracker.deleted is replaced


def test_invalid_spec_fails_the_wait_and_a_suspension_does_not(dsj):
    fleet = dsj.fleet
    fleet.nodes.add(1)
    fleet.start_controller()
    fleet.create("broken", schedule="0 25 * * *")
    fleet.create(suspend=True)
    assert "InvalidSpec: spec.schedule" in dsj("wait", "broken", code=3).stderr
    fleet.wait(phase="Suspended")
    assert "is still Suspended" in dsj("wait", "task", "--timeout=0", code=4).stderr


def test_every_wait_fails_a_run_that_matched_no_node_and_says_why(dsj):
    dsj.fleet.start_controller()
    create = "create", "task", "-l", f"{dsj.selector},pol=web", "--wait", "true"
    for command in (create, ("wait", "task"), ("rerun", "task", "--wait")):
        error = dsj(*command, code=3).stderr
        assert "succeeded on no node: NoMatchingNodes" in error
        assert "no node matches its nodeSelector" in error
    assert dsj.json("wait", "task", code=3)["phase"] == "Complete"


def test_wait_fails_a_run_whose_nodes_were_all_skipped_and_names_the_taint(dsj):
    fleet = dsj.fleet
    fleet.nodes.add(1, taints=[{"key": "gpu", "effect": "NoSchedule"}])
    fleet.start_controller()
    fleet.create()
    assert "untolerated taint gpu" in dsj("wait", "task", code=3).stderr


def test_strict_fails_a_complete_run_that_skipped_or_lost_a_node(dsj):
    fleet = dsj.fleet
    fleet.hold_pods()
    fleet.start_controller()
    _, doomed = fleet.nodes.add(2)
    fleet.create()
    survivor, _ = fleet.running_pods(2)
    fleet.wait(active=2)
    fleet.nodes.remove(doomed)
    fleet.nodes.finish(survivor)
    assert "NodesLost" in dsj("wait", "task", "--strict", code=3).stderr

    fleet.fail_on()
    fleet.nodes.add(1, taints=[{"key": "gpu", "effect": "NoSchedule"}])
    fleet.create("some")
    assert "NodesSkipped" in dsj("wait", "some", "--strict", code=3).stderr
    for name in ("task", "some"):
        dsj("wait", name)


def nightly(run=3, phase="Complete", next_tick=NOW + HOUR, revision=None):
    spec = Spec(job_template={"spec": {}}, schedule="0 3 * * *")
    status = Status(
        observed_generation=1,
        phase=phase,
        run=run,
        completion_time=NOW - HOUR if phase == "Complete" else None,
        next_schedule_time=next_tick,
        conditions=(Condition(phase, reason=phase),),
        record=Record(revision=revision or spec.revision),
    )
    return DaemonSetJob("nightly", "default", "uid", 1, NOW, spec, status)


@pytest.mark.parametrize(
    ("first", "next_run", "answering_run"),
    [
        (nightly(), False, 3),
        (nightly(), True, 4),
        (nightly(phase="Running", next_tick=NOW - HOUR), False, 3),
        (nightly(phase="Running"), True, 4),
        (nightly(next_tick=NOW), False, 4),
        (nightly(revision="of an older template"), False, 4),
    ],
)
def test_schedule_is_answered_by_its_latest_run_unless_that_is_out_of_date(
    first, next_run, answering_run
):
    awaited = Awaited(first, NOW, next_run=next_run)
    finished = [run for run in (3, 4) if awaited.progress(nightly(run)).finished]
    assert finished[0] == answering_run
    assert not awaited.progress(replace(nightly(4), generation=2)).finished
