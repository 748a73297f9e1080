"""What follows from a node's record once the machine has come to rest: its state."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from api.reasons import TEARDOWNS, Reason
from api.status import NodeStatus
from controller.cache.facts import JobFacts
from controller.nodes import causes
from controller.nodes.actions import Action
from controller.nodes.causes import Cause
from controller.nodes.machine import StepDefinition
from controller.nodes.view import NodeView
from controller.store.records import UNDER_WAY, NodeRecord
from controller.store.records import NodePhase as Phase
from kubeclient import Selector

#: How long a created Job may go unseen by the watch before a live read looks for it.
_EXPECTATION_SECONDS = 60


class Group(NamedTuple):
    """Names the nodes that may be under way together."""

    #: From 1. Nodes that were left out of service come first, as stage 0.
    stage: int = 1
    #: Their last maintenance failed before `Run`. Were they first, no run would get past them.
    goes_last: bool = False
    #: The value of the label that `topologyKey` names.
    domain: str = ""


class Availability(NamedTuple):
    """Says whether a node serves its cluster, which decides if another may be taken out."""

    #: The node is one of those that `maxUnavailable` is about.
    matches: bool
    #: It matches, and is unready, cordoned or in a step.
    unavailable: bool
    #: This run has worked on it, and it is not `Ready`. The script may be the cause.
    down_after_turn: bool
    #: It is a control-plane node, and down for another reason than a step of this run.
    control_plane_down: bool
    #: It is a control-plane node in maintenance, be that ours or under another lock.
    control_plane_at_work: bool


_ALL_NODES = Group()


class NodeState(msgspec.Struct, frozen=True, gc=False):
    """Holds a node's next record, and what follows from it. Only the record is stored."""

    record: NodeRecord
    #: Empty if no Node has the name.
    node_id: str
    #: Which count of the status the node is in. None if it is no part of the run.
    status: NodeStatus | None = None
    reason: str = ""
    message: str = ""
    #: The Job of the record's attempt.
    job: JobFacts | None = None
    #: A Job may be at work, whose result the run waits for.
    under_way: bool = False
    holds_slot: bool = False
    #: It keeps its slot, and nothing that this run does will free that.
    out_of_service: bool = False
    #: It is pending, and left out of a rerun of named nodes.
    excluded: bool = False
    #: It could start, if it had a slot.
    ready: bool = False
    needs_live_read: bool = False
    #: The Jobs that must go now, and the orphans to adopt.
    deletes: tuple[JobFacts, ...] = ()
    adopts: tuple[JobFacts, ...] = ()
    terminating: int = 0
    #: When the state can change without an event.
    wake: float | None = None
    group: Group = _ALL_NODES
    #: It is skipped, and its stage waits for it.
    holds_stage: bool = False

    # `maintenance/node_state.py` sets the rest.
    #: It is pending, and passed over for another owner's claim or for a Pod.
    passed_over: bool = False
    is_claimed: bool = False
    #: It is in a step, or the Node does not show its end yet. A new run waits for that.
    in_maintenance: bool = False
    #: When its step's time is up.
    until: float | None = None
    availability: Availability | None = None
    actions: tuple[Action, ...] = ()


def state_of(node: NodeView, step: StepDefinition, more_timers: Sequence[float] = ()) -> NodeState:
    """Returns the state of a node that `advance` has returned."""
    record, jobs, unread = node.record, node.observed.jobs, node.observed.needs_live_read
    unwanted = [job for job in jobs if not job.deleted and step.must_go(node, job)]
    status, cause = _describe(node, step)
    is_unsent = record.phase is Phase.STARTING and node.all_seen
    under_way = node.in_step or (record.phase in UNDER_WAY and not is_unsent)
    excluded = status is NodeStatus.PENDING and not under_way and node.is_excluded
    is_busy, left_since = (
        bool(under_way or unwanted or node.running or unread),
        node.leftovers_since,
    )
    is_occupied = is_busy or (left_since is not None and not node.timed_out(left_since))
    is_held_back = excluded or record.retry_at or node.eligibility.reason or node.out_of_service
    needs_live_read, wake = _next_look(node, [*step.timers(node), *more_timers])
    group, holds_stage = _place(node, status)
    return NodeState(
        record,
        node.facts.id if node.facts else "",
        status,
        cause.reason,
        cause.message,
        node.job,
        under_way,
        holds_slot=node.out_of_service or unread or (is_occupied and not record.stuck),
        out_of_service=node.out_of_service and node.timed_out(node.unreachable_since),
        excluded=excluded,
        ready=status is NodeStatus.PENDING and not (is_busy or is_held_back or left_since),
        needs_live_read=needs_live_read,
        deletes=tuple(job for job in unwanted if job.owner_uid),
        adopts=tuple(job for job in jobs if not (job.owner_uid or job.deleted)),
        terminating=len(unwanted) + sum(1 for job in jobs if job.deleted and not job.gone),
        wake=wake,
        group=group,
        holds_stage=holds_stage,
    )


