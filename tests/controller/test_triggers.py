"""What runs a node again, and what does not."""

import pytest

from controller.cache.facts import Taint
from tests.support.simulation import Simulation, template

IN_POOL = {"matchExpressions": [{"key": "out", "operator": "DoesNotExist"}]}


def finished_with_failures(*failing, **spec):
    sim = Simulation(**spec)
    sim.failing.update(failing)
    sim.complete().failing.clear()
    sim.created.clear()
    return sim


@pytest.mark.parametrize(
    ("edit", "again"),
    [
        ({"jobTemplate": template("v2")}, "abc"),
        ({"runId": "second"}, "abc"),
        ({"rerun": {"id": "1"}}, "abc"),
        ({"rerun": {"id": "1", "failedOnly": True}}, "ab"),
        ({"rerun": {"id": "1", "nodes": ["c", "c", "unknown"]}}, "c"),
        ({"rerun": {"id": "1", "nodes": ["b", "c"], "failedOnly": True}}, "b"),
        ({"jobTemplate": {**template(), "metadata": {"labels": {"team": "x"}}}}, ""),
        ({"maxParallel": 2, "maxRetries": 3, "activeDeadlineSeconds": 1}, ""),
    ],
)
def test_edit_runs_these_nodes_again_once(edit, again):
    sim = finished_with_failures("a", "b").edit(**edit).complete()
    sim.restart()
    assert sim.advance(600, scripts_end=True).started == list(again)
    assert sim.status.run == 1 + bool(again)
    assert set(sim.failures) == {"a", "b"} - set(again)
    assert sim.status.phase == ("Failed" if sim.failures else "Complete")


def test_rerun_that_is_removed_and_put_back_is_not_done_twice():
    sim = finished_with_failures().edit(rerun={"id": "1"}).complete()
    sim.edit(rerun=None).complete().edit(rerun={"id": "1"}).complete()
    assert sim.status.run == 2


def test_rerun_in_a_new_object_is_no_second_run():
    assert Simulation(rerun={"id": "1"}, runId="x").complete().started == ["a", "b", "c"]


def test_rerun_starts_the_budget_and_the_deadline_over_for_nodes_that_never_started():
    sim = finished_with_failures("a", maxParallel=1, maxFailed=0, activeDeadlineSeconds=100)
    sim.advance(1000).edit(rerun={"id": "1", "failedOnly": True}).advance(99).complete()
    assert (sim.started, sim.status.phase) == (["a", "b", "c"], "Complete")


@pytest.mark.parametrize(
    ("spec", "stop", "verdict"),
    [
        ({}, {"abort": True}, ("Failed", "Aborted")),
        ({}, {"activeDeadlineSeconds": 0}, ("Failed", "DeadlineExceeded")),
        ({"schedule": "@yearly"}, {}, ("Scheduled", "")),
    ],
)
def test_rerun_of_named_nodes_starts_no_other_and_leaves_the_run_as_it_was(spec, stop, verdict):
    sim = Simulation(maxParallel=1, **spec).settle().edit(**stop).settle()
    sim.created.clear()
    sim.edit(abort=False, activeDeadlineSeconds=None, rerun={"id": "1", "nodes": ["b"]}).settle()
    sim.add_node("late")
    sim.restart().edit(rerun={"id": "2", "nodes": ["c"]}).advance(600, scripts_end=True)
    assert (sim.started, sim.phase_and_reason) == (["b", "c"], verdict)


def test_rerun_of_a_named_node_does_not_lift_a_budget_that_has_just_run_out():
    sim = Simulation("abcd", maxParallel=2, maxFailed=0).settle().finish("a", exit_code=1)
    sim.edit(rerun={"id": "1", "nodes": ["a"]}).complete()
    assert (sim.started, sim.phase_and_reason) == (
        ["a", "b", "a"],
        ("Failed", "FailureBudgetExceeded"),
    )


