"""Slots, start intervals, retries and the failure budget."""

from itertools import pairwise

import pytest

from controller.cache.facts import Taint
from controller.decide import MOST_WRITES
from controller.maintenance.node_state import next_state
from tests.support.simulation import Simulation, template

TEN = [f"n{index}" for index in range(10)]
DRAIN = (Taint("drain", "", "NoSchedule"),)


def test_every_node_runs_once_and_only_then_is_the_run_complete():
    sim = Simulation().settle()
    assert (sim.phase_and_reason, sim.counts) == (("Running", "Running"), {"active": 3})
    sim.advance(65).finish("a", "b", "c")
    assert (sim.phase_and_reason, sim.counts) == (
        ("Complete", "AllNodesSucceeded"),
        {"succeeded": 3},
    )
    assert sim.status.running_duration == "1m5s"
    assert sim.started == ["a", "b", "c"]
    assert sim.events("Completed") == ["3 of 3 nodes succeeded"]


@pytest.mark.parametrize(
    ("limit", "active"), [(1, 1), (4, 4), (99, 10), ("1%", 1), ("25%", 3), ("30%", 3), ("100%", 10)]
)
def test_max_parallel_is_a_number_or_a_percentage_rounded_up(limit, active):
    sim = Simulation(TEN, maxParallel=limit).settle()
    assert sim.started == TEN[:active]
    assert sim.complete().started == TEN


def test_percentage_is_of_the_eligible_nodes():
    sim = Simulation(TEN, maxParallel="50%")
    for name in TEN[4:]:
        sim.change_node(name, taints=DRAIN)
    assert sim.settle().counts == {"active": 2, "pending": 2, "skipped": 6}


def test_terminating_pod_keeps_its_slot_and_its_node():
    sim = Simulation(maxParallel=1).settle()
    sim.lingering.add("a")
    sim.delete_job(sim.job_on("a"), background=True)
    assert sim.advance(100).started == ["a"]
    assert sim.state("a").reason == "BlockedByOldPod"
    sim.lingering.clear()
    assert sim.settle().started == ["a", "a"]


def test_starts_are_an_interval_apart_across_a_restart():
    sim = Simulation(startIntervalSeconds=30).advance(20, scripts_end=True)
    sim.restart()
    sim.advance(100, scripts_end=True)
    assert [job.created - sim.created[0].created for job in sim.created] == [0, 30, 60]


def test_finished_job_costs_the_same_few_nodes_in_a_large_fleet(monkeypatch):
    sim = Simulation([f"n{index:03}" for index in range(500)], maxParallel=1).settle()
    judged = set()

    def spy(node):
        judged.add(node.facts.name)
        return next_state(node)

    monkeypatch.setattr(sim.handler.memory[1], "next_state", spy)
    assert sim.finish("n000").started == ["n000", "n001"]
    assert judged == {"n000", "n001"}


def test_label_change_wakes_only_an_object_whose_verdict_it_changes():
    sim = Simulation(nodeSelector={"matchLabels": {"pool": "gpu"}}).settle()
    for labels, wakes in ({"zone": "a"}, False), ({"pool": "gpu"}, True):
        sim.change_node("a", labels=labels)
        assert sim.react() is wakes


def test_start_is_stored_at_once_and_progress_alone_once_a_second():
    sim = Simulation(TEN, maxParallel=9).advance(5)
    sim.requests.clear()
    for node in TEN[:5]:
        sim.end_pod(sim.pod_on(node), 0)
        while steps := sim.steps(scripts_end=False):
            steps[0]()
            sim.react()
    assert [verb for _, verb in sim.requests] == ["write", "create"]
    assert (sim.status.succeeded, sim.advance(1).status.succeeded) == (1, 5)


def test_one_pass_makes_a_bounded_number_of_creates_and_the_next_makes_the_rest():
    sim = Simulation([f"n{index}" for index in range(MOST_WRITES + 2)])
    sim.react()
    assert len(sim.created) == MOST_WRITES
    sim.react()
    assert len(sim.created) == MOST_WRITES + 2


def test_retries_back_off_from_five_seconds_to_five_minutes_and_the_last_job_is_kept():
    sim = Simulation(["a"], maxRetries=8)
    sim.failing.add("a")
    sim.advance(50, scripts_end=True).restart()
    sim.advance(3600, scripts_end=True)
    times = [job.created for job in sim.created]
    gaps = [later - times[index] for index, later in enumerate(times[1:])]
    assert gaps == [5, 10, 20, 40, 80, 160, 300, 300]
    assert (sim.phase_and_reason, sim.status.retries) == (("Failed", "NodesFailed"), 8)
    assert sim.job_on("a").attempt == 9


