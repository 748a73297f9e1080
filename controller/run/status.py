"""The status that a pass stores, and the Events for what is new in it."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from api.reasons import Reason
from api.spec import Spec
from api.status import (
    ActiveNode,
    Condition,
    NodeStatus,
    Phase,
    Status,
    Waiting,
    duration,
    timestamp,
)
from api.types import DaemonSetJob
from controller.decision import Event, Feedback, Hold
from controller.nodes.causes import PRINTED
from controller.nodes.progress import Progress
from controller.nodes.state import NodeState
from controller.nodes.totals import Totals, listing
from controller.run.headline import Headline, headline_of, late_nodes, status_lost_message
from controller.store.run import Run

_MILESTONES = Reason.RUN_STARTED, Reason.RUN_REOPENED, Reason.WAITING_FOR_APPROVAL, Reason.COMPLETED
_MOST_ACTIVE_NODES = 20
_LONGEST_MESSAGE = 2000
# The conditions that are true in each phase. `Reconciling` and `Stalled` are for kstatus.
_CONDITIONS = {
    Phase.PENDING: ("Reconciling",),
    Phase.RUNNING: ("Reconciling",),
    Phase.SCHEDULED: (),
    Phase.SUSPENDED: ("Suspended",),
    Phase.COMPLETE: ("Complete",),
    Phase.FAILED: ("Failed", "Stalled"),
}


def status_of(
    owner: DaemonSetJob,
    run: Run,
    progress: Progress,
    totals: Totals,
    hold: Hold,
    feedback: Feedback,
    now: datetime,
) -> Status:
    """Returns the status without `record.nodes`, which is spelt out only for a write."""
    late, headline = late_nodes(run, totals), headline_of(owner, run, progress, totals, feedback)
    began, ended = run.start_time, run.completion_time
    earlier = feedback.stored if feedback.stored.completion_time == ended else Status()
    conditions = (_condition(k, headline, earlier, now) for k in _CONDITIONS[headline.phase])
    waiting = None
    if hold.message and not hold.room:
        waiting = Waiting(hold.reason, hold.message, timestamp(hold.until))
    elif run.status_lost:
        waiting = Waiting(Reason.STATUS_LOST, status_lost_message(owner, totals))
    return Status(
        observed_generation=owner.generation,
        phase=headline.phase,
        run=run.number,
        start_time=began,
        completion_time=ended,
        running_duration=duration((ended - (began or ended)).total_seconds()) if ended else None,
        desired=progress.desired - late,
        pending=totals.counts[NodeStatus.PENDING] - late,
        active=totals.counts[NodeStatus.ACTIVE],
        succeeded=totals.counts[NodeStatus.SUCCEEDED],
        failed=progress.failed,
        skipped=totals.counts[NodeStatus.SKIPPED],
        lost=run.nodes_lost,
        terminating=totals.terminating,
        retries=run.retries,
        last_schedule_time=run.last_tick,
        next_schedule_time=run.next_tick,
        stage=progress.stage.name if run.is_open and progress.stage else None,
        waiting=waiting,
        gang=run.gang,
        active_nodes=tuple(_active_nodes(totals.in_maintenance)) or None,
        failed_nodes=tuple(run.failed_nodes.values()) or None,
        conditions=tuple(conditions) or None,
        record=run.record,
    )


def events_of(
    owner: DaemonSetJob, totals: Totals, stored: Status, status: Status, again: Sequence[str]
) -> Iterator[Event]:
    """Yields the Events for what is new. `again` has the nodes whose start is repeated."""
    if again:
        message = f"No Job and no result are left on {listing(again, len(again))}; starting again"
        yield Event(Reason.JOB_VANISHED, message, warning=True)
    known = {each.id for each in stored.failed_nodes or ()}
    if new := [each for each in status.failed_nodes or () if each.id not in known]:
        failures = [f"{e.name} ({e.reason}: {e.message.partition(PRINTED)[0]})" for e in new]
        yield Event(Reason.NODE_FAILED, f"Failed on {listing(failures, len(new))}", warning=True)
    if _is_lost(status) and not _is_lost(stored):
        yield Event(Reason.STATUS_LOST, status_lost_message(owner, totals), warning=True)
    if now := status.condition(status.phase):  # Complete, Failed or Suspended.
        before, is_complete = stored.condition(status.phase), status.phase == Phase.COMPLETE
        repeated = before and (is_complete or before.reason == now.reason)
        if now.reason in (Reason.INVALID_SPEC, Reason.MAINTENANCE_NOT_ALLOWED):
            repeated = before and before.message == now.message
        if not repeated or status.completion_time != stored.completion_time:
            reason = Reason.COMPLETED if is_complete else now.reason
            has_failed = status.phase == Phase.FAILED
            yield Event(reason, now.message, warning=has_failed, notifies=has_failed)
    waiting = status.waiting
    if waiting and waiting.reason == Reason.APPROVAL and waiting != stored.waiting:
        yield Event(Reason.WAITING_FOR_APPROVAL, waiting.message)


def mark_notices(events: Sequence[Event], spec: Spec) -> list[Event]:
    """Has the milestones of a run with `maintenance` notify. A failure does so in any run."""
    notices = _MILESTONES if spec.maintenance else ()
    return [each._replace(notifies=True) if each.reason in notices else each for each in events]


def _is_lost(status: Status) -> bool:
    return status.record is not None and status.record.returns_to == Reason.STATUS_LOST


def _active_nodes(states: Mapping[str, NodeState]) -> Iterator[ActiveNode]:
    in_steps = (name for name, state in states.items() if state.record.in_step)
    for name in heapq.nsmallest(_MOST_ACTIVE_NODES, in_steps):
        state = states[name]
        message = ": ".join(filter(None, [state.reason, state.message]))
        yield ActiveNode(
            name, str(state.record.step), message, timestamp(state.until), state.node_id
        )


def _condition(kind: str, headline: Headline, earlier: Status, now: datetime) -> Condition:
    """Moves a condition's times only when it changes, so that an idle pass writes nothing."""
    before, stamp = earlier.condition(kind), now.replace(microsecond=0)
    message = headline.message[:_LONGEST_MESSAGE]
    if before is None:
        return Condition(kind, "True", headline.reason, message, stamp, stamp)
    if (before.reason, before.message) == (headline.reason, message):
        return before
    return replace(before, reason=headline.reason, message=message, last_probe_time=stamp)
