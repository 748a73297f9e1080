"""Copies of an object, restored statuses, and requests for a rerun. None runs a node unasked."""

import pytest

from controller.cache.facts import Taint
from tests.support.simulated_maintenance import COMMAND, EVERY_STEP, MaintenanceSimulation
from tests.support.simulation import Simulation, template

WAITS = "Pending", "StatusLost"


def patching(nodes="abc", settings=EVERY_STEP, **spec):
    return MaintenanceSimulation(nodes, maintenance=settings, **spec)


def copy_of(sim, **options):
    return sim.restore(sim.back_up(), **{"with_status": False, "with_jobs": False, **options})


@pytest.mark.parametrize("delay", [0, 600])
def test_finished_object_runs_nothing_however_late_its_status_is_restored(delay):
    sim = Simulation().complete()
    backup = sim.back_up()
    copy_of(sim).advance(delay, True).store(status=backup["status"])
    sim.audit.restored()
    assert (sim.advance(600, True).phase_and_reason[0], len(sim.created)) == ("Complete", 3)
    sim.add_node("d")
    assert sim.complete().started[3:] == ["d"]


@pytest.mark.parametrize(
    ("ask", "again", "phase"),
    [
        (lambda sim: sim.rerun(), "abc", "Complete"),
        (lambda sim: sim.edit(runId="2"), "abc", "Complete"),
        (lambda sim: sim.rerun(nodes=("b",)), "b", "Pending"),
        (lambda sim: sim.rerun(failed_only=True), "", "Pending"),
        (lambda sim: sim.edit(abort=True).settle().edit(abort=False), "", "Pending"),
    ],
)
def test_copy_without_a_status_waits_until_a_rerun_is_asked_for(ask, again, phase):
    sim = copy_of(Simulation(ttlSecondsAfterFinished=9000).complete()).advance(10**4, True)
    assert (sim.phase_and_reason, sim.status.waiting.reason, sim.owner_deleted) == (
        WAITS,
        WAITS[1],
        False,
    )
    assert len(sim.events("StatusLost")) == 1
    ask(sim.restart().settle()).complete()
    assert ("".join(sim.started), sim.status.phase) == ("abc" + again, phase)


def test_copy_waits_even_if_no_node_can_run_yet():
    sim = Simulation(["a"]).complete()
    sim.change_node("a", taints=(Taint("out", "", "NoSchedule"),))
    copy_of(sim).advance(60).change_node("a", taints=())
    assert (sim.complete().phase_and_reason, sim.started) == (WAITS, ["a"])


def test_copy_whose_jobs_prove_every_success_is_complete():
    sim = copy_of(Simulation().complete(), with_jobs=True).advance(10)
    assert (sim.phase_and_reason[0], len(sim.created)) == ("Complete", 3)


def test_copy_of_a_schedule_runs_at_its_next_tick_and_not_at_the_last():
    sim = copy_of(Simulation(["a"], schedule="@hourly").advance(3660, True))
    assert (sim.advance(3000, True).phase_and_reason, sim.started) == (WAITS, ["a"])
    assert (sim.advance(600, True).phase_and_reason[0], sim.started) == ("Complete", ["a", "a"])


def test_restored_schedule_does_not_repeat_a_tick_that_came_after_the_backup():
    sim = Simulation(["a"], schedule="@hourly").advance(3500)
    backup = sim.back_up()
    sim.advance(160, True).restore(backup, with_jobs=False)
    assert sim.advance(600, True).started == ["a"]


@pytest.mark.parametrize(
    ("since_backup", "expected"),
    [
        (lambda sim: sim, ("Complete", "AllNodesSucceeded")),
        (lambda sim: sim.complete(), WAITS),
        (lambda sim: sim.complete().advance(4000), WAITS),
    ],
    ids=["nothing", "the run went on", "its Events have expired"],
)
def test_restored_run_goes_on_only_if_the_original_did_not(since_backup, expected):
    sim = Simulation(maxParallel=1).settle()
    backup = sim.back_up()
    for job in [job for job in since_backup(sim).jobs.values() if job.node != "a"]:
        sim.delete_job(job, background=True)
    sim.restore(backup)
    assert (sim.advance(60, True).phase_and_reason, sim.started) == (expected, ["a", "b", "c"])


def test_backup_that_is_restored_twice_does_not_repeat_what_the_first_copy_ran():
    sim = Simulation(maxParallel=1).settle()
    backup = sim.back_up()
    sim.restore(backup).advance(60, True).restore(backup, with_jobs=False)
    assert (sim.advance(60, True).phase_and_reason, sim.started) == (WAITS, ["a", "b", "c"])


def test_node_that_came_and_ran_after_the_backup_does_not_run_again():
    sim = Simulation(["a"]).complete()
    backup = sim.back_up()
    sim.add_node("b")
    sim.complete().restore(backup, with_jobs=False)
    assert (sim.advance(60, True).phase_and_reason, sim.started) == (WAITS, ["a", "b"])


def test_fresh_manifest_waits_if_a_ttl_may_have_removed_some_of_its_orphans():
    with_ttl = template(job={"ttlSecondsAfterFinished": 10})
    sim = Simulation(["a", "b"], jobTemplate=with_ttl).settle().finish("a").advance(20)
    assert sim.lose_status(replaced=True).complete().phase_and_reason == WAITS
    assert sim.started == ["a", "b"]


