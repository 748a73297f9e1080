"""A node's state machine: from its record and what is observed, to its state."""

import msgspec
from msgspec.structs import replace

from controller.cache.facts import JobFacts, Observed
from controller.planner import causes
from controller.planner.causes import Cause
from controller.planner.node_view import NodeView, Policy
from controller.planner.run import TEARDOWNS
from controller.planner.transitions import is_blocked, transition
from controller.store.records import FINISHED, UNDER_WAY, NodeRecord
from controller.store.records import NodePhase as Phase

# The counts of the status.
PENDING, ACTIVE, SUCCEEDED, FAILED, SKIPPED = "Pending", "Active", "Succeeded", "Failed", "Skipped"


class NodeState(msgspec.Struct, frozen=True, gc=False):
    record: NodeRecord
    #: Which count the node is in. Empty for one that is no part of the run.
    status: str = ""
    reason: str = ""
    message: str = ""
    #: The Job of the record's attempt.
    job: JobFacts | None = None
    #: A Job may be at work, whose result the run waits for.
    under_way: bool = False
    holds_slot: bool = False
    #: It has held its slot for the stuck timeout, unreachable.
    out_of_service: bool = False
    #: Pending, and left out of a rerun of named nodes.
    excluded: bool = False
    #: It could start, if it had a slot.
    ready: bool = False
    needs_live_read: bool = False
    #: Jobs that must go now, and orphans to adopt.
    deletes: tuple[JobFacts, ...] = ()
    adopts: tuple[JobFacts, ...] = ()
    terminating: int = 0
    #: When the state can change without an event.
    wake: float | None = None


def next_state(
    record: NodeRecord, observed: Observed, policy: Policy, now: float, read_at: float
) -> NodeState:
    """Pure. Given its own result's record, it returns that record."""
    node = NodeView(observed, policy, now, read_at, record.waiting_since)
    out_of_service = node.went_down_under_our_pod or (
        record.out_of_service and node.unreachable_since is not None
    )
    before = None
    while record.phase is not before:
        before = record.phase
        record = transition(replace(record, out_of_service=out_of_service), node)
    job_waits = node.is_unwanted or (node.running and node.running.pod_backoff)
    waits = is_blocked(record, node) or (job_waits and record.phase not in FINISHED)
    record = replace(
        record,
        out_of_service=out_of_service,
        retry_at=record.retry_at if record.retry_at > now else 0,
        waiting_since=node.waiting_since if waits else 0,
        process=record.process if record.phase is Phase.STARTING else 0,
    )

    job = node.current_job(record)
    unwanted = [each for each in observed.jobs if not each.deleted]
    unwanted = [each for each in unwanted if _must_go(each, job, record, node)]
    status, cause = _describe(record, job, node)
    under_way = record.phase in UNDER_WAY and not (record.phase is Phase.STARTING and node.all_seen)
    excluded = status == PENDING and not under_way and node.is_excluded(record)
    busy = bool(under_way or unwanted or node.running or observed.needs_live_read)
    left_since = node.leftovers_since
    holds_slot = busy or (left_since is not None and not node.timed_out(left_since))
    held_back = excluded or record.retry_at or node.eligibility.reason or out_of_service
    ends_of_waits = node.ends_of_waits(record, job)
    return NodeState(
        record,
        status,
        cause.reason,
        cause.message,
        job,
        under_way,
        holds_slot=out_of_service or observed.needs_live_read or (holds_slot and not record.stuck),
        out_of_service=out_of_service and node.timed_out(node.unreachable_since),
        excluded=excluded,
        ready=status == PENDING and not (busy or held_back or left_since),
        needs_live_read=node.needs_live_read(ends_of_waits),
        deletes=tuple(each for each in unwanted if each.owner_uid),
        adopts=tuple(each for each in observed.jobs if not (each.owner_uid or each.deleted)),
        terminating=len(unwanted) + sum(bool(j.deleted and not j.gone) for j in observed.jobs),
        wake=node.next_change(record, ends_of_waits),
    )


def _must_go(job: JobFacts, current: JobFacts | None, record: NodeRecord, node: NodeView) -> bool:
    policy, is_current = node.policy, current is not None and job.uid == current.uid
    if node.is_deleted or job not in node.jobs:
        return True
    if job.finished is not None:
        expired = policy.job_ttl is not None and job.finished + policy.job_ttl <= node.now
        superseded = record.phase in FINISHED and not is_current
        recorded = not (is_current and record.phase in UNDER_WAY)
        return recorded and (expired or superseded or not node.eligibility.keeps)
    # A deadline, an abort, a stuck node and a duplicate Job all end here.
    if job is not node.running or record.phase in (*FINISHED, Phase.TERMINATING):
        return True
    # A Job of an earlier run is left to finish, if it can.
    hopeless = node.is_stuck or causes.cannot_begin(job, node.observed)
    stopped = policy.spec.abort or bool(policy.teardown)
    return not is_current and (hopeless or stopped or node.gives_up_unwanted)


def _describe(record: NodeRecord, job: JobFacts | None, node: NodeView) -> tuple[str, Cause]:
    eligibility = node.eligibility
    match record.phase:
        case Phase.SUCCEEDED:
            return SUCCEEDED, Cause()
        case Phase.FAILED:
            return FAILED, _failure(record, job, node)
        case Phase.RUNNING if job is None or job.running or job.finished:
            return ACTIVE, node.obstacle
    if eligibility.reason:
        status = PENDING if record.reason else SKIPPED if eligibility.selected else ""
        return status, Cause(eligibility.reason, eligibility.message)
    if node.running and record.phase is not Phase.TERMINATING:
        message = f"Job {node.running.name} of an earlier run has not finished"
        return PENDING, Cause("WaitingForOldJob", message)
    if not record.retry_at and (blocker := causes.blocker(record, node.observed)).reason:
        return PENDING, blocker
    if record.phase is Phase.RETRYING:
        return PENDING, Cause("WaitingToRetry", causes.describe_failure(record))
    return PENDING, Cause("Starting" if record.phase is Phase.STARTING else "")


def _failure(record: NodeRecord, job: JobFacts | None, node: NodeView) -> Cause:
    """The record keeps only a code for the reason. The Job and its Pod say more while they last."""
    if record.stuck:
        cause = node.obstacle if node.running else causes.blocker(record, node.observed)
        if cause.reason and record.reason in (cause.reason, "JobFailed"):
            return cause
    elif job and job.finished and not job.succeeded:
        if (cause := causes.failure_of(job, node.observed)).reason != causes.BACKOFF_LIMIT or (
            record.reason == causes.BACKOFF_LIMIT
        ):
            return cause
    elif record.reason in TEARDOWNS:
        return Cause(record.reason, "cut short")
    return Cause(record.reason, causes.describe_failure(record))
