"""Jobs and Pods that exist, and that the caches do not show."""

import pytest

from controller.cache.facts import Taint
from tests.support.simulated_writers import StatusWriter
from tests.support.simulation import CACHES, Simulation, template


def with_unseen_job(nodes=("a", "b"), **spec):
    """Node a runs a Job whose expectation has expired."""
    sim = Simulation(nodes, maxParallel=1, **spec)
    sim.stalled = {"jobs", "pods"}
    assert sim.advance(200).started == ["a"]
    return sim


def test_edit_that_lands_between_the_first_status_and_the_mark_is_taken_up(monkeypatch):
    sim, mark = Simulation(maxParallel=1), StatusWriter.mark

    def edit_first(writer, obj):
        sim.edit(maxParallel=3)
        return mark(writer, obj)

    monkeypatch.setattr(StatusWriter, "mark", edit_first)
    assert (sim.advance(5).status.observed_generation, sim.started) == (2, ["a", "b", "c"])


def test_create_whose_answer_was_lost_keeps_its_slot():
    sim = Simulation(maxParallel=1)
    sim.stalled, sim.faults = {"jobs", "pods"}, [None, "lost"]
    assert sim.advance(200).started == ["a"]


def test_crash_between_the_status_and_the_create_loses_no_node():
    sim = Simulation(maxParallel=1)
    sim.faults = [None, "crash"]
    assert sim.complete().started == ["a", "b", "c"]


def test_expectation_that_is_never_met_expires():
    sim = Simulation(["a"])
    sim.react()
    sim.delete_job(sim.job_on("a"), background=True)
    sim.relist("jobs")
    assert (sim.advance(60, scripts_end=True).failures, sim.started) == (
        {"a": "ResultUnknown"},
        ["a"],
    )


@pytest.mark.parametrize("nodes", [["a"], ["a", "b"]])
def test_unseen_job_on_a_node_that_was_tainted_keeps_its_slot_and_the_run_open(nodes):
    sim = with_unseen_job(nodes)
    sim.change_node("a", taints=(Taint("drain", "", "NoSchedule"),))
    assert (sim.advance(200).started, sim.status.phase) == (["a"], "Running")
    sim.stalled.clear()
    assert sim.complete().counts == {"succeeded": len(nodes)}


def test_unseen_job_blocks_a_new_machine_of_the_same_name():
    sim = with_unseen_job(["a"])
    sim.add_node("a")
    assert sim.advance(200).started == ["a"]
    sim.stalled.clear()
    assert sim.complete().started == ["a", "a"]


def test_unseen_job_blocks_the_next_run():
    sim = with_unseen_job().edit(runId="again")
    assert sim.advance(200).started == ["a"]


def test_unseen_job_that_was_aborted_blocks_the_rerun():
    sim = Simulation(["a"])
    sim.stalled = {"jobs", "pods"}
    assert sim.settle().edit(abort=True).advance(200).failures == {"a": "Aborted"}
    assert sim.edit(abort=False, rerun={"id": "1"}).advance(200).started == ["a"]


def test_unseen_pod_of_a_deleted_job_blocks_its_node():
    sim = Simulation(["a"])
    sim.stalled, sim.lingering = {"pods"}, {"a"}
    sim.settle().delete_job(sim.job_on("a"), background=True)
    assert sim.advance(200).started == ["a"]


def test_deadline_fires_on_time_and_tears_down_while_every_watch_is_silent():
    sim = Simulation(activeDeadlineSeconds=60, maxParallel=1)
    sim.stalled = set(CACHES)
    assert sim.advance(59).status.phase == "Running"
    assert (sim.advance(1).phase_and_reason, sim.jobs) == (("Failed", "DeadlineExceeded"), {})


def test_deadline_fires_after_an_edit_that_the_watch_has_not_shown():
    sim = Simulation(activeDeadlineSeconds=60).settle()
    sim.stalled = set(CACHES)
    assert sim.edit(maxRetries=1).advance(61).phase_and_reason == ("Failed", "DeadlineExceeded")


