"""What ends a run: its last node, a limit, `activeDeadlineSeconds` or `abort`."""

from datetime import datetime

from msgspec.structs import replace

from api.reasons import Reason
from api.spec import Spec
from api.status import GangPhase, NodeStatus
from api.types import DaemonSetJob
from controller.decision import Change
from controller.gang.attempts import ended_with_run
from controller.nodes.progress import Progress
from controller.nodes.totals import Totals
from controller.store.run import Run


def end(run: Run, outcome: str, generation: int, now: datetime) -> Change:
    """Ends the run. If that is a teardown, the nodes then fail, and their Jobs are deleted."""
    ended = None if outcome == Reason.STATUS_LOST else now.replace(microsecond=0)
    if not run.status_lost:
        run = replace(run, only_from=0, returns_to="")
    run = replace(run, outcome=outcome, ended_generation=generation, completion_time=ended)
    return Change(replace(run, gang=ended_with_run(run.gang)))


def deadline_of(spec: Spec, start_time: datetime | None) -> float | None:
    limit = spec.active_deadline_seconds
    return None if limit is None or start_time is None else start_time.timestamp() + limit


def is_overdue(spec: Spec, run: Run, unfinished: int, totals: Totals, now: float) -> bool:
    """Says whether a node was unfinished at the deadline. To be seen late is not to be late."""
    deadline = deadline_of(spec, run.start_time)
    if deadline is None or deadline > now:
        return False
    states = *totals.under_way.values(), *totals.deleted.values()
    last_jobs = [each.job for each in states if each.job and not each.in_maintenance]
    in_time = sum(1 for job in last_jobs if 0 < (job.finished or 0) <= deadline)
    return unfinished > in_time or run.last_finish > deadline


def end_if_finished(
    owner: DaemonSetJob, run: Run, progress: Progress, totals: Totals, reopens: bool, now: datetime
) -> Change | None:
    """Ends an open run that has no node at work, and will start none."""
    succeeded = totals.counts[NodeStatus.SUCCEEDED]
    if progress.stop:
        waits_on = run.returns_to == Reason.SCHEDULED or (run.status_lost and not progress.pending)
        outcome = run.returns_to if waits_on else progress.stop
    elif progress.pending:
        return None
    elif run.status_lost and 0 < succeeded == totals.counts.total():
        run = replace(run, only_from=0, returns_to="")  # Nothing is unknown any more.
        outcome = _outcome(run, progress.failed, totals)
    elif run.status_lost or (run.returns_to and succeeded < progress.desired):
        outcome = run.returns_to
    elif totals.excluded and reopens:  # These came late, and would reopen the run at once.
        return Change(replace(run, only_from=0))
    else:
        outcome = _outcome(run, progress.failed, totals)
    return end(run, outcome, owner.generation, now)


def expiry_of(spec: Spec, run: Run, totals: Totals) -> float | None:
    """Returns when `ttlSecondsAfterFinished` deletes the DaemonSetJob."""
    ttl, is_needed = spec.ttl_seconds_after_finished, totals.claimed or totals.in_maintenance
    if ttl is None or run.completion_time is None or run.held or is_needed:
        return None
    return run.completion_time.timestamp() + ttl


def _outcome(run: Run, failed: int, totals: Totals) -> Reason:
    gang_failed = run.gang_phase not in (None, GangPhase.PENDING, GangPhase.SUCCEEDED)
    if failed or totals.failed_before or gang_failed:
        return Reason.NODES_FAILED
    if totals.claimed:
        return Reason.NODES_OUT_OF_SERVICE
    if totals.counts[NodeStatus.SUCCEEDED]:
        return Reason.COMPLETE
    if run.nodes_lost:
        return Reason.NODES_LOST
    return Reason.NODES_SKIPPED if totals.skipped else Reason.COMPLETE
