"""The Rollout fields, against the real Job controller and garbage collector."""

from contextlib import suppress
from datetime import datetime, timedelta

from informers import InformerFactory
from kubeclient import Client, NotFound
from tests.support.fleet import ShiftedClock, condition, job_template
from tests.support.waiting import eventually


def test_failure_budget_stops_the_run_and_a_rerun_takes_the_failed_and_the_rest(fleet):
    nodes = fleet.nodes.add(5)
    fleet.fail_on(*nodes[1:3])
    fleet.start_controller()
    fleet.create(maxParallel=1, maxFailed=1)
    status = fleet.wait(phase="Failed", succeeded=1, failed=2, pending=2)
    assert condition(status, "Failed")["reason"] == "FailureBudgetExceeded"
    assert [each["name"] for each in status["failedNodes"]] == nodes[1:3]

    fleet.fail_on()
    fleet.edit(rerun={"id": "1", "failedOnly": True}, maxParallel="100%")
    assert "failedNodes" not in fleet.wait(phase="Complete", succeeded=5, run=2)
    assert fleet.nodes.run_counts() == dict(zip(nodes, [1, 2, 2, 1, 1], strict=True))


def test_rerun_of_one_node_and_then_run_id_of_all(fleet):
    one, other = fleet.nodes.add(2)
    fleet.start_controller()
    fleet.create()
    fleet.wait(phase="Complete")
    fleet.edit(rerun={"id": "1", "nodes": [one]})
    assert fleet.wait(phase="Complete", run=2)["record"]["rerunId"] == "1"
    assert fleet.nodes.run_counts() == {one: 2, other: 1}
    fleet.edit(runId="again")
    fleet.wait(phase="Complete", run=3)
    assert fleet.nodes.run_counts() == {one: 3, other: 2}


def test_retry_count_survives_a_restart_and_only_the_last_attempt_is_kept(fleet):
    [node] = fleet.nodes.add(1)
    fleet.fail_on(node)
    first = fleet.start_controller()
    fleet.create(maxRetries=2)
    eventually(lambda: fleet.status().get("retries"))
    first.stop()
    fleet.start_controller(clock=ShiftedClock(minutes=1))

    fleet.wait(phase="Failed", failed=1, retries=2)
    assert fleet.nodes.run_counts() == {node: 3}
    assert [job.annotations["workflow.k8s.io/attempt"] for job in fleet.jobs()] == ["3"]


def test_start_interval_holds_across_a_restart(fleet):
    fleet.nodes.add(3)
    first = fleet.start_controller()
    fleet.create(startIntervalSeconds=3600, stuckTimeoutSeconds=0)
    fleet.wait(succeeded=1, pending=2)
    first.stop()
    second = fleet.start_controller(clock=ShiftedClock(minutes=30))
    assert fleet.settle()["pending"] == 2
    second.stop()
    fleet.start_controller(clock=ShiftedClock(minutes=61))
    fleet.wait(succeeded=2, pending=1)


def test_suspend_lets_running_jobs_finish_and_resume_starts_the_clock_over(fleet):
    fleet.nodes.add(2)
    fleet.hold_pods()
    fleet.start_controller()
    fleet.create(maxParallel=1)
    fleet.running_pods(1)
    began = fleet.wait(active=1)["startTime"]
    fleet.edit(suspend=True)
    fleet.wait(phase="Suspended", active=1)
    fleet.fail_on()
    fleet.nodes.finish()
    fleet.wait(phase="Suspended", succeeded=1, pending=1)
    assert len(fleet.jobs()) == 1
    fleet.edit(suspend=False)
    assert fleet.wait(phase="Complete", succeeded=2)["startTime"] > began


def test_cleanup_of_finished_jobs_reruns_nothing_and_ttls_are_the_controllers(fleet):
    nodes = fleet.nodes.add(2)
    fleet.start_controller()
    fleet.create(jobTemplate=job_template(job={"ttlSecondsAfterFinished": 3600}))
    fleet.wait(phase="Complete")
    assert not any("ttlSecondsAfterFinished" in job["spec"] for job in fleet.jobs())
    fleet.kubectl("delete", "jobs", "--all")
    assert fleet.settle()["succeeded"] == 2
    assert (fleet.jobs(), fleet.nodes.run_counts()) == ([], dict.fromkeys(nodes, 1))
    fleet.edit(ttlSecondsAfterFinished=0)
    eventually(lambda: fleet.api.list(fleet.namespace) == [])


def test_cleaner_that_deletes_each_job_as_it_finishes_causes_no_rerun(fleet):
    nodes = fleet.nodes.add(6)
    fleet.fail_on(nodes[1])

    def clean(job):
        conditions = job["status"].get("conditions", ())
        if any(each["type"] in ("Complete", "Failed") for each in conditions):
            with suppress(NotFound):
                fleet.job_api.delete(job.name, job.namespace)

    factory = fleet.enter_context(InformerFactory(fleet.client))
    jobs = factory.informer("batch/v1", "Job", namespace=fleet.namespace)
    jobs.add_handler(on_add=clean, on_update=lambda _, job: clean(job))
    factory.start()
    fleet.start_controller()
    fleet.create(maxParallel=2)

    fleet.wait(phase="Failed", succeeded=5, failed=1)
    assert [each["name"] for each in fleet.failures()] == [nodes[1]]
    assert fleet.nodes.run_counts() == dict.fromkeys(nodes, 1)


