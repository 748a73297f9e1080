"""How far a run is by its stored status, and whether that status is the answer to a wait."""

from datetime import datetime

import msgspec
from msgspec.structs import replace

from api.reasons import Reason
from api.rerun import open_request
from api.status import ActiveNode, Condition, FailedNode, GangStatus, Phase, Waiting
from api.types import DaemonSetJob, UnreadableStatus, read
from kubeclient import Object

#: The reasons of a spec that lets no run begin.
REFUSED = (Reason.INVALID_SPEC, Reason.MAINTENANCE_NOT_ALLOWED)


class Progress(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    namespace: str
    phase: str
    reason: str = ""
    message: str = ""
    #: False while the controller has not seen the latest spec.
    current: bool = True
    run: int = 0
    desired: int = 0
    pending: int = 0
    active: int = 0
    succeeded: int = 0
    failed: int = 0
    skipped: int = 0
    lost: int = 0
    retries: int = 0
    start_time: datetime | None = None
    completion_time: datetime | None = None
    next_schedule_time: datetime | None = None
    failed_nodes: tuple[FailedNode, ...] = ()
    stage: str | None = None
    waiting: Waiting | None = None
    active_nodes: tuple[ActiveNode, ...] = ()
    gang: GangStatus | None = None
    #: The evidence that no controller is at work on it, if there is any. No status holds this.
    no_controller: str = ""

    @property
    def finished(self) -> bool:
        return self.phase in (Phase.COMPLETE, Phase.FAILED)


def progress(owner: DaemonSetJob) -> Progress:
    """A status about an earlier spec is never shown as the phase."""
    status = owner.status
    current = status.observed_generation >= owner.generation
    headline = next(iter(status.conditions or ()), Condition())
    # A request that cannot act yet has changed the phase, unless the spec lets nothing begin.
    is_at_rest = (
        status.phase in (Phase.COMPLETE, Phase.FAILED, Phase.SCHEDULED)
        or headline.reason == Reason.STATUS_LOST
    )
    if is_at_rest and not (owner.spec.abort or headline.reason in REFUSED):
        current = current and not open_request(owner, status.run)
    if not current:
        headline = Condition(reason="NotObserved", message="Waiting for the controller")
    return Progress(
        name=owner.name,
        namespace=owner.namespace,
        phase=status.phase if current else Phase.PENDING,
        reason=headline.reason,
        message=headline.message,
        current=current,
        run=status.run,
        desired=status.desired,
        pending=status.pending,
        active=status.active,
        succeeded=status.succeeded,
        failed=status.failed,
        skipped=status.skipped,
        lost=status.lost,
        retries=status.retries,
        start_time=status.start_time,
        completion_time=status.completion_time,
        next_schedule_time=status.next_schedule_time,
        failed_nodes=status.failed_nodes or (),
        stage=status.stage,
        waiting=status.waiting if current else None,
        active_nodes=status.active_nodes or (),
        gang=status.gang,
    )


def stored_progress(obj: Object) -> Progress:
    """For a list, which one object must not spoil."""
    try:
        return progress(read(obj))
    except UnreadableStatus as error:
        return Progress(obj.name, obj.namespace, "Unknown", Reason.UNREADABLE_STATUS, str(error))


class Awaited:
    """The run that a wait is for: the latest one that was asked for, or else the next to begin."""

    def __init__(self, first: DaemonSetJob, now: datetime, *, next_run: bool = False) -> None:
        over = first.status.run == 0 or first.status.completion_time is not None
        is_asked = open_request(first, first.status.run) is not None
        superseded = next_run or is_asked or (over and _tick_is_owed(first, now))
        self._least_run = first.status.run + 1 if superseded else 0
        rerun, record = first.spec.rerun, first.status.record
        self._is_rerun = is_asked or bool(rerun and record and rerun.id != record.rerun_id)

    def progress(self, owner: DaemonSetJob) -> Progress:
        """It is `finished` only if the awaited run is, or if the spec lets none begin."""
        seen = progress(owner)
        others_wait = seen.phase == Phase.SCHEDULED or seen.reason == Reason.STATUS_LOST
        if self._is_rerun and others_wait and seen.run >= self._least_run:
            # After a rerun of some nodes, the object waits again for its first tick or its status.
            if seen.failed:
                return replace(seen, phase=Phase.FAILED, message="A node that was rerun failed")
            what = "status" if seen.reason == Reason.STATUS_LOST else "schedule"
            return replace(
                seen, phase=Phase.COMPLETE, message=f"The other nodes wait for the {what}"
            )
        blocked = seen.reason in REFUSED or (owner.spec.abort and seen.finished)
        if blocked or seen.run >= self._least_run or not seen.current:
            return seen
        if seen.phase == Phase.SUSPENDED or seen.run == 0:
            return seen
        return Progress(
            seen.name,
            seen.namespace,
            Phase.SCHEDULED if seen.next_schedule_time else Phase.PENDING,
            message=f"Waiting for a run after run {seen.run}",
            next_schedule_time=seen.next_schedule_time,
        )


def _tick_is_owed(owner: DaemonSetJob, now: datetime) -> bool:
    """Whether a schedule's last result is out of date: a tick is due, or the template is new."""
    status = owner.status
    if not owner.spec.schedule or status.record is None:
        return False
    due = status.next_schedule_time is not None and status.next_schedule_time <= now
    return due or status.phase == Phase.SCHEDULED or status.record.revision != owner.spec.revision
