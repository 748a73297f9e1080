"""The deadline, abort, suspend, the stuck timeout and the object's TTL."""

import pytest

from tests.support.simulation import Simulation, template


def test_deadline_fires_by_its_timer_and_tears_down_unfinished_jobs_alone():
    sim = Simulation(maxParallel=1, activeDeadlineSeconds=100).settle().finish("a")
    assert sim.advance(99).status.phase == "Running"
    assert sim.advance(1).phase_and_reason == ("Failed", "DeadlineExceeded")
    assert sim.counts == {"succeeded": 1, "failed": 1, "pending": 1}
    assert sim.failures == {"b": "DeadlineExceeded"}
    assert [job.node for job in sim.jobs.values()] == ["a"]


def test_deadline_of_zero_starts_nothing():
    sim = Simulation(activeDeadlineSeconds=0).settle()
    assert (sim.phase_and_reason, sim.started) == (("Failed", "DeadlineExceeded"), [])


@pytest.mark.parametrize(("took", "phase"), [(90, "Complete"), (110, "Failed")])
def test_run_that_finished_while_the_controller_was_down_counts_by_when_it_did(took, phase):
    sim = Simulation(activeDeadlineSeconds=100).settle()
    sim.stalled.add("controller")
    sim.advance(took).complete().advance(1000).stalled.clear()
    assert sim.advance(1000).status.phase == phase


def test_late_node_gets_a_whole_deadline():
    sim = Simulation(activeDeadlineSeconds=100).complete().advance(1000)
    sim.add_node("late")
    assert sim.settle().status.start_time.timestamp() == sim.now
    assert (sim.status.completion_time, sim.status.run) == (None, 1)
    assert sim.advance(99).finish("late").status.phase == "Complete"


def test_suspend_lets_jobs_finish_and_the_deadline_starts_over_on_resume():
    sim = Simulation(maxParallel=1, activeDeadlineSeconds=100).advance(90)
    sim.edit(suspend=True).advance(1000).finish("a")
    assert (sim.status.phase, sim.counts) == ("Suspended", {"succeeded": 1, "pending": 2})
    assert sim.edit(suspend=False).advance(99).status.phase == "Running"
    assert sim.advance(1).phase_and_reason == ("Failed", "DeadlineExceeded")


@pytest.mark.parametrize("limit", [None, 1])
def test_abort_fails_the_run_as_aborted_and_it_stays_ended(limit):
    sim = Simulation(maxParallel=limit).settle()
    started = sim.started
    assert sim.edit(abort=True).settle().phase_and_reason == ("Failed", "Aborted")
    assert (sim.failures, sim.jobs) == (dict.fromkeys(started, "Aborted"), {})
    assert sim.edit(abort=False).advance(600).phase_and_reason == ("Failed", "Aborted")
    assert sim.started == started


def test_abort_does_not_fail_a_run_that_is_complete():
    assert Simulation().complete().edit(abort=True).settle().status.phase == "Complete"


def test_run_ends_while_its_jobs_are_still_terminating():
    sim = Simulation().settle()
    sim.lingering.add("a")
    assert sim.edit(abort=True).settle().counts == {"failed": 3, "terminating": 1}
    assert sim.status.completion_time


@pytest.mark.parametrize(
    ("edit", "reason"),
    [({"abort": True}, "Aborted"), ({"activeDeadlineSeconds": 30}, "DeadlineExceeded")],
)
def test_invalid_spec_blocks_starts_but_not_teardown(edit, reason):
    sim = Simulation(maxParallel=1).settle().edit(jobTemplate=template("misspelt"))
    assert (sim.settle().phase_and_reason, sim.status.active) == (("Failed", "InvalidSpec"), 1)
    assert sim.edit(**edit).advance(30).phase_and_reason == ("Failed", reason)
    assert (sim.jobs, sim.started) == ({}, ["a"])


def test_fixing_the_spec_clears_invalid_spec():
    sim = Simulation(maxParallel="many").advance(60)
    assert len(sim.events("InvalidSpec")) == 1
    assert sim.edit(maxParallel=1).complete().phase_and_reason == ("Complete", "AllNodesSucceeded")


def test_pod_that_cannot_start_fails_its_node_and_is_not_retried():
    sim = Simulation(maxParallel=1, maxRetries=3)
    sim.cannot_pull.add("a")
    assert sim.advance(599, scripts_end=True).started == ["a"]
    assert (sim.state("a").status, sim.state("a").reason) == ("Active", "ImagePullBackOff")
    assert sim.advance(1, scripts_end=True).failures == {"a": "ImagePullBackOff"}
    assert (sim.status.phase, sim.started) == ("Failed", ["a", "b", "c"])


def test_job_that_gets_no_pod_fails_its_node():
    sim = Simulation(["a"], stuckTimeoutSeconds=30)
    sim.steps = lambda scripts_end: []
    assert sim.advance(29).failures == {}
    assert sim.advance(1).failures == {"a": "PodNotCreated"}