def test_rerun_of_a_named_node_does_not_stop_a_run_that_is_under_way():
    sim = Simulation(maxParallel=1).settle().finish("a")
    sim.edit(rerun={"id": "1", "nodes": ["a"]}).complete()
    assert (sim.started, sim.status.phase) == (["a", "b", "a", "c"], "Complete")


def test_rerun_that_mends_the_last_node_of_a_stopped_run_completes_it():
    sim = finished_with_failures("c", maxParallel=1, maxFailed=0)
    assert sim.edit(rerun={"id": "1", "nodes": ["c"]}).complete().status.phase == "Complete"


@pytest.mark.parametrize(("switch", "phase"), [("suspend", "Suspended"), ("abort", "Failed")])
def test_trigger_waits_while_the_run_is_held_and_the_old_success_is_not_shown(switch, phase):
    sim = finished_with_failures().edit(runId="second", **{switch: True}).advance(600)
    assert (sim.started, sim.status.phase) == ([], phase)
    assert sim.edit(**{switch: False}).complete().started == ["a", "b", "c"]


def test_running_job_of_an_old_revision_finishes_however_long_it_takes_and_is_replaced():
    sim = Simulation(["a", "b"]).settle().finish("b", exit_code=1)
    old = sim.job_on("a")
    sim.edit(jobTemplate=template("v2")).advance(10**4)
    assert (sim.job_on("a"), sim.state("a").reason) == (old, "WaitingForOldJob")
    assert sim.job_on("b").revision == sim.owner.spec.revision
    assert sim.finish("a").counts == {"active": 2}


def test_fixing_the_image_replaces_a_job_that_cannot_pull_at_once():
    sim = Simulation(["a"])
    sim.cannot_pull.add("a")
    assert sim.settle().edit(jobTemplate=template("v2")).settle().started == ["a", "a"]


def test_finished_jobs_of_the_earlier_run_stay_until_their_node_has_a_slot():
    sim = finished_with_failures(maxParallel=1).edit(runId="second").settle()
    assert {job.node: job.run for job in sim.jobs.values()} == {"a": 2, "b": 1, "c": 1}


def test_jobs_of_the_go_controller_count_until_the_template_changes():
    sim = Simulation()
    sim.add_job("task-x7k2p", "a")
    assert sim.complete().started == ["b", "c"]
    assert sim.edit(jobTemplate=template("v2")).complete().started[2:] == ["a", "b", "c"]


def test_of_two_jobs_on_a_node_the_older_stays():
    sim = Simulation(["a"])
    sim.add_job("a-younger", "a", created=sim.now + 1)
    sim.add_job("z-older", "a")
    assert list(sim.settle().jobs) == ["z-older"]


@pytest.mark.parametrize(("policy", "started"), [("Run", ["late"]), ("Ignore", [])])
def test_new_nodes_decides_whether_a_late_node_reopens_the_run(policy, started):
    sim = finished_with_failures(newNodes=policy)
    sim.add_node("late")
    assert sim.complete().started == started
    assert (sim.status.phase, sim.counts) == ("Complete", {"succeeded": 3 + len(started)})


def test_node_that_joins_an_open_run_is_not_late():
    sim = Simulation(["a"], newNodes="Ignore").settle()
    sim.add_node("b")
    assert sim.complete().started == ["a", "b"]


def test_new_machine_under_an_old_name_runs_again():
    sim = finished_with_failures()
    sim.add_node("a")
    assert (sim.complete().started, sim.counts) == (["a"], {"succeeded": 3})


def test_node_that_is_deleted_under_its_pod_is_counted_as_lost_and_forgotten():
    sim = Simulation(["a", "b"]).settle()
    gone = sim.nodes["a"]
    sim.remove_node("a")
    assert sim.settle().complete().phase_and_reason == ("Complete", "NodesLost")
    assert (sim.counts, len(sim.events("NodeLost"))) == ({"succeeded": 1, "lost": 1}, 1)
    assert [job.node for job in sim.jobs.values()] == ["b"]
    assert gone.id not in sim.status.record.nodes


