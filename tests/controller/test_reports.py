"""What the reports say, and when they are written."""

import pytest

from api.labels import report_name
from api.report import NODES_PER_PIECE
from controller.cache.facts import Taint
from kubeclient import Forbidden, ServerError, UnknownKind
from tests.support import simulated_writers
from tests.support.simulated_maintenance import EVERY_STEP, MaintenanceSimulation
from tests.support.simulation import Simulation, template

CLEANED_UP = template(job={"ttlSecondsAfterFinished": 0})
OUTAGE = ServerError("etcd is away", code=500)


def outcomes(sim, run):
    return {name: node.outcome for name, node in sim.report(run).items()}


def heading(sim, run):
    return sim.reports[sim.owner_uid][run, 0]


def runs(sim):
    return {run for run, _ in sim.reports[sim.owner_uid]}


def test_name_never_changes():
    assert report_name("task", "owner-uid", 3, 0) == "task-27dfbde6ec-3-0"


def test_report_is_whole_when_the_status_says_that_the_run_has_ended(monkeypatch):
    sim, seen = Simulation("ab"), []
    sim.add_node("tainted", taints=[Taint("gpu", "", "NoSchedule")])
    store = sim.store
    monkeypatch.setattr(
        sim, "store", lambda **parts: (store(**parts), seen.append((sim.status, sim.report(1))))
    )
    sim.advance(7).finish("a", exit_code=3).complete()
    report = next(report for status, report in seen if status.phase == "Failed")
    assert outcomes(sim, 1) == {"a": "Failed", "b": "Succeeded", "tainted": "Skipped"}
    assert report == sim.report(1)
    failed = report["a"]
    assert (failed.reason, failed.exit_code, failed.attempts) == ("Error", 3, 1)
    assert (failed.output, report["b"].exit_code) == ("last words on a", 0)
    assert (failed.completion_time - failed.start_time).total_seconds() == 7
    assert heading(sim, 1).outcome == "NodesFailed"


def test_results_of_a_run_under_way_are_collected_for_one_write():
    sim = Simulation().advance(5)
    writes = sim.report_writes
    sim.finish("a").finish("b").advance(2)
    assert (outcomes(sim, 1).keys(), sim.report_writes) == ({"a", "b"}, writes + 1)
    assert heading(sim, 1).outcome == ""


def test_output_that_comes_after_the_jobs_failure_is_added():
    sim = Simulation(["a"]).settle()
    sim.stalled = {"pods"}
    sim.finish("a", exit_code=3).advance(10)
    assert sim.report(1)["a"].reason == "BackoffLimitExceeded"
    sim.stalled = set()
    assert sim.advance(2).report(1)["a"].output == "last words on a"


@pytest.mark.parametrize("cause", ["TTL", "label", "node", "next run"])
def test_result_is_reported_before_its_job_is_deleted(monkeypatch, cause):
    selector = {"matchExpressions": [{"key": "out", "operator": "DoesNotExist"}]}
    sim = Simulation(
        jobTemplate=CLEANED_UP if cause == "TTL" else template(), nodeSelector=selector
    )
    delete, reported = simulated_writers.JobControl.delete, []
    monkeypatch.setattr(
        simulated_writers.JobControl,
        "delete",
        lambda self, job: (reported.append(sim.report(1)[job.node].output), delete(self, job)),
    )
    sim.settle().end_pod(sim.pod_on("a"), 1)
    sim.stalled = {"controller"}
    sim.settle().stalled = set()
    if cause == "label":
        sim.change_node("a", labels={"out": "yes"})
    elif cause == "node":
        sim.remove_node("a")
    elif cause == "next run":
        sim.edit(runId="next")
    sim.settle()
    assert reported == ["last words on a"]


def test_restart_after_the_jobs_are_gone_takes_nothing_from_the_report():
    sim = Simulation(jobTemplate=CLEANED_UP).settle().finish("a", exit_code=1).complete()
    before, writes = sim.report(1), sim.report_writes
    assert not sim.jobs
    sim.restart().advance(60)
    assert (sim.report(1), sim.report_writes) == (before, writes)


