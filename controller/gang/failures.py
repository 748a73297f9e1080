"""Finds the member that a gang's attempt fails for."""

import math
from collections.abc import Mapping

from api.reasons import Reason
from api.spec import Spec
from api.status import FailedNode, GangStatus
from controller.cache.facts import PodPhase
from controller.decision import Feedback
from controller.nodes import causes
from controller.nodes.eligibility import Placement
from controller.nodes.table import Entry
from controller.store.records import NodePhase
from controller.store.run import Run

_EDITED = causes.Cause(Reason.INTERRUPTED, "the spec changed before its Job was made")


def first(run: int, attempt: int, members: Mapping[str, Entry]) -> FailedNode | None:
    """Goes by the Pods' own times, since the others often fail just after, and are seen first."""
    failures = []
    for name, (observed, state, _) in members.items():
        jobs = [job for job in observed.jobs if (job.run, job.attempt) == (run, attempt)]
        pods = [pod for job in jobs for pod in observed.pods_of(job)]
        ends = [pod.finished for pod in pods if pod.finished and pod.phase == PodPhase.FAILED]
        cause = causes.failure_of(jobs[0], observed) if ends else state
        if ends or (state.record.phase is NodePhase.FAILED and state.reason != Reason.GANG_FAILED):
            when = 0 if cause.reason in causes.DISRUPTIONS else min(ends, default=math.inf)
            failure = FailedNode(name, cause.reason, cause.message, state.node_id)
            failures.append(((when, state.under_way, name), failure))
    return min(failures)[1] if failures else None


def absent(
    spec: Spec, run: Run, members: Mapping[str, Entry], placement: Placement, may_start: bool
) -> list[FailedNode]:
    """Returns the members that will get no Job, or have given theirs up."""
    if spec.abort:
        return []  # That ends the run, under its own name.
    is_unchanged = spec.gang and spec.gang.scheduler == (run.gang_objects or ())[-1].scheduler
    may_go_on, found = may_start and is_unchanged and spec.revision == run.revision, []
    for name, (observed, state, _) in members.items():
        has_left = state.record.phase in (NodePhase.PENDING, NodePhase.TERMINATING)
        if has_left or (state.ready and not may_go_on):
            eligibility = placement(observed.node) if observed.node and may_go_on else _EDITED
            why = eligibility if eligibility.reason else _EDITED
            found.append(FailedNode(name, why.reason, why.message, state.node_id))
    return found


def rejected(
    spec: Spec,
    run: int,
    gang: GangStatus,
    members: Mapping[str, Entry],
    feedback: Feedback,
    now: float,
) -> FailedNode | None:
    """Returns a member whose Job or Pod the server will not admit, while others wait for it."""
    for each in filter(None, [feedback.rejected_job, feedback.rejected_pod]):
        if each.node in members and (each.run, each.attempt) == (run, gang.attempt):
            state = members[each.node].state
            if state.ready or state.reason == Reason.POD_NOT_CREATED:
                return FailedNode(each.node, each.reason, each.message, state.node_id)
    # Any other error, such as a webhook's outage, is retried for a while.
    began = gang.start_time.timestamp() if gang.start_time else math.inf
    if feedback.error and spec.stuck_timeout_seconds and began + spec.stuck_timeout_seconds <= now:
        for name, (_, state, _) in members.items():
            if state.ready:
                return FailedNode(name, Reason.CREATE_REFUSED, feedback.error, state.node_id)
    return None
