"""What may hold a start back. A pass makes as many as the strictest gate allows."""

import bisect
import math
from collections.abc import Callable
from typing import NamedTuple

from controller.planner.rollout import Rollout
from controller.planner.run import BUDGET_EXCEEDED, CREATE_REFUSED, OUT_OF_SERVICE, TEMPLATE_CHANGED


class Hold(NamedTuple):
    reason: str
    #: How many of the ready nodes may start all the same.
    room: float = 0
    #: When to look again. None if only an event can change the answer.
    until: float | None = None


def strictest_hold(rollout: Rollout) -> Hold:
    holds = filter(None, (gate(rollout) for gate in _GATES))
    return min(holds, key=lambda hold: hold.room, default=Hold("", math.inf))


def why_stopped(rollout: Rollout) -> str:
    """The outcome of a run that will start no more nodes, once its Jobs have finished."""
    if rollout.failures_left < 0 or rollout.lost_too_many:
        return BUDGET_EXCEEDED
    if rollout.pending and rollout.summary.out_of_service >= rollout.max_parallel:
        return OUT_OF_SERVICE
    # The run's own template is gone, and the new one must wait for the next tick.
    outdated = rollout.spec.schedule and rollout.revision != rollout.run.revision
    return TEMPLATE_CHANGED if rollout.pending and outdated else ""


def _suspension(rollout: Rollout) -> Hold | None:
    return None if rollout.run.is_open and rollout.may_start else Hold("NotRunning")


def _stop(rollout: Rollout) -> Hold | None:
    return Hold(reason) if (reason := why_stopped(rollout)) else None


def _live_read(rollout: Rollout) -> Hold | None:
    """A deleted node may turn out to be one failure too many."""
    return Hold("LiveRead") if rollout.deleted or not rollout.inputs.caught_up else None


def _refusal(rollout: Rollout) -> Hold | None:
    wait = rollout.inputs.retry_in
    return Hold(CREATE_REFUSED, until=rollout.now + wait) if wait > 0 else None


def _budget(rollout: Rollout) -> Hold | None:
    """Each retry may yet fail. Until the budget could bear that, only retries start."""
    summary = rollout.summary
    if summary.retrying <= rollout.failures_left:
        return None
    return Hold("Retries", room=bisect.bisect(summary.ready, False, key=lambda turn: turn.is_new))


def _limit(rollout: Rollout) -> Hold:
    return Hold("MaxParallel", room=max(0, rollout.max_parallel - rollout.summary.slots_held))


def _interval(rollout: Rollout) -> Hold | None:
    interval, last = rollout.spec.start_interval_seconds, rollout.run.last_start
    if not interval:
        return None
    until = last.timestamp() + interval if last else 0
    return Hold("StartInterval", until=until) if until > rollout.now else Hold("StartInterval", 1)


_GATES: tuple[Callable[[Rollout], Hold | None], ...] = (
    _suspension,
    _stop,
    _live_read,
    _refusal,
    _budget,
    _limit,
    _interval,
)