def test_node_that_waits_to_retry_is_pending_and_lends_its_slot():
    sim = Simulation(["a", "b"], maxRetries=1, maxParallel=1, maxFailed=1).settle()
    sim.finish("a", exit_code=3)
    assert sim.counts == {"pending": 1, "active": 1}
    assert (sim.state("a").reason, sim.state("a").message) == (
        "WaitingToRetry",
        "attempt 1 exited with code 3",
    )
    sim.advance(5, scripts_end=True)
    assert (sim.status.phase, sim.started, sim.failures) == ("Complete", ["a", "b", "a"], {})


@pytest.mark.parametrize(("parallel", "budget", "ran"), [(1, 0, 1), (1, 2, 3), (3, 0, 3)])
def test_retries_do_not_let_new_nodes_past_the_failure_budget(parallel, budget, ran):
    sim = Simulation(TEN, maxParallel=parallel, maxFailed=budget, maxRetries=2)
    sim.failing.update(TEN)
    assert sim.advance(600, scripts_end=True).phase_and_reason == (
        "Failed",
        "FailureBudgetExceeded",
    )
    assert sorted(set(sim.started)) == TEN[:ran]


def test_retry_that_succeeds_lets_the_other_nodes_go_on():
    sim = Simulation(maxParallel=1, maxFailed=0, maxRetries=1).settle().finish("a", exit_code=1)
    assert sim.advance(5, scripts_end=True).started == ["a", "a", "b", "c"]


@pytest.mark.parametrize("seconds", [0, 5])
def test_failure_stands_if_the_node_is_tainted_before_its_retry_exists(seconds):
    sim = Simulation(["a"], maxRetries=1).settle().finish("a", exit_code=1)
    sim.quota_is_full = True
    sim.advance(seconds).change_node("a", taints=DRAIN)
    assert sim.advance(60).phase_and_reason == ("Failed", "NodesFailed")
    assert sim.failures == {"a": "Error"}


def test_failure_stands_if_the_node_is_deleted_during_its_retry():
    sim = Simulation(["a"], maxRetries=1).settle().finish("a", exit_code=1).advance(5)
    assert sim.counts == {"active": 1}
    sim.remove_node("a")
    assert (sim.settle().phase_and_reason, sim.counts) == (("Failed", "NodesFailed"), {"failed": 1})


def test_invalid_spec_delays_a_retry_and_does_not_cancel_it():
    sim = Simulation(["a"], maxRetries=1).settle().finish("a", exit_code=1)
    sim.edit(nodeSelector={"matchExpressions": [{"key": "k", "operator": "In"}]}).advance(60)
    assert sim.edit(nodeSelector=None).complete().status.phase == "Complete"


def test_failed_node_is_named_with_the_pods_reason_and_the_others_still_run():
    sim = Simulation(maxParallel=1)
    sim.failing.add("a")
    assert sim.complete().counts == {"failed": 1, "succeeded": 2}
    assert sim.status.condition("Failed").message == "1 of 3 nodes failed: a (Error)"
    assert sim.status.condition("Stalled")
    assert sim.events("NodeFailed") == ["Failed on a (Error: container main exited with code 1)"]


def test_at_most_twenty_failed_nodes_are_named():
    sim = Simulation([f"n{index:02}" for index in range(22)])
    sim.failing.update(sim.nodes)
    assert (sim.complete().status.failed, len(sim.failures)) == (22, 20)
    assert sim.status.condition("Failed").message.endswith("n02 (Error) and 19 more")


@pytest.mark.parametrize(("budget", "failed"), [(0, 1), (2, 3), ("0%", 1), ("29%", 3), ("30%", 4)])
def test_max_failed_is_a_number_or_a_percentage_rounded_down(budget, failed):
    sim = Simulation(TEN, maxParallel=1, maxFailed=budget)
    sim.failing.update(TEN)
    assert sim.complete().phase_and_reason == ("Failed", "FailureBudgetExceeded")
    assert sim.counts == {"failed": failed, "pending": 10 - failed}


def test_running_jobs_finish_after_the_budget_is_spent_and_the_run_stays_ended():
    sim = Simulation(maxParallel=2, maxFailed=0).settle().finish("a", exit_code=1)
    assert (sim.status.phase, sim.started) == ("Running", ["a", "b"])
    sim.finish("b").edit(maxFailed=5).add_node("late")
    assert sim.advance(60).phase_and_reason == ("Failed", "FailureBudgetExceeded")
    assert sim.started == ["a", "b"]