def test_limit_for_each_index_leaves_the_job_without_a_limit_of_its_own(fleet):
    fleet.nodes.add(1)
    fleet.start_controller()
    job = {"completionMode": "Indexed", "backoffLimitPerIndex": 1}
    fleet.create(jobTemplate=job_template(job=job))
    assert eventually(fleet.jobs)[0]["spec"]["backoffLimit"] == 2**31 - 1


def test_rollout_goes_on_after_its_connections_fall_silent(fleet, kube_proxy):
    """No timeout of the client or of a watch can come to its aid."""
    nodes = fleet.nodes.add(3)
    fleet.hold_pods()
    client = fleet.enter_context(Client.from_config(kube_proxy.kubeconfig, timeout=3600))
    fleet.start_controller(client=client, idle_timeout=3600)
    fleet.create(maxParallel=1)
    fleet.running_pods(1)
    fleet.wait(active=1)
    kube_proxy.blackhole()
    fleet.fail_on()
    fleet.nodes.finish()
    kube_proxy.heal()

    fleet.wait(phase="Complete", succeeded=3)
    assert fleet.nodes.run_counts() == dict.fromkeys(nodes, 1)


def test_schedule_waits_for_its_tick_across_restarts_and_drops_a_late_one(fleet):
    [node] = fleet.nodes.add(1)
    manager = fleet.start_controller()
    # Twelve hours away, whenever the test runs.
    hour = (manager.clock.now().hour + 12) % 24
    fleet.create(schedule=f"0 {hour} * * *", stuckTimeoutSeconds=0)
    tick = fleet.wait(phase="Scheduled", run=0)["nextScheduleTime"]
    until_tick = (datetime.fromisoformat(tick) - manager.clock.now()).total_seconds()
    manager.stop()
    assert fleet.jobs() == []

    manager = fleet.start_controller(clock=ShiftedClock(seconds=until_tick))
    fleet.wait(phase="Complete", run=1, lastScheduleTime=tick)
    manager.stop()
    fleet.start_controller(clock=ShiftedClock(days=1, hours=1, seconds=until_tick))
    eventually(lambda: fleet.events("MissedSchedule"))
    assert (fleet.status()["run"], fleet.nodes.run_counts()) == (1, {node: 1})


def test_more_dead_nodes_than_slots_do_not_keep_the_rollout_from_the_healthy(fleet):
    """The nodes hang without anyone noticing, so they take the slots first."""
    nodes = fleet.nodes.add(5)
    dead, healthy = nodes[:3], nodes[3:]
    for node in dead:
        fleet.nodes.set_ready(node, False)
        ready = {"conditions": [{"type": "Ready", "status": "True"}]}
        fleet.node_api.patch_status(node, ready)
    clock = ShiftedClock()
    fleet.start_controller(clock=clock)
    anywhere = job_template(tolerations=[{"operator": "Exists"}])
    fleet.create(jobTemplate=anywhere, maxParallel=2)
    fleet.wait(active=2, pending=3)
    for node in dead:
        fleet.nodes.set_ready(node, False)
    fleet.settle()

    # The healthy nodes' Jobs are made by the server's clock, so the timeout must stay long.
    fleet.edit(suspend=True)
    fleet.wait(phase="Suspended")
    clock.shift = timedelta(minutes=11)
    fleet.settle()
    fleet.wait(failed=2)
    clock.shift = timedelta()
    fleet.edit(suspend=False)
    fleet.wait(succeeded=2, failed=2, active=1)
    clock.shift = timedelta(minutes=11)
    fleet.settle()

    status = fleet.wait(phase="Failed", succeeded=2, failed=3)
    named = {each["name"]: each["reason"] for each in status["failedNodes"]}
    assert named == dict.fromkeys(dead, "NodeUnreachable")
    assert fleet.nodes.run_counts() == dict.fromkeys(healthy, 1)


def test_pod_that_cannot_pull_its_image_fails_its_node_with_that_cause(fleet):
    fleet.nodes.add(1)
    fleet.hold_pods(waiting="ImagePullBackOff")
    fleet.start_controller()
    fleet.create()
    eventually(lambda: any(pod["status"].get("containerStatuses") for pod in fleet.pods()))
    fleet.settle()
    fleet.edit(stuckTimeoutSeconds=1)
    status = fleet.wait(phase="Failed", failed=1, terminating=0)
    assert status["failedNodes"][0]["reason"] == "ImagePullBackOff"
    assert fleet.jobs() == []
