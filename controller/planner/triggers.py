"""What begins a run: creation, a new template, `runId`, `rerun` and the schedule."""

from datetime import datetime

from api.schedule import Schedule
from api.types import Rerun
from controller.planner.run import Run
from controller.store import v1 as ledger

# A timer is never exact, so a tick gets this long whatever `startingDeadlineSeconds` says.
_LEAST_STARTING_DEADLINE = 2


def follow_triggers(run: Run) -> None:
    """A trigger that cannot act now stays unconsumed, and acts when it can."""
    spec = run.spec
    _follow_edits(run)
    if run.number == 0 and not spec.schedule and not run.held:
        run.begin_first()
    if not spec.schedule:
        run.next_tick = None
        run.note(schedule="")
    elif not run.snapshot.invalid:
        _follow_schedule(run)
    if run.is_open:
        run.start_time = None if spec.suspend else run.start_time or run.stamp


def _follow_edits(run: Run) -> None:
    spec, record = run.spec, run.record
    rerun = spec.rerun if spec.rerun and spec.rerun.id != record.rerun_id else None
    if spec.run_id != record.run_id:
        cause, only = "runId changed", None
    elif run.revision != record.revision and not spec.schedule:
        cause, only = "the template changed", None
    elif rerun:
        cause, only = f"rerun {rerun.id}", _chosen(run, rerun)
    else:
        return
    if run.may_start:
        run.begin(cause, only)
        run.note(run_id=spec.run_id, rerun_id=rerun.id if rerun else record.rerun_id)
    else:
        run.held = True


def _chosen(run: Run, rerun: Rerun) -> list[str] | None:
    if not rerun.failed_only and not rerun.nodes:
        return None
    nodes = run.snapshot.survey.nodes
    named = [nodes[name].id for name in dict.fromkeys(rerun.nodes) if name in nodes]
    if not rerun.failed_only:
        return named
    failed = [key for key, entry in run.entries.items() if entry.state == ledger.FAILED]
    return sorted(set(failed) & set(named)) if rerun.nodes else failed


def _follow_schedule(run: Run) -> None:
    """`next_tick` is the cursor: the earliest tick that was neither run nor dropped."""
    spec, owner = run.spec, run.snapshot.owner
    schedule = Schedule(spec.schedule, spec.time_zone)
    identity = f"{spec.schedule} {spec.time_zone}".strip()
    if run.record.schedule != identity or run.next_tick is None:
        run.next_tick = schedule.after(run.stamp if owner.status.record else owner.created)
        run.note(schedule=identity)
    if not run.passed(run.next_tick.timestamp()):
        return
    tick = schedule.latest(run.next_tick, run.stamp)
    if tick > run.next_tick:
        _missed(run, run.next_tick, "a later tick came first")
    following = schedule.after(tick)
    patience = max(spec.starting_deadline_seconds, _LEAST_STARTING_DEADLINE)
    run.next_tick = following
    if run.passed(tick.timestamp() + patience):
        _missed(run, tick, f"it could not start within {spec.starting_deadline_seconds} s")
    elif run.may_start and not run.is_open:
        run.last_tick = tick
        run.begin(f"the tick of {tick:%Y-%m-%dT%H:%M:%SZ}")
    else:
        run.next_tick = tick
    run.passed(following.timestamp())


def _missed(run: Run, tick: datetime, why: str) -> None:
    message = f"Dropped the tick of {tick:%Y-%m-%dT%H:%M:%SZ}: {why}"
    run.notify("MissedSchedule", message, warning=True)
