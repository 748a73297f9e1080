"""Jobs that someone else deletes, and a status that is lost while its Jobs remain."""

import pytest

from controller.decide import MOST_ADOPTIONS
from tests.support.simulation import Simulation, template

SIX = list("abcdef")


@pytest.mark.parametrize("events_come_late", [False, True])
@pytest.mark.parametrize("cleaner", ["job", "pod"])
def test_cleaner_that_deletes_each_job_at_its_end_loses_no_result(cleaner, events_come_late):
    sim = Simulation(SIX, maxParallel=2)
    sim.cleaner, sim.failing = cleaner, {"b"}
    for _ in SIX if events_come_late else ():
        sim.settle().stalled = {"controller"}
        sim.complete().stalled.clear()
    assert (sim.complete().started, sim.failures) == (SIX, {"b": "Error"})
    assert sim.phase_and_reason == ("Failed", "NodesFailed")
    assert not sim.events("JobVanished")


def test_result_of_a_deleted_job_is_stored_without_waiting_for_the_next_second():
    sim = Simulation(["a", "b", "c"]).settle()
    sim.cleaner = "job"
    for node in "ab":
        sim.end_pod(sim.pod_on(node), 0)
        while steps := sim.steps(scripts_end=False):
            steps[0]()
            sim.react()
    assert sim.restart().complete().started == ["a", "b", "c"]


def test_job_that_vanishes_runs_again_once_with_a_warning_and_then_fails_its_node():
    sim = Simulation(["a"], maxRetries=5).settle()
    for _ in range(2):
        sim.delete_job(sim.job_on("a"), background=True)
        sim.settle().restart().settle()
    assert (sim.started, sim.failures) == (["a", "a"], {"a": "JobVanished"})
    assert len(sim.events("JobVanished")) == 1


def test_job_that_vanishes_uses_no_retry():
    sim = Simulation(["a"], maxRetries=1).settle()
    sim.delete_job(sim.job_on("a"))
    sim.failing.add("a")
    assert sim.settle().advance(600, scripts_end=True).started == ["a"] * 3


def test_pod_that_outlives_its_job_gives_the_result():
    sim = Simulation(["a"]).settle()
    pod = sim.pod_on("a")
    sim.delete_job(sim.job_on("a"), background=True)
    sim.steps = lambda scripts_end: []  # As with --cascade=orphan.
    sim.advance(100).end_pod(pod, 0)
    assert (sim.settle().status.phase, sim.started) == ("Complete", ["a"])


def test_script_that_exits_with_zero_because_its_job_is_deleted_has_not_succeeded():
    sim = Simulation(["a"]).settle()
    sim.lingering.add("a")
    sim.delete_job(sim.job_on("a"))
    assert sim.settle().finish("a").status.succeeded == 0


def test_start_of_an_earlier_process_that_left_no_job_is_repeated_with_a_warning():
    sim = Simulation(["a"])
    sim.faults = [None, "crash"]
    assert [job.attempt for job in sim.settle().created] == [1]
    assert len(sim.events("JobVanished")) == 1


@pytest.mark.parametrize("first_job_exists", [False, True])
@pytest.mark.parametrize(
    ("edit", "again"),
    [
        ({"runId": "2"}, SIX),
        ({"rerun": {"id": "2"}}, SIX),
        ({"jobTemplate": template("v2")}, SIX),
        ({"rerun": {"id": "2", "nodes": ["b", "e"]}}, ["b", "e"]),
        ({"maxRetries": 0}, []),
    ],
)
def test_for_a_fresh_manifest_an_orphan_counts_only_for_what_started_it(
    edit, again, first_job_exists
):
    sim = Simulation(SIX, maxParallel=1).complete().edit(**edit)
    sim.created.clear()
    if first_job_exists:
        sim.settle()
    sim.lose_status(replaced=True).complete()
    assert (sim.started, sim.counts) == (again, {"succeeded": 6})


def test_without_a_status_a_tick_is_not_run_twice():
    sim = Simulation(["a"], schedule="@hourly").advance(3660, scripts_end=True)
    assert sim.lose_status().advance(3000, scripts_end=True).started == ["a"]
    assert sim.advance(600, scripts_end=True).started == ["a", "a"]


def test_without_a_status_jobs_of_version_1_count_only_for_the_newest_run_id():
    sim = Simulation(["a", "b"], runId="2")
    made = {"revision": sim.owner.spec.revision, "finished": sim.now, "succeeded": True}
    sim.add_job("first", "b", run=1, **made)
    sim.exit_codes[sim.add_job("second", "a", run=2, **made).uid] = 0
    assert sim.complete().started == ["b"]


