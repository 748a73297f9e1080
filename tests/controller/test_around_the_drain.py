"""`Prepare`, `RebootCheck`, `Cleanup`, recovery, alerts and skips, in the simulation."""

import pytest

from api.claim import EXCLUDE_LABEL
from api.skip import Skips
from api.steps import Step
from controller.maintenance.effects.alerts import Answer
from tests.support.simulated_maintenance import ALL_STEPS, COMMAND, MaintenanceSimulation
from tests.support.simulation import template

JOBS = ["Check", "Prepare", "Run", "RebootCheck", "Reboot", "Verify", "Cleanup"]


def patching(nodes="a", settings=ALL_STEPS, **spec):
    return MaintenanceSimulation(nodes, maintenance=settings, **spec)


def began(sim, node="a"):
    return " ".join(sim.audit.around[sim.nodes[node].id])


def warnings(sim):
    return [event.reason for _, event in sim.world.node_events if event.warning]


def is_as_found(sim):
    excluded = [node.name for node in sim.nodes.values() if EXCLUDE_LABEL in node.labels]
    return (sim.claims, sim.cordoned, excluded, sim.world.detached) == ({}, [], [], set())


def test_nodes_take_all_steps_in_order_and_are_left_as_they_were_found():
    sim = patching("ab").together(5)
    assert sim.steps_taken == [f"{node} {step}" for node in "ab" for step in JOBS]
    assert (sim.status.phase, is_as_found(sim), warnings(sim)) == ("Complete", True, [])
    assert sim.report(1)["a"].moved == ("Deployment default/web",)


def test_load_balancers_are_told_for_as_long_as_a_drained_node_is_cordoned():
    sim = patching().run_until("Prepare").settle()
    assert (sim.cordoned, EXCLUDE_LABEL in sim.nodes["a"].labels) == ([], False)
    assert EXCLUDE_LABEL in sim.run_until("Run").nodes["a"].labels
    assert EXCLUDE_LABEL not in sim.run_until("Cleanup").nodes["a"].labels
    undrained = patching(settings={}).run_until("Run")
    assert EXCLUDE_LABEL not in undrained.nodes["a"].labels


def test_each_steps_job_has_a_time_limit_but_that_of_run():
    sim = patching(settings=ALL_STEPS | {"prepare": COMMAND | {"timeoutSeconds": 5}}).together(5)
    limits = [sim.bodies[job.name]["spec"].get("activeDeadlineSeconds") for job in sim.created]
    assert limits == [1800, 5, None, 1800, 900, 1800, 1800]


def test_node_that_needs_nothing_is_neither_prepared_nor_cleaned_up():
    sim = patching()
    sim.world.up_to_date = {"a"}
    assert sim.together(5).steps_taken == ["a Check", "a Verify"]


def test_node_that_needs_no_reboot_goes_on_to_verify():
    sim = patching()
    sim.world.exits[Step.REBOOT_CHECK] = {"a"}
    assert sim.together(5).steps_taken == [f"a {step}" for step in JOBS if step != "Reboot"]
    assert (sim.status.phase, sim.world.boots["a"]) == ("Complete", 0)


def trouble(sim, what):
    if what in ("Prepare", "Cleanup"):
        sim.world.exits[Step(what)] = {"a"}
    elif what == "cannot pull":
        sim.run_until("Drain").cannot_pull.add("a")
        sim.run_until("Run").settle().advance(599)
        sim.cannot_pull.clear()
        sim.edit(abort=True)
    elif what:
        getattr(sim.world, what).add("a")
    return sim


@pytest.mark.parametrize(
    ("what", "reason"),
    [
        ("Prepare", "PrepareFailed"),
        ("protected", "DrainBlocked"),
        ("cannot pull", "Aborted"),
        ("Cleanup", "CleanupFailed"),
    ],
)
def test_node_that_fails_and_is_put_back_is_cleaned_up_once_and_stops_the_run(what, reason):
    sim = trouble(patching("ab"), what).together(700)
    assert (sim.failures, began(sim), began(sim, "b")) == ({"a": reason}, "Prepare Cleanup", "")
    assert is_as_found(sim)
    assert warnings(sim) == (["CleanupFailed"] if what == "Cleanup" else [])


@pytest.mark.parametrize("fault", ["crash", "lost", "refused"])
@pytest.mark.parametrize("what", ["", "Prepare", "protected"])
def test_a_fault_at_any_request_leaves_nothing_behind_and_repeats_nothing(fault, what):
    settings = ALL_STEPS | {"drain": {"timeoutSeconds": 1 if what == "protected" else 600}}
    clean = trouble(patching(settings=settings), what).together(10)
    for position in range(len(clean.requests)):
        sim = trouble(patching(settings=settings), what)
        sim.faults = [None] * position + [fault]
        assert sim.together(60).failures == clean.failures, position
        assert (began(sim), is_as_found(sim)) == ("Prepare Cleanup", True), position
        assert sim.steps_taken.count("a Run") == clean.steps_taken.count("a Run"), position


