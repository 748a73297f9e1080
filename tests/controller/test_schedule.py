"""The clock starts at 2026-01-01T00:00Z, unless a test says otherwise."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.simulated_cluster import EPOCH
from tests.support.simulation import Simulation, template

HOUR = 3600


def hourly(nodes=("a",), **spec):
    return Simulation(nodes, schedule="@hourly", **spec)


def start_times(sim):
    return [f"{datetime.fromtimestamp(job.created, UTC):%d %H:%M}" for job in sim.created]


def test_creation_waits_and_each_tick_runs_every_node():
    sim = hourly(["a", "b"]).advance(HOUR - 1)
    assert (sim.status.phase, sim.status.conditions, sim.started) == ("Scheduled", None, [])
    sim.advance(HOUR + 1, scripts_end=True)
    assert (sim.status.phase, sim.status.run, sim.started) == ("Complete", 2, ["a", "b"] * 2)
    assert sim.status.last_schedule_time == EPOCH + timedelta(hours=2)
    assert sim.status.next_schedule_time == EPOCH + timedelta(hours=3)


def test_restart_does_not_repeat_a_tick():
    sim = hourly().advance(HOUR, scripts_end=True)
    sim.restart()
    assert sim.advance(60, scripts_end=True).started == ["a"]


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        # 02:30 does not exist on 29 March, and comes twice on 25 October.
        (datetime(2026, 3, 28, tzinfo=UTC), ["28 01:30", "29 01:00", "30 00:30"]),
        (datetime(2026, 10, 24, tzinfo=UTC), ["24 00:30", "25 00:30", "26 01:30"]),
    ],
)
def test_nightly_run_happens_once_a_night_across_daylight_saving(start, expected):
    sim = Simulation(["a"], start, schedule="30 2 * * *", timeZone="Europe/Paris")
    assert start_times(sim.advance(72 * HOUR, scripts_end=True)) == expected
    assert not sim.events("MissedSchedule")


def test_tick_waits_for_the_run_before_it():
    sim = hourly().advance(2 * HOUR + 300)
    assert (sim.status.run, sim.started) == (1, ["a"])
    assert start_times(sim.finish("a")) == ["01 01:00", "01 02:05"]
    assert sim.status.last_schedule_time == EPOCH + timedelta(hours=2)


def test_tick_that_cannot_start_in_time_is_dropped_with_one_event():
    sim = hourly(startingDeadlineSeconds=60).advance(2 * HOUR + 59)
    assert not sim.events("MissedSchedule")
    assert sim.advance(1).finish("a").advance(600).started == ["a"]
    assert sim.events("MissedSchedule") == [
        "Dropped the tick of 2026-01-01T02:00:00Z: it could not start within 60 s"
    ]


def test_starting_deadline_of_zero_still_lets_a_punctual_tick_start():
    assert hourly(startingDeadlineSeconds=0).advance(HOUR).started == ["a"]


@pytest.mark.parametrize(("late", "runs"), [(599, 1), (600, 0)])
def test_after_a_long_outage_only_the_latest_tick_may_run(late, runs):
    sim = hourly().settle()
    sim.stalled.add("controller")
    sim.advance(10_000 * HOUR + late).stalled.clear()
    assert len(sim.complete().created) == runs
    assert len(sim.events("MissedSchedule")) == 2 - runs
    assert sim.status.next_schedule_time == EPOCH + timedelta(hours=10_001)


@pytest.mark.parametrize("switch", ["suspend", "abort"])
def test_ticks_are_dropped_while_held(switch):
    sim = hourly(**{switch: True}).advance(2 * HOUR + 1800)
    assert len(sim.events("MissedSchedule")) == 2
    assert start_times(sim.edit(**{switch: False}).advance(1800)) == ["01 03:00"]


def test_new_template_and_late_node_wait_for_the_next_tick():
    sim = hourly().advance(HOUR, scripts_end=True).edit(jobTemplate=template("v2"))
    sim.add_node("late")
    assert sim.advance(HOUR - 1, scripts_end=True).started == ["a"]
    assert sim.advance(1).started == ["a", "late", "a"]
    assert {job.revision for job in sim.jobs.values()} == {sim.owner.spec.revision}


def test_template_changed_in_mid_run_ends_that_run():
    sim = hourly(["a", "b"], maxParallel=1).advance(HOUR).edit(jobTemplate=template("v2"))
    assert (sim.complete().phase_and_reason, sim.started) == (("Failed", "TemplateChanged"), ["a"])
    assert sim.advance(HOUR, scripts_end=True).status.phase == "Complete"


@pytest.mark.parametrize("edit", [{"runId": "now"}, {"rerun": {"id": "now"}}])
def test_run_id_and_rerun_do_not_wait_for_a_tick(edit):
    sim = hourly().advance(60).edit(**edit).complete()
    assert (sim.started, sim.status.last_schedule_time) == (["a"], None)


def test_tick_follows_a_run_that_hit_its_deadline():
    sim = hourly(activeDeadlineSeconds=60).advance(HOUR + 60)
    assert sim.phase_and_reason == ("Failed", "DeadlineExceeded")
    assert (sim.advance(HOUR, scripts_end=True).status.phase, sim.failures) == ("Complete", {})


def test_edited_schedule_does_not_catch_up_on_the_past():
    sim = Simulation(["a"], schedule="@yearly").advance(HOUR + 60).edit(schedule="@hourly")
    assert start_times(sim.advance(HOUR)) == ["01 02:00"]
    assert not sim.events("MissedSchedule")


def test_line_that_a_cronjob_reads_differently_is_warned_of_once():
    sim = Simulation(["a"], schedule="0 3 */2 * 1").advance(60).restart().advance(60)
    [warning] = sim.events("ScheduleDiffersFromCronJob")
    assert "0 3 */2 * 1" in warning
    assert not hourly().settle().events("ScheduleDiffersFromCronJob")


def test_removing_the_schedule_runs_an_object_that_never_ran():
    sim = hourly().settle().edit(schedule="").complete()
    assert (sim.started, sim.status.next_schedule_time) == (["a"], None)


def test_removing_the_schedule_while_a_run_id_is_held_begins_one_run():
    sim = hourly(suspend=True).settle().edit(runId="now", schedule="").settle()
    assert sim.edit(suspend=False).complete().events("RunStarted") == [
        "Run 1 started: runId changed"
    ]
