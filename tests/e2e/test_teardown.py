"""Deadline, abort and the teardown that they share."""

from kubesandbox import Outcome
from tests.support.fleet import ShiftedClock, condition, is_refused, node_of
from tests.support.waiting import eventually


def test_timer_fires_the_deadline_without_any_event(fleet):
    fleet.nodes.add(1)
    fleet.hold_pods()
    fleet.start_controller()
    fleet.create(activeDeadlineSeconds=5)
    status = fleet.wait(phase="Failed", active=0, terminating=0)
    assert condition(status, "Failed")["reason"] == "DeadlineExceeded"
    eventually(lambda: fleet.jobs() == [])


def test_deadline_deletes_unfinished_jobs_keeps_finished_ones_and_stays_ended(fleet):
    done, _ = fleet.nodes.add(2)
    fleet.nodes.behaviour = lambda pod: Outcome(seconds=0 if node_of(pod) == done else None)
    first = fleet.start_controller()
    fleet.create(activeDeadlineSeconds=3600)
    fleet.wait(succeeded=1, active=1)
    fleet.running_pods(1)  # Two hours on, a Pod that had not started would count as stuck.
    first.stop()
    fleet.start_controller(clock=ShiftedClock(hours=2))

    status = fleet.wait(phase="Failed", succeeded=1, failed=1, terminating=0)
    assert status["failedNodes"][0]["reason"] == "DeadlineExceeded"
    fleet.nodes.add(1)
    fleet.edit(activeDeadlineSeconds=None)
    assert condition(fleet.settle(), "Failed")["reason"] == "DeadlineExceeded"
    assert fleet.job_nodes() == [done]


def test_run_that_finished_in_time_never_fails_later_even_if_nobody_saw_it_finish(fleet):
    fleet.nodes.add(1)
    fleet.hold_pods()
    first = fleet.start_controller()
    fleet.create(activeDeadlineSeconds=3600)
    fleet.running_pods(1)
    first.stop()
    fleet.nodes.finish()
    eventually(lambda: fleet.jobs()[0]["status"].get("completionTime"))
    fleet.start_controller(clock=ShiftedClock(hours=2))
    fleet.wait(phase="Complete", succeeded=1)
    assert fleet.settle()["phase"] == "Complete"


def test_abort_ends_the_run_while_jobs_terminate_and_leaves_volumes_alone(fleet):
    fleet.nodes.add(3)
    claims = fleet.client.resource("v1", "PersistentVolumeClaim")
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    metadata = {"name": "data", "labels": {"kubernetes.io/DaemonSetJob": "task"}}
    claims.create({"metadata": metadata, "spec": spec}, fleet.namespace)
    fleet.hold_pods(termination_seconds=None)
    fleet.start_controller()
    fleet.create(maxParallel=2)
    fleet.running_pods(2)
    fleet.edit(abort=True)

    status = fleet.wait(phase="Failed", failed=2, pending=1, active=0, terminating=2)
    assert condition(status, "Failed")["reason"] == "Aborted"
    eventually(lambda: all(pod.deletion_timestamp for pod in fleet.pods()))
    assert [job["metadata"]["finalizers"] for job in fleet.jobs()] == [["foregroundDeletion"]] * 2
    fleet.nodes.finish()
    fleet.wait(phase="Failed", failed=2, terminating=0)
    assert claims.get("data", fleet.namespace).deletion_timestamp is None


def test_refused_deletes_make_one_event_and_teardown_resumes_after_a_restart(fleet):
    fleet.nodes.add(3)
    fleet.hold_pods()
    first = fleet.start_controller()
    fleet.create()
    fleet.running_pods(3)
    lift, job = fleet.deny("DELETE", "jobs", "under audit"), fleet.jobs()[0]
    eventually(
        lambda: is_refused(lambda: fleet.job_api.delete(job.name, job.namespace, dry_run=True))
    )
    fleet.catch_up()  # So that one pass deletes all three.
    fleet.edit(abort=True)

    event = eventually(lambda: fleet.events("FailedDelete"))[0]
    assert event["type"] == "Warning"
    assert event["message"].endswith("under audit (and 2 more)")
    first.stop()
    lift()
    fleet.start_controller()
    eventually(lambda: fleet.jobs() == [])
    fleet.wait(phase="Failed", failed=3, terminating=0)
