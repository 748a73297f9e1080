"""What begins a run: a new template, `runId`, `rerun`, the schedule, or a node that comes late."""

from datetime import datetime
from typing import Any

from api.reasons import Reason
from api.rerun import open_request
from api.schedule import Schedule, schedule_warning
from api.spec import Rerun
from controller.planner.deadline import is_overdue
from controller.planner.gates import why_stopped
from controller.planner.reports import take_report
from controller.planner.reruns import reset_nodes
from controller.planner.rollout import Rollout
from controller.planner.run import Event

# A timer is never exact, so a tick gets this long whatever `startingDeadlineSeconds` says.
_LEAST_STARTING_DEADLINE = 2


def begin_run(rollout: Rollout) -> None:
    """Acts on the triggers. One that cannot act now stays unconsumed, and acts when it can."""
    spec = rollout.spec
    _follow_edits(rollout)
    if not spec.schedule:
        rollout.update(next_tick=None, schedule="")
        _run_without_schedule(rollout)
    elif not rollout.inputs.problems:
        _follow_schedule(rollout)
    if rollout.run.ran_to_its_end and rollout.unfinished and rollout.takes_late_nodes:
        rollout.update(**_opening(rollout))
        message = f"Run {rollout.run.number} goes on for nodes that came late"
        rollout.events.append(Event("RunReopened", message))
    if rollout.run.is_open:
        rollout.update(start_time=None if spec.suspend else rollout.run.start_time or rollout.stamp)


def next_tick_due(rollout: Rollout) -> float | None:
    """When the schedule next begins a run or drops a tick."""
    spec, tick = rollout.spec, rollout.run.next_tick
    if tick is None or rollout.inputs.problems:
        return None
    if tick.timestamp() > rollout.now or (rollout.may_begin_run and not rollout.run.is_open):
        return tick.timestamp()
    following = Schedule(spec.schedule, spec.time_zone).after(tick)
    return min(_too_late(rollout, tick), following.timestamp())


def _follow_edits(rollout: Rollout) -> None:
    spec, run = rollout.spec, rollout.run
    rerun = spec.rerun if spec.rerun and spec.rerun.id != run.rerun_id else None
    consumed = {"run_id": spec.run_id, "rerun_id": rerun.id if rerun else run.rerun_id}
    if spec.run_id != run.run_id:
        cause, rerun = "runId changed", None
    elif (rollout.revision != run.revision or run.partly_outdated) and not spec.schedule:
        cause, rerun = "the template changed", None
    elif request := open_request(rollout.owner, run.number):
        # The new run's number consumes it. The spec's own rerun comes in the next pass.
        cause, rerun, consumed = "a rerun was asked for", request, {}
    elif rerun:
        cause = f"rerun {rerun.id}"
    else:
        return
    rollout.update(held=not rollout.may_begin_run)
    if not rollout.run.held:
        _begin(rollout, cause, rerun, **consumed)


def _run_without_schedule(rollout: Rollout) -> None:
    """Removing the schedule before its first tick runs the nodes that were waiting for it."""
    run = rollout.run
    if not run.held and (run.number == 0 or Reason.SCHEDULED in (run.outcome, run.returns_to)):
        number = max(1, _latest_run(rollout))
        rollout.update(number=number, **_opening(rollout))
        rollout.events.append(Event("RunStarted", f"Run {number} started"))


def _follow_schedule(rollout: Rollout) -> None:
    spec, owner, run = rollout.spec, rollout.owner, rollout.run
    identity, due = f"{spec.schedule} {spec.time_zone}".strip(), run.next_tick
    if run.schedule == identity and due and due.timestamp() > rollout.now:
        return
    schedule = Schedule(spec.schedule, spec.time_zone)
    if run.schedule != identity or due is None:
        first_seen = max(owner.created, run.last_tick or owner.created)
        has_run = owner.status.record or run.status_lost
        due = schedule.after(rollout.stamp if has_run else first_seen)
        rollout.update(schedule=identity, next_tick=due)
        if warning := schedule_warning(spec.schedule, spec.time_zone):
            rollout.events.append(Event("ScheduleDiffersFromCronJob", warning, warning=True))
    if due.timestamp() > rollout.now:
        return
    tick = schedule.latest(due, rollout.stamp)
    if tick > due:
        _drop(rollout, due, "a later tick came first")
    rollout.update(next_tick=schedule.after(tick))
    if _too_late(rollout, tick) <= rollout.now:
        _drop(rollout, tick, f"it could not start within {spec.starting_deadline_seconds} s")
    elif rollout.may_begin_run and not run.is_open:
        _begin(rollout, f"the tick of {tick:%Y-%m-%dT%H:%M:%SZ}", last_tick=tick)
    else:
        rollout.update(next_tick=tick)


def _too_late(rollout: Rollout, tick: datetime) -> float:
    return tick.timestamp() + max(rollout.spec.starting_deadline_seconds, _LEAST_STARTING_DEADLINE)


def _drop(rollout: Rollout, tick: datetime, why: str) -> None:
    message = f"Dropped the tick of {tick:%Y-%m-%dT%H:%M:%SZ}: {why}"
    rollout.events.append(Event("MissedSchedule", message, warning=True))


def _begin(rollout: Rollout, cause: str, rerun: Rerun | None = None, **fields: Any) -> None:
    run, number = rollout.run, _latest_run(rollout) + 1
    rollout.earlier_runs.append(take_report(rollout, superseded=True))
    if rollout.spec.gang or run.gang:
        rerun = None  # It takes the whole gang.
    fields |= _opening(rollout) | {"number": number, "revision": rollout.revision, "retries": 0}
    fields |= {"failed_and_gone_in_run": 0, "nodes_lost_in_a_row": 0, "failed_in_a_row": None}
    fields |= {"furthest_stage": 0, "domain": None, "stopped": False, "gang": None}
    if rerun is None or rerun.is_for_all:
        fields |= {"base": number, "partly_outdated": False}
    elif run.number and rollout.revision != run.revision:
        fields["partly_outdated"] = True
    if rerun and (rerun.nodes or (rerun.failed_only and run.status_lost)):
        fields["only_from"], fields["returns_to"] = _confinement(rollout, number)
    else:  # Deleted nodes cannot run again, so only this lets the next run succeed.
        fields |= {"failed_and_gone": 0, "nodes_lost": 0}
    reset_nodes(rollout, rerun, **fields)
    rollout.events.append(Event("RunStarted", f"Run {number} started: {cause}"))


def _latest_run(rollout: Rollout) -> int:
    """After a status was lost, Jobs and the records made from them can be ahead of its count."""
    newest = rollout.children.newest_job()
    recorded = (record.run for record in rollout.records.values())
    return max(rollout.run.number, newest.run if newest else 0, *recorded)


def _confinement(rollout: Rollout, number: int) -> tuple[int, str]:
    """A rerun of named nodes starts no others, unless the run before it was about to."""
    run = rollout.run
    if run.status_lost:
        return run.only_from, run.returns_to
    if not run.is_open:
        return number, "" if run.ran_to_its_end else run.outcome or Reason.SCHEDULED
    stopped = Reason.DEADLINE_EXCEEDED if is_overdue(rollout) else why_stopped(rollout)
    return (number, stopped) if stopped else (run.only_from, run.returns_to)


def _opening(rollout: Rollout) -> dict[str, Any]:
    cleared = {"outcome": "", "ended_generation": 0, "only_from": 0, "returns_to": ""}
    return cleared | {"start_time": rollout.stamp, "completion_time": None}
