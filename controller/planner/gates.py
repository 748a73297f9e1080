"""What may hold a start back. A pass makes as many as the strictest gate allows."""

import bisect
import heapq
import math
from collections.abc import Callable, Collection
from typing import NamedTuple

from api.labels import approval
from api.reasons import Reason
from api.status import GangPhase
from api.windows import next_opening
from controller.nodes.causes import leftover
from controller.planner.limits import (
    failures_left,
    max_parallel,
    max_unavailable,
    next_in_line,
    present_stage,
    stage_number,
)
from controller.planner.rollout import Judged, Rollout
from controller.store.records import FINISHED


class Hold(NamedTuple):
    reason: str
    #: How many of the nodes next in line may start all the same.
    room: float = 0
    #: When to look again. None if only an event can change the answer.
    until: float | None = None
    #: Set for the reasons of `status.waiting`.
    message: str = ""


def strictest_hold(rollout: Rollout) -> Hold:
    """Of all gates but the lock, which is asked for only when these are open."""
    gates = _GATES_WITHIN_GANG if rollout.run.gang_phase == GangPhase.RUNNING else _GATES
    holds = filter(None, (gate(rollout) for gate in gates))
    return min(holds, key=lambda hold: hold.room, default=Hold("", math.inf))


def lock_hold(rollout: Rollout) -> Hold | None:
    if not rollout.spec.maintenance or rollout.inputs.has_lock:
        return None
    why = rollout.inputs.no_lock
    return Hold(why.reason, message=why.message) if why else Hold("Lock")


def may_cordon(rollout: Rollout) -> bool:
    """Whether the nodes that have begun may still be taken out. `Check` can take any time."""
    spec, summary = rollout.spec, rollout.summary
    if spec.windows and next_opening(spec.windows, spec.time_zone, rollout.time) > rollout.time:
        return False
    lacks_slot = summary.down_after_turn and summary.slots_held > max_parallel(rollout)
    return not lacks_slot and len(summary.unavailable) <= max_unavailable(rollout)


def why_stopped(rollout: Rollout) -> str:
    """The outcome of a run that will start no more nodes, once its Jobs have finished."""
    if failures_left(rollout) < 0 or rollout.lost_too_many or rollout.failed_too_often:
        return Reason.FAILURE_BUDGET_EXCEEDED
    if rollout.pending and rollout.summary.out_of_service >= max_parallel(rollout):
        return Reason.NODES_OUT_OF_SERVICE
    awaits_gang = rollout.spec.gang and not GangPhase.has_members(rollout.run.gang_phase)
    if rollout.pending and awaits_gang and rollout.failed_in_run:
        return Reason.GANG_FAILED
    # The run's own template is gone, and the new one must wait for the next tick.
    outdated = rollout.spec.schedule and rollout.revision != rollout.run.revision
    return Reason.TEMPLATE_CHANGED if rollout.pending and outdated else ""


def awaited_by_gang(rollout: Rollout) -> dict[str, Judged]:
    """The nodes that must be clear for an attempt: its own, and those of the one before."""
    names = {turn.name for turn in next_in_line(rollout)}
    return {
        name: each
        for name, each in rollout.nodes.items()
        if name in names or (rollout.run.gang and each.state.record.phase not in FINISHED)
    }


def leftovers_time_out(rollout: Rollout) -> float:
    """When a gang's retry stops waiting for old Pods and Jobs to go. Zero if there are none."""
    gang, timeout = rollout.run.gang, rollout.spec.stuck_timeout_seconds
    due = gang.retry_time.timestamp() if gang and gang.retry_time else math.inf
    ends = (
        max(due, *(child.deleted or 0 for child in (*observed.jobs, *observed.pods)))
        + (timeout or math.inf)
        for observed, *_ in awaited_by_gang(rollout).values()
        if leftover(observed)
    )
    return min(ends, default=0)


def _suspension(rollout: Rollout) -> Hold | None:
    is_running = rollout.run.is_open and rollout.may_start and not rollout.run.held
    return None if is_running else Hold("NotRunning")


def _stop(rollout: Rollout) -> Hold | None:
    return Hold(reason) if (reason := why_stopped(rollout)) else None


def _edit(rollout: Rollout) -> Hold | None:
    """One set of settings is pinned at a time."""
    is_edited = rollout.summary.in_maintenance and rollout.pinned != rollout.settings
    return Hold("SettingsChanged") if is_edited else None


def _approval(rollout: Rollout) -> Hold | None:
    stage, owner = present_stage(rollout), rollout.owner
    if not (stage and stage.approval and rollout.pending):
        return None
    if approval(stage.name, owner.uid, rollout.run.number).items() <= owner.annotations.items():
        return None
    command = f"daemonsetjob approve {owner.name} {stage.name} -n {owner.namespace}"
    return Hold("Approval", message=f"Stage {stage.name} waits for: {command}")