def _next_look(node: NodeView, timers: list[float]) -> tuple[bool, float | None]:
    """Returns whether a wait needs a live read to end, and when the state next changes."""
    is_due = node.observed.needs_live_read or any(node.read_at < end <= node.now for end in timers)
    moments = [node.record.retry_at, *timers]
    for job in node.observed.jobs:
        if job.expected:
            moments.append(job.expected + _EXPECTATION_SECONDS)
            is_due = is_due or moments[-1] <= node.now
        if job.finished and not job.deleted and node.policy.job_ttl is not None:
            moments.append(job.finished + node.policy.job_ttl)
    return is_due, min((each for each in moments if node.now < each < math.inf), default=None)


def _place(node: NodeView, status: NodeStatus | None) -> tuple[Group, bool]:
    """Returns the node's group, and whether its stage waits for it although it is skipped."""
    spec, facts, record = node.policy.spec, node.facts, node.record
    if not (facts and (node.claim or record.goes_last or spec.stages or spec.topology_key)):
        return _ALL_NODES, False
    last = len(spec.stages) + 1
    stage = min(record.stage or last, last)
    takes_the_rest = stage == last or spec.stages[stage - 1].takes_every_node
    holds_stage = (
        status is NodeStatus.SKIPPED
        and node.eligibility.reason != Reason.SKIPPED
        and not (takes_the_rest or node.is_excluded or node.policy.invalid)
        and Selector.from_spec(spec.stages[stage - 1].node_selector).matches(facts.labels)
    )
    goes_first = node.claim and node.claim.reason and status is NodeStatus.PENDING
    domain = facts.labels.get(spec.topology_key, "")
    return Group(0 if goes_first else stage, record.goes_last, domain), holds_stage


def _describe(node: NodeView, step: StepDefinition) -> tuple[NodeStatus | None, Cause]:
    record, job, eligibility = node.record, node.job, node.eligibility
    if record.phase is Phase.SUCCEEDED:
        return NodeStatus.SUCCEEDED, Cause(Reason.NOT_NEEDED if record.not_needed else "")
    if record.phase is Phase.FAILED:
        return NodeStatus.FAILED, _why_failed(node)
    is_running = record.phase is Phase.RUNNING and (job is None or job.running or job.finished)
    if is_running or node.in_step:
        return NodeStatus.ACTIVE, step.describe(node)
    if record.phase is Phase.PENDING and _earlier_failure_stands(node):
        why = f", and {eligibility.message}" if eligibility.message else ""
        return NodeStatus.FAILED, Cause(record.earlier_failure, f"failed in an earlier run{why}")
    if not eligibility.reason:
        return NodeStatus.PENDING, _why_pending(node)
    status = NodeStatus.SKIPPED if eligibility.selected else None
    cause = Cause(eligibility.reason, eligibility.message)
    return NodeStatus.PENDING if record.reason else status, cause


def _why_pending(node: NodeView) -> Cause:
    record = node.record
    if node.running and record.phase is not Phase.TERMINATING:
        message = f"Job {node.running.name} of an earlier run has not finished"
        return Cause(Reason.WAITING_FOR_OLD_JOB, message)
    if not record.retry_at and (blocked := node.why_blocked).reason:
        return blocked
    if record.phase is Phase.RETRYING:
        return Cause(Reason.WAITING_TO_RETRY, causes.describe_failure(record))
    return Cause(Reason.STARTING if record.phase is Phase.STARTING else "")


def _earlier_failure_stands(node: NodeView) -> bool:
    """Says whether the run has ended without the node, and is not about to reopen for it."""
    if not node.record.earlier_failure or node.policy.is_open or node.is_deleted:
        return False
    return bool(node.eligibility.reason) or not node.policy.reopens


def _why_failed(node: NodeView) -> Cause:
    """Asks the Job and its Pod while they last, since the record keeps only a code."""
    record, job = node.record, node.job
    if record.stuck:
        cause = node.stall if node.running else node.why_blocked
        if cause.reason and record.reason in (cause.reason, Reason.JOB_FAILED):
            return cause
    elif job and job.finished and not job.succeeded and record.reason != Reason.GANG_FAILED:
        cause = causes.failure_of(job, node.observed)
        if cause.reason != Reason.BACKOFF_LIMIT_EXCEEDED or cause.reason == record.reason:
            return cause
    elif record.reason in TEARDOWNS:
        return Cause(record.reason, "cut short")
    return Cause(record.reason, causes.describe_failure(record))
