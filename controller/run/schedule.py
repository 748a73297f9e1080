"""The ticks of `spec.schedule`. One that cannot begin a run now waits, until it is too late."""

from datetime import datetime

from msgspec.structs import replace

from api.reasons import Reason
from api.schedule import Schedule, schedule_warning
from api.spec import Spec
from api.types import DaemonSetJob
from controller.decision import Change, Event
from controller.run.triggers import NewRun
from controller.store.run import Run

# A timer is never exact, so a tick gets this long whatever `startingDeadlineSeconds` says.
_LEAST_STARTING_DEADLINE = 2


def follow_schedule(
    owner: DaemonSetJob, run: Run, may_begin: bool, now: datetime
) -> tuple[Change, NewRun | None]:
    """Moves the next tick on, and returns the run that a tick begins now, if any."""
    spec, due, stamp = owner.spec, run.next_tick, now.replace(microsecond=0)
    identity, events = f"{spec.schedule} {spec.time_zone}".strip(), []
    if run.schedule == identity and due and due > now:
        return Change(run), None
    schedule = Schedule(spec.schedule, spec.time_zone)
    if run.schedule != identity or due is None:
        first_seen = max(owner.created, run.last_tick or owner.created)
        due = schedule.after(stamp if owner.status.record or run.status_lost else first_seen)
        if warning := schedule_warning(spec.schedule, spec.time_zone):
            events.append(Event(Reason.SCHEDULE_DIFFERS_FROM_CRON_JOB, warning, warning=True))
    new = None
    if due.timestamp() <= now.timestamp():
        if (tick := schedule.latest(due, stamp)) > due:
            events.append(_dropped(due, "a later tick came first"))
        due = schedule.after(tick)
        if _too_late(spec, tick) <= now.timestamp():
            late = f"it could not start within {spec.starting_deadline_seconds} s"
            events.append(_dropped(tick, late))
        elif may_begin:
            new = NewRun(f"the tick of {tick:%Y-%m-%dT%H:%M:%SZ}", {"last_tick": tick})
        else:
            due = tick
    return Change(replace(run, schedule=identity, next_tick=due), events), new


def next_tick_due(spec: Spec, tick: datetime, may_begin: bool, now: float) -> float:
    """Returns when the schedule next begins a run or drops a tick."""
    if tick.timestamp() > now or may_begin:
        return tick.timestamp()
    following = Schedule(spec.schedule, spec.time_zone).after(tick)
    return min(_too_late(spec, tick), following.timestamp())


def _too_late(spec: Spec, tick: datetime) -> float:
    return tick.timestamp() + max(spec.starting_deadline_seconds, _LEAST_STARTING_DEADLINE)


def _dropped(tick: datetime, why: str) -> Event:
    message = f"Dropped the tick of {tick:%Y-%m-%dT%H:%M:%SZ}: {why}"
    return Event(Reason.MISSED_SCHEDULE, message, warning=True)
