"""What may hold a start back. A pass makes as many starts as the strictest gate allows."""

import bisect
from collections.abc import Iterator, Sequence
from datetime import datetime

from api.labels import approval
from api.reasons import Reason
from api.spec import Spec
from api.status import GangPhase
from api.types import DaemonSetJob
from api.windows import next_opening
from controller.decision import Feedback, Hold
from controller.gang.gate import all_or_none
from controller.maintenance.gates import (
    one_of_control_plane,
    settings_changed,
    too_many_unavailable,
)
from controller.nodes.progress import Progress, keeps_failing
from controller.nodes.table import NodeTable
from controller.nodes.totals import Totals, Turn, first_few, some_of
from controller.store.run import Run


def holds(
    run: Run, progress: Progress, nodes: NodeTable, feedback: Feedback, now: datetime
) -> Iterator[Hold | None]:
    """Asks every gate but the lock. Of two that are equally strict, the first is shown."""
    policy, spec, totals = nodes.policy, nodes.policy.spec, nodes.totals
    # A deleted node may turn out to be one failure too many.
    live_read = Hold(Reason.LIVE_READ) if totals.deleted or not feedback.caught_up else None
    until = now.timestamp() + feedback.retry_in
    backoff = Hold(Reason.CREATE_REFUSED, until=until) if feedback.retry_in > 0 else None
    if run.gang_phase is GangPhase.RUNNING:  # Its other members follow as soon as they can.
        yield from (live_read, backoff)
        return
    yield Hold(Reason.NOT_RUNNING) if run.held or not policy.starts_nodes else None
    yield Hold(progress.stop) if progress.stop else None
    yield settings_changed(policy, totals)
    yield _approval(nodes.children.owner, run.number, progress)
    yield _blocked(totals, progress)
    if spec.windows and progress.pending and not policy.invalid:
        yield _window(spec, run.gang_phase, progress.line, now)
    if spec.gang and progress.pending:
        yield all_or_none(spec, run, progress, nodes, feedback, now.timestamp())
    yield from (live_read, backoff)
    if not spec.gang and (totals.retrying > progress.failures_left or keeps_failing(spec, run)):
        # Each retry may yet fail. Until the budget could bear that, only retries start.
        yield Hold(Reason.RETRIES, room=_retries_in(progress.line))
    yield _max_parallel(totals, progress)
    if spec.maintenance and not policy.invalid:
        yield too_many_unavailable(spec.maintenance, totals, progress)
        yield one_of_control_plane(nodes, progress)
    if spec.start_interval_seconds:
        yield _interval(spec.start_interval_seconds, run.last_start, now.timestamp())


def _approval(owner: DaemonSetJob, run: int, progress: Progress) -> Hold | None:
    stage = progress.stage
    if not (stage and stage.approval and progress.pending):
        return None
    if approval(stage.name, owner.uid, run).items() <= owner.annotations.items():
        return None
    command = f"daemonsetjob approve {owner.name} {stage.name} -n {owner.namespace}"
    return Hold(Reason.APPROVAL, message=f"Stage {stage.name} waits for: {command}")


def wanting_lock(totals: Totals, progress: Progress) -> list[str]:
    """Names the first and the last of the nodes that would begin if the lock were ours."""
    if progress.line:
        return [progress.line[0].name, progress.line[-1].name]
    # These are claimed by the lock's holder. Were the object to leave the queue, it could starve.
    names = [n for n in _kept_waiting(totals, progress) if totals.blocked[n].reason == Reason.LOCK]
    return [min(names), max(names)] if names else []


def _kept_waiting(totals: Totals, progress: Progress) -> list[str]:
    """Names the nodes that others keep waiting, if the run has nothing else to do."""
    blocked = {} if progress.line or totals.under_way else totals.blocked
    return [name for name, state in blocked.items() if state.group.stage == progress.stage_number]


def _blocked(totals: Totals, progress: Progress) -> Hold | None:
    """Says why those nodes wait. They are not in line, so this holds none back."""
    blocked, names = totals.blocked, _kept_waiting(totals, progress)
    if not names or wanting_lock(totals, progress):
        return None
    first = first_few(names)
    parts = [f"{name} {blocked[name].message}" for name in first]
    parts += [f"and {len(names) - len(first)} more"] if len(names) > len(first) else []
    stage = f"Stage {progress.stage.name} waits for its nodes: " if progress.stage else ""
    is_for_quorum = blocked[first[0]].reason == Reason.NODES_UNAVAILABLE
    reason = Reason.NODES_UNAVAILABLE if is_for_quorum else Reason.BLOCKED
    return Hold(reason, message=stage + "; ".join(parts))


def _window(spec: Spec, gang: GangPhase | None, line: Sequence[Turn], now: datetime) -> Hold | None:
    """Lets retries through, since a node that has begun goes on to its end."""
    opens = next_opening(spec.windows, spec.time_zone, now)
    if opens <= now or gang is GangPhase.RETRYING:
        return None
    room = 0 if spec.maintenance else _retries_in(line)
    return Hold(Reason.WINDOW, room, opens.timestamp(), "No window is open")


def _max_parallel(totals: Totals, progress: Progress) -> Hold:
    room, down = progress.max_parallel - totals.slots_held, totals.down_after_turn
    # A node that is down after its turn also keeps the run in its topology domain.
    is_idle = not (progress.line or totals.under_way)
    if down and (room <= 0 or is_idle) and progress.pending:
        message = f"Nodes that are not Ready after their turn hold slots again: {some_of(down)}"
        return Hold(Reason.NODES_UNAVAILABLE, message=message)
    return Hold(Reason.MAX_PARALLEL, room=max(0, room))


def _interval(seconds: int, last_start: datetime | None, now: float) -> Hold:
    until = last_start.timestamp() + seconds if last_start else 0
    return Hold(Reason.START_INTERVAL, 0, until) if until > now else Hold(Reason.START_INTERVAL, 1)


def _retries_in(line: Sequence[Turn]) -> int:
    return bisect.bisect(line, False, key=lambda turn: turn.is_new)