def test_silent_watches_make_no_node_look_stuck():
    sim = with_unseen_job(stuckTimeoutSeconds=30)
    assert sim.failures == {}


def test_job_that_ends_unseen_is_found_by_the_probe_within_seconds():
    sim = Simulation(["a"]).advance(100)
    sim.stalled = {"jobs", "pods"}
    sim.finish("a").requests.clear()
    assert "list" in [verb for _, verb in sim.advance(11).requests]


def test_job_whose_create_was_not_answered_and_whose_events_come_late_runs_once():
    sim = Simulation(maxParallel=1)
    sim.stalled, sim.faults, sim.cleaner = {"jobs", "pods"}, [None, "lost"], "job"
    assert (sim.advance(300, scripts_end=True).started, sim.jobs) == (["a"], {})
    sim.stalled.clear()
    assert sim.complete().started == ["a", "b", "c"]


def test_job_that_had_failed_when_it_was_deleted_does_not_leave_the_run_complete():
    sim = Simulation(
        ["a"], nodeSelector={"matchExpressions": [{"key": "k", "operator": "DoesNotExist"}]}
    )
    sim.react()
    sim.react()
    sim.stalled = {"jobs", "pods"}
    sim.settle().finish("a", exit_code=1).change_node("a", labels={"k": "v"})
    sim.advance(10).stalled.clear()
    sim.deliver("jobs", 2)
    sim.sync()
    assert (sim.phase_and_reason, sim.counts["failed"]) == (("Failed", "NodesFailed"), 1)


def test_failure_gets_its_cause_when_the_pod_is_seen_after_the_job():
    sim = Simulation(["a"])
    sim.settle()
    sim.stalled = {"pods"}
    sim.finish("a", exit_code=3)
    assert [each.reason for each in sim.status.failed_nodes] == ["BackoffLimitExceeded"]
    sim.stalled.clear()
    [failure] = sim.settle().status.failed_nodes
    assert (failure.reason, failure.message) == ("Error", "container main exited with code 3")
    assert sim.state("a").record.exit_code == 3


def test_script_that_relabels_its_node_unseen_is_left_to_finish():
    pool = {"matchExpressions": [{"key": "done", "operator": "DoesNotExist"}]}
    sim = Simulation(["a"], nodeSelector=pool)
    sim.stalled = {"jobs", "pods"}
    sim.settle().change_node("a", labels={"done": "yes"})
    assert sim.advance(100).job_on("a").running
    sim.stalled.clear()
    assert (sim.complete().counts, sim.started) == ({"succeeded": 1}, ["a"])


def test_pod_that_started_unseen_after_a_failed_pull_is_not_stuck():
    sim = Simulation(["a"], stuckTimeoutSeconds=60)
    sim.cannot_pull.add("a")
    sim.settle().stalled = {"pods"}
    sim.cannot_pull.clear()
    assert sim.advance(100).failures == {}
    sim.stalled.clear()
    assert sim.complete().counts == {"succeeded": 1}


@pytest.mark.parametrize("pod_events", ["on time", "late", "all late"])
def test_evicted_script_that_exits_with_zero_has_failed(pod_events):
    sim = Simulation(["a"], jobTemplate=template(job={"ttlSecondsAfterFinished": 0}))
    sim.stalled, sim.lingering = {"pods"} if pod_events == "all late" else set(), {"a"}
    sim.settle().stalled = set() if pod_events == "on time" else {"pods"}
    sim.evict(sim.pod_on("a"))
    sim.finish("a").lingering.clear()
    sim.advance(100).stalled.clear()
    assert sim.settle().failures == {"a": "Evicted"}


def test_job_that_completed_in_time_is_not_overdue_though_its_pod_was_collected_unseen():
    sim = Simulation(["a"], activeDeadlineSeconds=60).settle()
    sim.stalled = {"controller"}
    pod = sim.pod_on("a")
    sim.finish("a").pods.remove(pod)
    sim.advance(100).restart().stalled.clear()
    assert (sim.settle().phase_and_reason, sim.failures) == (
        ("Failed", "NodesFailed"),
        {"a": "ResultUnknown"},
    )