def test_adoption_is_bounded_in_each_pass_and_an_edit_cuts_into_it():
    nodes = [f"n{index}" for index in range(MOST_ADOPTIONS + 20)]
    sim = Simulation(nodes).complete().lose_status(replaced=True)

    def adopted():
        return sum(bool(job.owner_uid) for job in sim.jobs.values())

    while not adopted():
        sim.react()
    assert adopted() == MOST_ADOPTIONS

    put = sim.jobs.put
    sim.jobs.put = lambda job, **changes: (
        put(job, **changes),
        sim.edit(suspend=True).deliver("owners"),
    )
    sim.react()
    assert adopted() == MOST_ADOPTIONS + 1
    assert (sim.settle().started, adopted()) == (sorted(nodes), len(nodes))


@pytest.mark.parametrize("outage", [0, 4000], ids=["with its Events", "after they have expired"])
def test_job_that_came_and_went_before_it_was_recorded_is_not_made_again(outage):
    sim = Simulation(["a"], maxRetries=3)
    sim.cleaner = "job"
    while not sim.created:
        sim.react()
    sim.stalled = {"controller"}
    sim.complete().advance(outage).restart().stalled.clear()
    assert (sim.advance(600, True).started, sim.failures) == (["a"], {"a": "ResultUnknown"})


def test_restarts_while_a_quota_refuses_the_job_do_not_count_as_its_vanishing():
    sim = Simulation(["a"])
    sim.quota_is_full = True
    for _ in range(3):
        sim.advance(1).restart()
    sim.quota_is_full = False
    assert (sim.complete().counts, sim.events("JobVanished")) == ({"succeeded": 1}, [])


def test_job_that_lost_its_label_for_a_while_keeps_its_slot_and_can_be_aborted():
    sim = Simulation(["a", "b"], maxParallel=1).settle()
    sim.cluster.on_delete(sim.job_on("a"))
    sim.react()
    sim.cluster.on_add(sim.job_on("a"))
    assert sim.advance(1000).counts == {"active": 1, "pending": 1}
    assert sim.edit(abort=True).settle().jobs == {}


def test_pod_that_outlives_its_job_by_hours_gives_the_result():
    sim = Simulation(["a", "b"], stuckTimeoutSeconds=0).settle()
    pods = sim.pod_on("a"), sim.pod_on("b")
    sim.delete_job(sim.job_on("a"), background=True)
    sim.steps = lambda scripts_end: []  # As with --cascade=orphan.
    sim.advance(10_000).pods.remove(pods[1])  # Any deletion sweeps the cache.
    sim.settle().end_pod(pods[0], 0)
    assert (sim.settle().status.succeeded, sim.started) == (1, ["a", "b"])


def test_job_that_is_adopted_and_orphaned_again_within_a_relist_still_counts():
    sim = Simulation(["a"]).complete()
    sim.lose_status(replaced=True).deliver("jobs")
    sim.stalled = {"jobs"}
    sim.settle().lose_status(replaced=True).relist("jobs")
    sim.stalled.clear()
    assert sim.complete().started == ["a"]


def test_run_after_a_lost_status_does_not_take_the_number_of_a_job_that_has_vanished():
    sim = Simulation(["a", "b"], maxParallel=1).settle()
    sim.edit(schedule="@yearly").lose_status().settle().stalled = {"controller"}
    sim.delete_job(sim.job_on("a"))
    sim.settle().restart().stalled.clear()
    assert sim.edit(rerun={"id": "1", "nodes": ["b"]}).complete().started == ["a", "b"]


def test_restart_while_suspended_does_not_fail_a_node_whose_second_start_was_refused():
    sim = Simulation(["a"]).settle()
    sim.quota_is_full = True
    sim.delete_job(sim.job_on("a"))
    sim.settle().edit(suspend=True).settle().restart().settle()
    sim.quota_is_full = False
    assert sim.edit(suspend=False).complete().counts == {"succeeded": 1}


def test_suspension_does_not_hide_that_an_inherited_start_is_repeated():
    sim = Simulation(["a"])
    sim.faults = [None, "crash"]
    while sim.faults:
        sim.react()
    sim.edit(suspend=True).deliver("owners")
    sim.settle().restart().settle().edit(suspend=False)
    assert (sim.complete().started, len(sim.events("JobVanished"))) == (["a"], 1)