@pytest.mark.parametrize("how", ["abort", "delete", "release"])
@pytest.mark.parametrize("step", ["Prepare", "Drain", "RebootCheck", "Settle", "Cleanup"])
def test_no_prepare_lacks_its_cleanup_without_an_event(step, how):
    sim = patching(settings=ALL_STEPS | {"settleSeconds": 30})
    sim.world.protected = {"a"} if step == "Drain" else set()
    sim.run_until(step).settle()
    {"abort": lambda: sim.edit(abort=True), "delete": sim.delete}.get(
        how, lambda: sim.release("a")
    )()
    sim.together(100)
    if step == "RebootCheck" and how != "release":  # It may be broken, and so stays out.
        assert (sim.cordoned, began(sim), sim.claims["a"].cleanup) == (["a"], "Prepare", 1)
        sim.release("a")
    assert is_as_found(sim)
    if how == "abort" and step != "RebootCheck":
        assert (began(sim), warnings(sim)) == ("Prepare Cleanup", [])
    else:
        assert "CleanupSkipped" in warnings(sim)


def test_node_that_is_left_out_of_service_is_cleaned_up_once_a_rerun_brings_it_back():
    sim = trouble(patching(), "broken").together(5)
    assert (sim.failures, began(sim)) == ({"a": "VerifyFailed"}, "Prepare")
    sim.world.broken.clear()
    assert sim.rerun(failed_only=True).together(5).status.phase == "Complete"
    assert (began(sim), is_as_found(sim)) == ("Prepare Cleanup", True)


def test_node_whose_window_closes_during_prepare_is_cleaned_up_and_waits():
    sim = patching(windows=[{"start": "00:00", "end": "00:10"}]).run_until("Prepare").advance(700)
    assert sim.together(60).waiting == "Window"
    assert (began(sim), is_as_found(sim), sim.counts) == ("Prepare Cleanup", True, {"pending": 1})
    assert sim.together(24 * 3600).status.phase == "Complete"
    assert began(sim) == "Prepare Cleanup Prepare Cleanup"


def test_next_node_waits_until_the_workloads_have_recovered():
    sim = trouble(patching("ab"), "crashing").together(500)
    [active] = sim.status.active_nodes
    assert (active.name, active.step) == ("a", "Settle")
    assert active.message == "Deployment default/web has 0 of 1 ready Pods"
    sim.world.crashing.clear()
    assert sim.restart().together(10).status.phase == "Complete"


def test_workloads_that_do_not_recover_stop_the_run_and_a_rerun_asks_for_them_again():
    sim = trouble(patching("ab"), "crashing").together(620)
    [failed] = sim.status.failed_nodes
    assert (failed.name, failed.reason) == ("a", "WorkloadsNotRecovered")
    assert "Deployment default/web has 0 of 1" in failed.message
    assert (sim.cordoned, sim.claims["a"].step, began(sim)) == ([], "Settle", "Prepare Cleanup")
    assert sim.rerun(failed_only=True).together(620).failures == {"a": "WorkloadsNotRecovered"}
    assert began(sim, "b") == ""
    sim.world.crashing.clear()
    assert sim.rerun(failed_only=True).together(10).status.phase == "Complete"
    assert (began(sim), sim.steps_taken.count("a Run")) == ("Prepare Cleanup", 1)


PAUSED = ALL_STEPS | {"pauseWhile": {"query": "ALERTS"}}


@pytest.mark.parametrize("answer", [Answer("DiskFull"), Answer("it is down", None), None])
def test_no_node_begins_unless_the_query_is_known_to_return_nothing(answer):
    sim = patching(settings=PAUSED)
    sim.world.alerts = answer
    assert (sim.together(3000).waiting, sim.steps_taken) == ("Alerts", [])
    sim.world.alerts = Answer()
    assert sim.together(10).status.phase == "Complete"


def test_alert_that_fires_during_prepare_keeps_the_node_in_service():
    sim = patching(settings=PAUSED).run_until("Prepare").settle()
    sim.world.alerts = Answer("DiskFull")
    assert (sim.together(60).waiting, began(sim)) == ("Alerts", "Prepare Cleanup")
    assert "Cordoned" not in [event.reason for _, event in sim.world.node_events]


def test_bad_query_makes_the_object_invalid():
    sim = patching(settings=PAUSED)
    sim.world.alerts = Answer("wrong", "parse error")
    assert (sim.together(5).phase_and_reason, sim.steps_taken) == (("Failed", "InvalidSpec"), [])
    assert sim.status.conditions[0].message == "spec.maintenance.pauseWhile.query: parse error"