def test_request_for_a_rerun_acts_once_and_leaves_the_specs_own_alone():
    sim = Simulation(rerun={"id": "1"}).complete().rerun(nodes=("b",))
    old = sim.owner.annotations
    sim.complete().rerun(nodes=("c",)).complete().annotate(old).restart().complete()
    assert "".join(sim.started) == "abc" + "b" + "c"
    assert "".join(sim.edit(rerun={"id": "2"}).complete().started[5:]) == "abc"


@pytest.mark.parametrize("how", ["copy", "orphans", "stale status"])
@pytest.mark.parametrize("step", ["Drain", "Run", "Reboot", "Verify", "Settle"])
def test_claimed_node_finishes_its_steps_and_no_other_begins(step, how):
    sim = patching(settings=EVERY_STEP | {"settleSeconds": 20}).run_until("Check")
    backup = sim.back_up()
    sim.run_until(step, "b").world.protected = {"b"}
    sim.settle()
    if how == "orphans":
        sim.lose_status(replaced=True)
    else:
        sim.restore(backup, with_status=how == "stale status")
    sim.world.protected = set()
    assert (sim.together(100).phase_and_reason, sim.world.boots) == (WAITS, {"a": 1, "b": 1})
    assert (sim.steps_taken.count("b Run"), sim.claims, sim.cordoned) == (1, {}, [])


def test_copy_does_not_repeat_a_run_whose_job_is_gone():
    sim = copy_of(patching().run_until("Run").settle()).together(60)
    assert (sim.failures, sim.cordoned) == ({"a": "ResultUnknown"}, ["a"])
    assert sim.rerun(failed_only=True).together(60).world.boots == {"a": 1}
    assert sim.phase_and_reason == WAITS


def replace_by_a_fresh_manifest(sim):
    for job in list(sim.delete().settle().jobs.values()):
        sim.delete_job(job, background=True)
    sim.lose_status(replaced=True).exists = True
    return sim


@pytest.mark.parametrize("image", ["v1", "v2"])
def test_object_that_is_replaced_during_a_reboot_waits_for_the_node(image):
    sim = patching("ab")
    sim.world.bricked = {"a"}
    sim.run_until("Reboot").together(5)
    replace_by_a_fresh_manifest(sim).edit(jobTemplate=template(image)).together(60)
    assert (sim.phase_and_reason[0], sim.cordoned) == ("Running", ["a"])
    sim.world.bricked = set()
    assert (sim.together(60).phase_and_reason[0], sim.claims) == ("Complete", {})
    assert sim.world.boots == {"a": 1 if image == "v1" else 2, "b": 1}


def test_new_object_runs_the_script_again_on_a_node_that_failed_verify():
    sim = patching("a", {"verify": COMMAND})
    sim.world.broken = {"a"}
    sim.together(5).world.broken = set()
    assert replace_by_a_fresh_manifest(sim).together(5).steps_taken == ["a Run", "a Verify"] * 2


@pytest.mark.parametrize("how", ["abort", "delete"])
def test_node_that_is_cut_short_in_settle_goes_on_from_there(how):
    sim = patching("ab", EVERY_STEP | {"settleSeconds": 60}).run_until("Settle").together(5)
    if how == "abort":
        sim.edit(abort=True).together(5).edit(abort=False).rerun(failed_only=True)
    else:
        replace_by_a_fresh_manifest(sim)
    assert sim.together(40).in_step == {"a": "Settle"}
    assert (sim.together(200).phase_and_reason[0], sim.world.boots) == (
        "Complete",
        {"a": 1, "b": 1},
    )


def test_rerun_of_a_copy_fails_if_a_node_that_was_left_out_holds_its_only_slot():
    sim = patching()
    sim.world.broken = {"a"}
    copy_of(sim.together(5)).together(10)
    assert "daemonsetjob release: a" in sim.status.waiting.message
    assert sim.rerun(nodes=("c",)).together(60).phase_and_reason == ("Failed", "NodesOutOfService")


def test_replaced_manifests_rerun_does_not_act_again_after_the_commands():
    sim = Simulation().complete().edit(rerun={"id": "1", "nodes": ["a"]}).complete()
    sim.rerun(nodes=("b",)).complete().lose_status(replaced=True)
    assert "".join(sim.advance(60, True).started) == "abc" + "a" + "b"


@pytest.mark.parametrize("edit", [{"runId": "2"}, {"jobTemplate": template("v2")}])
def test_restored_trigger_that_the_original_has_acted_on_does_not_act_again(edit):
    sim = patching("ab").run_until("Run").settle().edit(**edit).settle()
    backup = sim.back_up()
    sim.together(100).restore(backup, with_jobs=False)
    assert (sim.together(100).phase_and_reason, sim.world.boots) == (WAITS, {"a": 2, "b": 1})


def test_jobs_from_before_a_request_do_not_complete_its_run_once_the_status_is_lost():
    sim = Simulation().complete().edit(suspend=True).rerun().settle().lose_status()
    assert (sim.edit(suspend=False).advance(60, True).phase_and_reason, len(sim.created)) == (
        WAITS,
        3,
    )