def test_rerun_reports_only_its_own_nodes_and_the_first_report_stays():
    sim = Simulation().settle().finish("a", exit_code=1).complete()
    sim.edit(rerun={"id": "1", "failedOnly": True}).complete().restart().advance(10)
    assert (outcomes(sim, 1)["a"], outcomes(sim, 2)) == ("Failed", {"a": "Succeeded"})


def test_run_that_the_next_one_replaces_says_how_far_it_got():
    sim = Simulation(maxParallel=1).settle().finish("a").edit(runId="next").settle()
    assert outcomes(sim, 1) == {"a": "Succeeded", "b": "Active", "c": "Pending"}
    assert heading(sim, 1).outcome == "Superseded"


def test_deleted_node_is_reported_as_lost():
    sim = Simulation().settle()
    sim.remove_node("a")
    assert outcomes(sim.advance(10).complete(), 1)["a"] == "Lost"


def test_late_node_joins_the_report_which_keeps_its_start():
    sim = Simulation().complete().advance(100)
    began = heading(sim, 1).start_time
    sim.restart().add_node("late")
    assert outcomes(sim.complete(), 1)["late"] == "Succeeded"
    assert heading(sim, 1).start_time == began < heading(sim, 1).completion_time


def test_history_limit_keeps_the_latest_runs_and_an_invalid_spec_deletes_none():
    sim = Simulation()
    for number in range(5):
        sim.edit(runId=str(number)).complete().advance(2)
    assert runs(sim) == {3, 4, 5}
    assert runs(sim.edit(historyLimit=-1).advance(5)) == {3, 4, 5}
    assert runs(sim.edit(historyLimit=1).advance(5)) == {5}
    assert runs(sim.edit(historyLimit=0, runId="last").complete().advance(5)) == set()


@pytest.mark.parametrize("error", [UnknownKind("no CRD"), Forbidden("no right", code=403)])
def test_cluster_without_reports_runs_and_cleans_up_as_ever(error):
    sim = Simulation(jobTemplate=CLEANED_UP, maxParallel=1)
    sim.report_error = error
    assert (sim.complete().phase_and_reason[0], sim.jobs) == ("Complete", {})
    assert sim.events("FailedReport") == [f"The run goes on without its report: {error}"]


def test_outage_keeps_finished_jobs_until_it_is_over_and_holds_up_no_start():
    sim = Simulation(jobTemplate=CLEANED_UP, maxParallel=1)
    sim.report_error = OUTAGE
    assert (sim.complete().phase_and_reason[0], len(sim.jobs)) == ("Complete", 3)
    sim.edit(runId="next").complete()
    assert (sim.phase_and_reason[0], len(sim.started), len(sim.jobs)) == ("Complete", 6, 3)
    sim.report_error = None
    sim.advance(300)
    assert (len(sim.report(1)), len(sim.report(2)), sim.jobs) == (3, 3, {})


def test_outage_that_begins_between_runs_is_announced():
    sim = Simulation().complete()
    sim.report_error = OUTAGE
    assert len(sim.edit(runId="next").complete().advance(600).events("FailedReport")) == 1


def test_large_report_does_not_hold_up_an_abort_and_gets_its_outcome_last():
    names = [f"node-{number}" for number in range(12 * NODES_PER_PIECE)]
    sim = Simulation(names, maxParallel=1).advance(5).edit(abort=True)
    sim.react()
    assert (sim.job_on("node-0").deleted, heading(sim, 1).outcome) == (sim.stamp, "")
    sim.settle()
    assert (sim.report(1).keys(), heading(sim, 1).outcome) == (set(names), "Aborted")


def test_maintenance_reports_the_step_that_failed():
    sim = MaintenanceSimulation("ab", maintenance=EVERY_STEP).run_until("Settle").together(0)
    sim.run_until("Verify", "b").settle().finish("b", exit_code=2).together(5)
    done, failed = sim.report(1)["a"], sim.report(1)["b"]
    assert (done.outcome, done.step, done.exit_code) == ("Succeeded", "", 0)
    assert (failed.reason, failed.step, failed.exit_code) == ("VerifyFailed", "Verify", 2)
    assert failed.output == "last words on b"