@pytest.mark.parametrize("controller_is_down", [False, True])
@pytest.mark.parametrize("budget", [0, 2])
def test_script_that_destroys_nodes_stops_at_the_failure_budget(budget, controller_is_down):
    sim = Simulation("abcdef", maxParallel=1, maxFailed=budget).settle()
    while running := [job for job in sim.jobs.values() if job.running]:
        sim.remove_node(running[0].node)
        (sim.restart() if controller_is_down else sim).settle()
    assert sim.phase_and_reason == ("Failed", "FailureBudgetExceeded")
    assert sim.counts == {"lost": budget + 1, "pending": 5 - budget}


def test_losses_with_a_success_between_them_fail_no_run():
    sim = Simulation("abcd", maxParallel=1, maxFailed=1).settle()
    for lost, fine in ("ab", "cd"):
        sim.remove_node(lost)
        sim.settle().finish(fine)
    assert (sim.phase_and_reason, sim.counts) == (
        ("Complete", "NodesLost"),
        {"succeeded": 2, "lost": 2},
    )


def test_node_that_is_deleted_before_its_script_could_start_is_no_loss():
    sim = Simulation(["a", "b"], maxParallel=1, maxFailed=0)
    sim.cannot_pull.add("a")
    sim.settle().remove_node("a")
    assert sim.complete().phase_and_reason == ("Complete", "AllNodesSucceeded")


def test_script_that_relabels_its_node_finishes_and_matching_again_reruns_nothing():
    sim = Simulation(["a"], nodeSelector=IN_POOL).settle()
    sim.change_node("a", labels={"out": "yes"})
    assert sim.advance(1000).counts == {"active": 1}
    assert (sim.finish("a").counts, sim.jobs) == ({"succeeded": 1}, {})
    sim.change_node("a", labels={})
    assert sim.advance(60).started == ["a"]


def test_job_that_has_not_started_goes_when_its_node_stops_matching():
    sim = Simulation(["a"], nodeSelector=IN_POOL)
    sim.cannot_pull.add("a")
    sim.settle().change_node("a", labels={"out": "yes"})
    assert (sim.advance(5).phase_and_reason, sim.jobs) == (("Complete", "NoMatchingNodes"), {})


def test_no_schedule_taint_stops_no_job_and_erases_no_result():
    sim = Simulation(maxParallel=1).settle().finish("a")
    for name in "abc":
        sim.change_node(name, taints=(Taint("drain", "now", "NoSchedule"),))
    assert sim.advance(60).complete().counts == {"succeeded": 2, "skipped": 1}
    assert (sim.phase_and_reason, len(sim.jobs)) == (("Complete", "NodesSkipped"), 2)
    assert "c has the untolerated taint drain=now:NoSchedule" in sim.status.conditions[0].message
    sim.change_node("c", taints=())
    assert sim.complete().started == ["a", "b", "c"]


def test_only_a_rerun_that_names_no_nodes_forgets_the_failure_of_a_deleted_node():
    sim = Simulation(maxParallel=1).settle().finish("a", exit_code=1)
    sim.remove_node("a")
    sim.settle().edit(rerun={"id": "1", "nodes": ["c"]})
    assert sim.complete().phase_and_reason == ("Failed", "NodesFailed")
    assert sim.edit(rerun={"id": "2", "failedOnly": True}).complete().status.phase == "Complete"


def test_template_that_only_a_named_node_has_run_reaches_all_when_the_schedule_is_removed():
    sim = Simulation(["a", "b"], schedule="@hourly").advance(3601, scripts_end=True)
    sim.created.clear()
    sim.edit(jobTemplate=template("v2"), rerun={"id": "1", "nodes": ["a"]}).complete()
    assert sim.started == ["a"]
    assert sorted(sim.edit(schedule="").complete().restart().complete().started) == ["a", "a", "b"]