def _blocked(rollout: Rollout) -> Hold | None:
    """Only names the nodes. They are not in line, so they need no holding back."""
    blocked, stage = rollout.summary.blocked, stage_number(rollout)
    if not blocked or next_in_line(rollout) or rollout.summary.under_way:
        return None
    names = [name for name, state in blocked.items() if state.group.stage == stage]
    if not names:
        return None
    first = heapq.nsmallest(3, names)
    message = "; ".join(f"{name} {blocked[name].message}" for name in first)
    message += f"; and {len(names) - len(first)} more" * (len(names) > len(first))
    if named := present_stage(rollout):
        message = f"Stage {named.name} waits for its nodes: {message}"
    reason = blocked[first[0]].reason
    return Hold(
        reason if reason in ("Lock", Reason.NODES_UNAVAILABLE) else "Blocked", message=message
    )


def _window(rollout: Rollout) -> Hold | None:
    """A node that has begun goes on to its end, so a retry needs no window."""
    spec = rollout.spec
    if not (spec.windows and rollout.pending) or rollout.inputs.problems:
        return None
    opens = next_opening(spec.windows, spec.time_zone, rollout.time)
    if opens <= rollout.time:
        return None
    if rollout.run.gang_phase == GangPhase.RETRYING:
        return None
    room = 0 if spec.maintenance else _retries_in_line(rollout)
    return Hold("Window", room, opens.timestamp(), "No window is open")


def _gang(rollout: Rollout) -> Hold | None:
    """All or none."""
    spec, gang = rollout.spec, rollout.run.gang
    if not (spec.gang and rollout.pending):
        return None
    if obstacle := rollout.inputs.gang_obstacle:
        return Hold("Blocked", message=obstacle)
    due = gang.retry_time.timestamp() if gang and gang.retry_time else 0
    if due > rollout.now:
        return Hold("Gang", until=due)
    if (until := leftovers_time_out(rollout)) or rollout.summary.needs_live_read:
        return Hold("Gang", until=until if until < math.inf else None)
    # A slot is held by any Job or Pod that is left, even of an earlier run, until it is stuck.
    is_quiet = rollout.summary.slots_held <= rollout.summary.out_of_service
    return None if is_quiet and len(next_in_line(rollout)) == rollout.pending else Hold("Gang")


def _live_read(rollout: Rollout) -> Hold | None:
    """A deleted node may turn out to be one failure too many."""
    return Hold("LiveRead") if rollout.deleted or not rollout.inputs.caught_up else None


def _refusal(rollout: Rollout) -> Hold | None:
    wait = rollout.inputs.retry_in
    return Hold(Reason.CREATE_REFUSED, until=rollout.now + wait) if wait > 0 else None


def _budget(rollout: Rollout) -> Hold | None:
    """Each retry may yet fail. Until the budget could bear that, only retries start."""
    can_bear = rollout.summary.retrying <= failures_left(rollout) and not rollout.keeps_failing
    if can_bear or rollout.spec.gang:
        return None
    return Hold("Retries", room=_retries_in_line(rollout))


def _retries_in_line(rollout: Rollout) -> int:
    return bisect.bisect(next_in_line(rollout), False, key=lambda turn: turn.is_new)


def _limit(rollout: Rollout) -> Hold:
    room, down = max_parallel(rollout) - rollout.summary.slots_held, rollout.summary.down_after_turn
    # Such a node also keeps the run in its topology domain.
    is_idle = down and not (next_in_line(rollout) or rollout.summary.under_way)
    if down and (room <= 0 or is_idle) and rollout.pending:
        message = f"Nodes that are not Ready after their turn hold slots again: {_first(down)}"
        return Hold(Reason.NODES_UNAVAILABLE, message=message)
    return Hold("MaxParallel", room=max(0, room))


def _unavailable(rollout: Rollout) -> Hold | None:
    """A node that was left out of service is not held back, or it could never be repaired."""
    if not rollout.spec.maintenance or rollout.inputs.problems or stage_number(rollout) == 0:
        return None
    unavailable, limit = rollout.summary.unavailable, max_unavailable(rollout)
    count = len(unavailable)
    for room, turn in enumerate(next_in_line(rollout)[: int(max_parallel(rollout))]):
        count += 0 if turn.name in unavailable else 1
        if count > limit:
            message = (
                f"maintenance.maxUnavailable is {limit}, and these nodes are unready or cordoned: "
                f"{_first(unavailable)}"
            )
            return Hold(Reason.NODES_UNAVAILABLE, room, message=message)
    return None


def _first(names: Collection[str]) -> str:
    first = heapq.nsmallest(3, names)
    more = f" and {len(names) - len(first)} more" if len(names) > len(first) else ""
    return ", ".join(first) + more


def _interval(rollout: Rollout) -> Hold | None:
    interval, last = rollout.spec.start_interval_seconds, rollout.run.last_start
    if not interval:
        return None
    until = last.timestamp() + interval if last else 0
    return Hold("StartInterval", until=until) if until > rollout.now else Hold("StartInterval", 1)


#: Of two that are equally strict, the first is the one that is shown.
_GATES: tuple[Callable[[Rollout], Hold | None], ...] = (
    _suspension,
    _stop,
    _edit,
    _approval,
    _blocked,
    _window,
    _gang,
    _live_read,
    _refusal,
    _budget,
    _limit,
    _unavailable,
    _interval,
)
#: Once a gang has begun, its other members follow as soon as they can.
_GATES_WITHIN_GANG = (_live_read, _refusal)
