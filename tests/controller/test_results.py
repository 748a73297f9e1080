"""What counts as a node's result, how long a failure stands, and when a bad run stops."""

import pytest

from controller.cache.facts import Taint
from kubeclient import Forbidden
from tests.support.simulated_gang import GangSimulation
from tests.support.simulated_writers import JobControl
from tests.support.simulation import Simulation, template

FLEET = [f"n{index:02}" for index in range(60)]
NOT_READY = Taint("node.kubernetes.io/not-ready", "", "NoSchedule")


def unseen(sim, change):
    """Has this happen while no controller runs."""
    sim.stalled = {"controller"}
    change()
    sim.settle().restart().stalled.clear()
    return sim.advance(600, scripts_end=True)


@pytest.mark.parametrize("by_probe", [False, True])
@pytest.mark.parametrize("watched", [False, True])
def test_script_that_the_kubelet_stops_has_not_succeeded(by_probe, watched):
    sim = Simulation(["a"]).settle()
    if watched:
        sim.cut_short(sim.pod_on("a"), by_probe=by_probe)
    else:
        unseen(sim, lambda: sim.cut_short(sim.pod_on("a"), by_probe=by_probe))
    assert sim.advance(10).failures == {"a": "Evicted"}


def test_script_with_a_probe_succeeds_if_only_an_earlier_try_was_stopped():
    sim = Simulation(["a"]).settle()
    sim.probed, sim.killings = {"a"}, {sim.pod_on("a").uid: sim.now - 1}
    assert sim.finish("a").advance(2).phase_and_reason == ("Complete", "AllNodesSucceeded")


def test_script_with_a_probe_has_no_known_result_if_its_events_cannot_be_read(monkeypatch):
    def refuse(*_):
        raise Forbidden("cannot list events", code=403)

    monkeypatch.setattr(JobControl, "killings", refuse)
    sim = Simulation(["a"]).settle()
    sim.probed = {"a"}
    assert sim.finish("a").advance(10).failures == {"a": "ResultUnknown"}


@pytest.mark.parametrize("removed", ["pods", "jobs"])
@pytest.mark.parametrize("simulation", [Simulation, GangSimulation])
def test_result_that_was_removed_unseen_is_unknown_and_is_never_retried(simulation, removed):
    sim = simulation(["a"], maxRetries=3).settle()

    def end_and_clean_up():
        store = getattr(sim.finish("a"), removed)
        store.remove(*store.values())

    assert (unseen(sim, end_and_clean_up).failures, sim.started) == ({"a": "ResultUnknown"}, ["a"])
    assert sim.rerun(failed_only=True).advance(60, True).phase_and_reason[0] == "Complete"


def test_job_that_a_relist_finds_gone_is_not_made_again():
    sim = Simulation(["a"]).settle()
    sim.stalled, sim.cleaner = {"jobs", "pods"}, "job"
    sim.finish("a").relist("jobs")
    sim.relist("pods")
    sim.stalled.clear()
    assert (sim.advance(60, True).failures, sim.started) == ({"a": "ResultUnknown"}, ["a"])


@pytest.mark.parametrize("edit", [{"rerun": {"id": "1", "failedOnly": True}}, {"runId": "2"}])
@pytest.mark.parametrize("end", ["returns", "is deleted"])
def test_failure_of_a_node_that_is_down_stands(edit, end):
    sim = Simulation(["a", "b"]).settle().finish("a", exit_code=3).finish("b")
    sim.change_node("a", taints=(NOT_READY,))
    assert sim.edit(**edit).complete().phase_and_reason == ("Failed", "NodesFailed")
    assert (sim.restart().settle().failures, sim.report(2)["a"].outcome) == (
        {"a": "Error"},
        "Failed",
    )
    if end == "returns":
        sim.change_node("a", taints=())
    else:
        sim.remove_node("a")
        sim.settle().rerun(failed_only=True)
    assert (sim.complete().phase_and_reason, sim.failures) == (
        ("Complete", "AllNodesSucceeded"),
        {},
    )


def test_failure_lapses_when_a_new_template_is_not_for_that_node():
    sim = Simulation(["a"]).settle().finish("a", exit_code=3)
    sim.add_node("b", {"os": "linux"})
    sim.edit(jobTemplate=template(nodeSelector={"os": "linux"}))
    assert sim.complete().phase_and_reason == ("Complete", "NodesSkipped")


@pytest.mark.parametrize("reason", ["NodesSkipped", "NodesLost"])
def test_run_with_no_success_fails_and_reopens_for_a_node_that_can_run(reason):
    sim = Simulation(["a"])
    if reason == "NodesLost":
        sim.settle().remove_node("a")
    else:
        sim.change_node("a", taints=(NOT_READY,))
    assert sim.advance(10).phase_and_reason == ("Failed", reason)
    sim.add_node("b")
    assert sim.complete().phase_and_reason == ("Complete", reason)


def test_failed_canary_stops_the_run():
    sim = Simulation(stages=[{"name": "canary", "nodes": 1}]).settle().finish("a", exit_code=1)
    assert (sim.phase_and_reason, sim.started) == (("Failed", "FailureBudgetExceeded"), ["a"])


@pytest.mark.parametrize("retries", [0, 2])
def test_script_that_always_fails_stops_after_ten_nodes(retries):
    sim = Simulation(FLEET, maxParallel=1, maxRetries=retries)
    sim.failing = set(FLEET)
    assert sim.advance(600, True).phase_and_reason == ("Failed", "FailureBudgetExceeded")
    assert sim.counts == {"failed": 10, "pending": 50}
    assert "10 nodes failed in a row" in sim.status.conditions[0].message
    sim.failing = set()
    assert sim.rerun(failed_only=True).complete().counts == {"succeeded": 60}


@pytest.mark.parametrize(
    ("spec", "failing"), [({}, set(FLEET) - set(FLEET[::10])), ({"maxFailed": "100%"}, set(FLEET))]
)
def test_run_goes_on_with_a_success_in_between_or_a_limit_of_its_own(spec, failing):
    sim = Simulation(FLEET, maxParallel=1, **spec)
    sim.failing = failing
    assert (sim.complete().phase_and_reason, sim.started) == (("Failed", "NodesFailed"), FLEET)


def test_script_that_destroys_its_nodes_stops_after_ten():
    sim = Simulation(FLEET, maxParallel=1)
    for name in FLEET[:10]:
        sim.settle().remove_node(name)
    assert (sim.advance(60).phase_and_reason[1], sim.started) == (
        "FailureBudgetExceeded",
        FLEET[:10],
    )


def test_failures_that_are_found_after_a_restart_count_in_the_order_of_their_times():
    sim = Simulation(FLEET, maxParallel=20).settle()
    sim.stalled = {"controller"}
    for failing, succeeding in zip(FLEET[:10], FLEET[10:20], strict=True):
        sim.advance(1).finish(failing, exit_code=1).advance(1).finish(succeeding)
    sim.restart().stalled.clear()
    assert sim.complete().counts == {"succeeded": 50, "failed": 10}


def test_retries_that_succeed_together_let_the_run_go_on():
    sim = Simulation(FLEET, maxParallel=10, maxRetries=1).settle()
    for exit_code in 1, 0:
        sim.stalled = {"controller"}
        sim.finish(*FLEET[:10], exit_code=exit_code).stalled.clear()
        sim.advance(10)
    assert sim.complete().counts == {"succeeded": 60}