def test_skipped_node_holds_no_stage_and_is_in_the_next_run():
    sim = patching("abc", stages=[{"name": "first", "nodeSelector": {}, "nodes": 2}])
    sim.world.busy = {"b"}
    sim.run_until("Run").annotate(Skips(sim.owner_uid, 1, frozenset("ab")).annotation)
    assert sim.together(10).counts == {"succeeded": 2, "skipped": 1}
    assert (sim.status.phase, began(sim, "b")) == ("Complete", "")
    assert sim.rerun().together(10).counts == {"succeeded": 3}


def notices(sim):
    return [event.reason for event in sim.emitted if event.notifies]


def test_run_with_maintenance_notifies_of_its_start_its_wait_for_approval_and_its_end():
    sim = patching(stages=[{"name": "all", "approval": True}]).together(100).restart().together(5)
    assert notices(sim) == ["RunStarted", "WaitingForApproval"]
    assert notices(sim.edit(stages=[]).together(5))[2:] == ["Completed"]


def test_plain_run_notifies_only_of_a_failure():
    assert notices(patching(settings=None).together(5)) == []
    sim = patching(settings=None)
    sim.failing = {"a"}
    assert notices(sim.together(5)) == ["NodesFailed"]


@pytest.mark.parametrize("step", ["Prepare", "Drain", "Cleanup"])
def test_object_that_replaces_another_cleans_up_after_it_and_then_after_itself(step):
    sim = trouble(patching(), "protected" if step == "Drain" else "").run_until(step).settle()
    sim.world.protected.clear()
    for job in list(sim.jobs.values()):
        sim.delete_job(job)
    assert sim.lose_status(replaced=True).restart().together(60).rerun().together(60).counts == {
        "succeeded": 1
    }
    assert began(sim).endswith("Cleanup Prepare Cleanup")
    assert is_as_found(sim)


def unrecovered_and_run_again():
    sim = trouble(patching(settings=PAUSED), "crashing").together(620)
    return sim.rerun().run_until("Prepare")


def test_node_that_is_taken_up_and_goes_back_to_waiting_still_runs_its_script():
    sim = unrecovered_and_run_again()
    sim.world.crashing.clear()
    sim.now += 60
    assert sim.restart().together(60).status.phase == "Complete"
    assert sim.steps_taken.count("a Run") == 2


@pytest.mark.parametrize("what", ["Prepare", "protected", "alert"])
def test_run_that_puts_an_unrecovered_node_back_unpatched_leaves_its_claim(what):
    sim = unrecovered_and_run_again().settle()
    if what == "alert":
        sim.world.alerts = Answer("DiskFull")
    trouble(sim, "" if what == "alert" else what).together(700)
    claim = sim.claims["a"]
    assert (claim.reason, bool(claim.survey), sim.cordoned) == ("WorkloadsNotRecovered", True, [])
    assert began(sim) == "Prepare Cleanup Prepare Cleanup"
    sim.world.alerts, sim.world.crashing, sim.world.protected = Answer(), set(), set()
    sim.world.exits[Step.PREPARE] = set()
    assert sim.together(10).rerun(failed_only=True).together(10).status.phase == "Complete"
    assert (sim.steps_taken.count("a Run"), is_as_found(sim)) == (2, True)


def test_node_is_put_back_at_once_even_if_its_cleanups_job_cannot_be_made():
    sim = trouble(patching(), "protected").run_until("Drain").settle()
    sim.quota_is_full = True
    sim.edit(abort=True).together(5)
    assert (sim.cordoned, sim.world.detached, list(sim.claims)) == ([], set(), ["a"])
    assert (is_as_found(sim.together(700)), warnings(sim)) == (True, ["CleanupFailed"])


def test_no_crash_turns_the_cleanup_of_a_waiting_node_into_a_failure():
    def prepared():
        sim = patching(settings=PAUSED, jobTemplate=template(job={"ttlSecondsAfterFinished": 0}))
        sim.run_until("Prepare").settle().world.alerts = Answer("DiskFull")
        return sim

    for position in range(len(prepared().together(20).requests) - len(prepared().requests)):
        sim = prepared()
        sim.faults = [None] * position + ["crash"]
        assert (sim.together(60).counts, warnings(sim)) == ({"pending": 1}, []), position


def test_deletion_tells_of_the_cleanup_that_a_failed_node_awaited():
    sim = trouble(patching(), "broken").together(5)
    assert "CleanupSkipped" in warnings(sim.delete().together(5))


def test_rerun_does_not_patch_a_node_again_that_was_released_in_cleanup():
    sim = patching().run_until("Cleanup").settle().release("a").together(5)
    assert sim.rerun(failed_only=True).together(5).status.phase == "Complete"
    assert sim.steps_taken.count("a Run") == 1