def test_failure_counts_against_the_budget_after_its_node_is_gone():
    sim = Simulation(TEN, maxParallel=1, maxFailed=1).settle().finish("n0", exit_code=1)
    sim.remove_node("n0")
    sim.settle().finish("n1", exit_code=1)
    assert sim.phase_and_reason == ("Failed", "FailureBudgetExceeded")
    assert sim.failures == {"n0": "Error", "n1": "Error"}


def test_failure_that_is_first_seen_after_its_node_is_gone_counts():
    sim = Simulation(["a", "b"]).settle()
    sim.stalled.add("controller")
    sim.finish("a", exit_code=1).remove_node("a")
    sim.stalled.clear()
    assert sim.complete().phase_and_reason == ("Failed", "NodesFailed")
    assert sim.failures == {"a": "Error"}


def test_refused_creates_are_not_active_and_write_no_status_while_they_are_retried():
    sim = Simulation()
    sim.quota_is_full = True
    sim.advance(3)
    assert (sim.phase_and_reason, sim.counts) == (("Running", "CreateRefused"), {"pending": 3})
    stored = sim.owner
    assert sim.advance(30).owner is stored
    sim.quota_is_full = False
    assert sim.advance(30, scripts_end=True).status.phase == "Complete"
    assert {job.attempt for job in sim.created} == {1}


def test_refused_creates_back_off_to_thirty_seconds_whatever_events_come():
    sim = Simulation()
    sim.quota_is_full = True
    for step in range(480):
        sim.change_node("c", taints=DRAIN * (step % 2))
        sim.react()
        sim.now += 0.25
    times = [time for time, verb in sim.requests if verb == "create"]
    assert [b - a for a, b in pairwise(times)] == [0.25, 0.5, 1, 2, 4, 8, 16, 30, 30]


def test_evicted_pod_is_named_as_the_cause_though_it_is_gone():
    sim = Simulation(["a"]).settle()
    sim.evict(sim.pod_on("a"))
    assert (sim.settle().failures, sim.pods) == ({"a": "Evicted"}, {})


def test_nothing_starts_or_completes_until_the_dry_run_has_an_answer():
    for nodes in ([], ["a"]):
        sim = Simulation(nodes)
        sim.dry_run_refusal = "webhook is down"
        assert (sim.advance(100).started, sim.status.phase) == ([], "Pending")
        assert sim.status.condition("Reconciling").message == "webhook is down"
        sim.dry_run_refusal = ""
        assert sim.advance(30, scripts_end=True).status.phase == "Complete"


def test_job_ttl_removes_finished_jobs_on_time_and_nothing_runs_again():
    sim = Simulation(jobTemplate=template(job={"ttlSecondsAfterFinished": 100})).complete()
    assert len(sim.advance(99).jobs) == 3
    assert not sim.advance(1).jobs
    sim.restart()
    assert (sim.advance(600).counts, len(sim.created)) == ({"succeeded": 3}, 3)


@pytest.mark.parametrize("slots", [1, 3, None])
def test_node_whose_job_is_denied_holds_no_other_node_up(slots):
    sim = Simulation(list("abcd"), maxParallel=slots)
    sim.denied = {"a"}
    sim.advance(100, scripts_end=True)
    assert (sim.started, sim.phase_and_reason) == (list("bcd"), ("Running", "CreateRefused"))
    sim.denied.clear()
    assert sim.advance(30, scripts_end=True).counts == {"succeeded": 4}


@pytest.mark.parametrize("budget", [1, "10%"])
def test_losses_with_a_success_between_them_do_not_fail_the_run(budget):
    sim = Simulation(list("abcdefghij"), maxParallel=1, maxFailed=budget)
    sim.settle().remove_node("a")
    sim.settle().finish("b").remove_node("c")
    assert sim.complete().phase_and_reason == ("Complete", "NodesLost")


def test_script_that_cuts_its_node_off_before_it_is_reported_running_takes_one_node_down():
    sim = Simulation(maxParallel=1)
    sim.cannot_pull.add("a")
    sim.settle().pods.put(sim.pod_on("a"), reason="")
    sim.set_dead("a")
    assert (sim.advance(2000).started, sim.phase_and_reason) == (
        ["a"],
        ("Failed", "NodesOutOfService"),
    )
