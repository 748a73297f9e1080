"""What cuts a run short: `activeDeadlineSeconds` and `abort`. Neither waits for a watch."""

from api.reasons import Reason
from controller.planner.rollout import Rollout


def enforce_deadline(rollout: Rollout) -> None:
    """Ends the run, which fails its unfinished nodes and so deletes their Jobs."""
    if not rollout.run.is_open:
        return
    nothing_to_show = rollout.inputs.problems or not rollout.desired
    if rollout.spec.abort and (rollout.unfinished or nothing_to_show):
        rollout.end(Reason.ABORTED)
    elif is_overdue(rollout):
        rollout.end(Reason.DEADLINE_EXCEEDED)


def deadline(rollout: Rollout) -> float | None:
    limit, run = rollout.spec.active_deadline_seconds, rollout.run
    if limit is None or run.start_time is None or not run.is_open:
        return None
    return run.start_time.timestamp() + limit


def is_overdue(rollout: Rollout) -> bool:
    """A run whose nodes all finished in time is not, however late that is seen."""
    limit = deadline(rollout)
    if limit is None or limit > rollout.now:
        return False
    states = *rollout.summary.under_way.values(), *rollout.deleted_states.values()
    last_jobs = [each.job for each in states if each.job and not each.in_maintenance]
    in_time = sum(0 < (job.finished or 0) <= limit for job in last_jobs)
    return rollout.unfinished > in_time or rollout.last_finish > limit