def test_unreachable_node_is_timed_from_when_it_fell_silent_and_keeps_its_slot_until_it_returns():
    sim = Simulation("abcd", maxParallel=2).advance(1000)
    sim.set_dead("a")
    assert sim.advance(599).failures == {}
    assert sim.advance(1).failures == {"a": "NodeUnreachable"}
    assert sim.restart().advance(1000).started == ["a", "b"]
    sim.set_dead("a", False)
    assert sim.settle().started == ["a", "b", "c"]


@pytest.mark.parametrize("remedy", ["returns", "is deleted"])
def test_script_that_takes_its_node_down_takes_no_more_than_the_slots_even_in_a_rerun(remedy):
    sim = Simulation(maxParallel=1).settle()
    sim.set_dead("a")
    assert sim.advance(3600).phase_and_reason == ("Failed", "NodesOutOfService")
    assert sim.edit(runId="2").advance(3600).phase_and_reason == ("Failed", "NodesOutOfService")
    assert sim.started == ["a"]
    sim.set_dead("a", False) if remedy == "returns" else sim.remove_node("a")
    assert sim.edit(runId="3").complete().status.phase == "Complete"


def test_node_that_went_down_keeps_its_slot_after_an_abort_and_once_its_pod_is_removed():
    sim = Simulation(maxParallel=1).settle()
    sim.set_dead("a")
    sim.edit(abort=True).settle().pods.remove(sim.pod_on("a"))
    assert sim.edit(abort=False, runId="2").advance(599).phase_and_reason == ("Running", "Running")
    assert (sim.advance(1).phase_and_reason, sim.started) == (
        ("Failed", "NodesOutOfService"),
        ["a"],
    )


def test_node_that_comes_back_in_time_does_not_fail():
    sim = Simulation(["a"]).settle()
    for _ in range(2):
        sim.set_dead("a")
        sim.advance(500).set_dead("a", False)
    assert sim.complete().status.phase == "Complete"


def test_healthy_nodes_go_before_more_dead_ones_than_slots():
    sim = Simulation(maxParallel=1)
    sim.set_dead("a")
    sim.set_dead("b")
    assert sim.advance(1200, scripts_end=True).started == ["c", "a", "b"]
    assert sim.failures == {"a": "NodeUnreachable", "b": "NodeUnreachable"}


def test_old_pod_that_never_goes_fails_its_node_and_still_guards_it():
    sim = Simulation(["a", "b"], maxParallel=1).settle()
    sim.lingering.add("a")
    sim.delete_job(sim.job_on("a"), background=True)
    sim.advance(300).restart()
    assert sim.advance(299).failures == {}
    assert sim.advance(1, scripts_end=True).failures == {"a": "BlockedByOldPod"}
    assert sim.edit(rerun={"id": "1", "failedOnly": True}).advance(100).started == ["a", "b"]


def test_evicted_pod_that_never_goes_fails_its_node():
    sim = Simulation(["a"]).settle()
    sim.lingering.add("a")
    sim.evict(sim.pod_on("a"))
    assert sim.advance(599).failures == {}
    assert sim.advance(1).failures == {"a": "BlockedByOldPod"}


def test_stuck_timeout_of_zero_waits_for_ever():
    sim = Simulation(["a"], stuckTimeoutSeconds=0).settle()
    sim.set_dead("a")
    assert sim.advance(10**4).counts == {"active": 1}


def test_long_script_is_not_stuck():
    assert Simulation().advance(10**4).counts == {"active": 3}


@pytest.mark.parametrize("exit_code", [0, 1])
def test_object_expires_its_ttl_after_it_finished(exit_code):
    sim = Simulation(["a"], ttlSecondsAfterFinished=100).advance(500)
    assert not sim.finish("a", exit_code=exit_code).advance(99).owner_deleted
    assert sim.advance(1).owner_deleted


@pytest.mark.parametrize("edit", [{"maxParallel": "many"}, {"suspend": True, "runId": "next"}])
def test_object_that_is_invalid_or_holds_a_run_back_does_not_expire(edit):
    sim = Simulation(ttlSecondsAfterFinished=100).complete().edit(**edit).advance(200)
    sim.sync()
    assert not sim.owner_deleted


def test_job_whose_next_pod_never_comes_is_stuck_once_its_backoff_is_over_too():
    sim = Simulation(["a"], stuckTimeoutSeconds=60).advance(1000)
    sim.steps = lambda scripts_end: []
    sim.pods.remove(sim.pod_on("a"))
    sim.jobs.put(sim.job_on("a"), pod_backoff=80)
    assert sim.advance(100).restart().advance(39).failures == {}
    assert sim.advance(1).failures == {"a": "PodNotCreated"}
