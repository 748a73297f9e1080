"""A node's state machine: from its record and what is observed, to its state."""

from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from controller.cache.facts import JobFacts, Observed
from controller.planner import causes, step_state, steps
from controller.planner.actions import Action
from controller.planner.availability import Availability, availability_of
from controller.planner.causes import Cause
from controller.planner.node_view import NodeView, Policy
from controller.planner.run import GANG_FAILED, TEARDOWNS
from controller.planner.step_view import StepView
from controller.planner.transitions import is_blocked, transition
from controller.store.records import FINISHED, UNDER_WAY, NodeRecord
from controller.store.records import NodePhase as Phase
from kubeclient import Selector

# The counts of the status.
PENDING, ACTIVE, SUCCEEDED, FAILED, SKIPPED = "Pending", "Active", "Succeeded", "Failed", "Skipped"


class Group(NamedTuple):
    """The nodes that may be under way together."""

    #: From 1. Nodes that were left out of service come first, as stage 0.
    stage: int = 1
    #: Their last maintenance failed before `Run`. Were they first, no run would get past them.
    goes_last: bool = False
    #: The value of the label that `topologyKey` names.
    domain: str = ""


_ALL_NODES = Group()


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
    #: It keeps its slot, and nothing that this run does will free that.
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
    group: Group = _ALL_NODES
    #: Skipped, and its stage waits for it.
    holds_stage: bool = False
    #: Pending, and passed over for another owner's claim or for a Pod.
    passed_over: bool = False
    is_claimed: bool = False
    #: In a step, or the Node does not show its end yet. A new run waits for that.
    in_maintenance: bool = False
    #: When its step's time is up.
    until: float | None = None
    #: Only under `maintenance`.
    availability: Availability | None = None
    actions: tuple[Action, ...] = ()


def next_state(
    record: NodeRecord, observed: Observed, policy: Policy, now: float, read_at: float
) -> NodeState:
    """Pure. Given its own result's record, it returns that record."""
    node = NodeView(record, observed, policy, now, read_at)
    if record.step or node.claim:
        record = replace(steps.advance(record, node), stage=record.stage)
        observed = step_state.without_past_reboot(observed, record)
        node = NodeView(record, observed, policy, now, read_at)
    state = _in_step(record, node) if record.in_step else _with_job(record, node)
    spec, facts = policy.spec, observed.node
    has_claim = facts and facts.claim
    if not record.in_step and (has_claim or spec.writes_nodes or state.record.awaits_on_success):
        state = _around_maintenance(state, node)
    if facts and spec.maintenance:
        found = availability_of(facts, state.record, node)
        holds_slot = state.holds_slot or found.down_after_turn
        state = replace(state, availability=found, holds_slot=holds_slot)
    is_ordered = node.claim or record.goes_last or spec.stages or spec.topology_key
    return _placed(state, node) if is_ordered else state


def _with_job(record: NodeRecord, node: NodeView) -> NodeState:
    """Of a node that is in no step of maintenance."""
    observed, now, stage = node.observed, node.now, record.stage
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
        stage=stage,
    )
    if record.awaits_on_success:
        record = step_state.await_on_success(record, node)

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
        wake=node.next_change(record, ends_of_waits),
        **_housekeeping(observed, unwanted),
    )


def _in_step(record: NodeRecord, node: NodeView) -> NodeState:
    observed, backs_off = node.observed, node.running and node.running.pod_backoff
    waits = backs_off or StepView(record, node).script_has_rebooted
    record = replace(record, waiting_since=node.waiting_since if waits else 0, process=0)
    view = StepView(record, node)
    unwanted = [j for j in observed.jobs if not j.deleted and step_state.must_go(j, view)]
    is_clear = not (unwanted or node.running or node.leftovers_since)
    action, cause = step_state.step_action(view, is_clear), step_state.awaited(view)
    ends_of_waits = view.ends_of_waits()
    return NodeState(
        record,
        ACTIVE,
        cause.reason,
        cause.message,
        view.job,
        under_way=True,
        holds_slot=True,
        needs_live_read=node.needs_live_read(ends_of_waits),
        wake=node.next_change(record, ends_of_waits),
        is_claimed=bool(node.claim),
        in_maintenance=True,
        until=None if view.is_tentative else view.until,
        actions=(action,) if action else (),
        **_housekeeping(observed, unwanted),
    )


def _housekeeping(observed: Observed, unwanted: list[JobFacts]) -> dict[str, Any]:
    return {
        "deletes": tuple(job for job in unwanted if job.owner_uid),
        "adopts": tuple(job for job in observed.jobs if not (job.owner_uid or job.deleted)),
        "terminating": len(unwanted) + sum(bool(j.deleted and not j.gone) for j in observed.jobs),
    }


def _around_maintenance(state: NodeState, node: NodeView) -> NodeState:
    """Before a node's steps and after them, its claim or someone else's decides what it may do."""
    record, claim, is_due = state.record, node.claim, state.status == PENDING and not state.excluded
    state = replace(state, is_claimed=bool(claim))
    if record.awaits_on_success or (claim and not claim.reason):
        actions = step_state.closing_actions(record, node, Cause(state.reason, state.message))
        busy = {"under_way": True, "holds_slot": True, "in_maintenance": True}
        return replace(state, ready=False, actions=actions, **busy)
    if claim and not is_due:
        return replace(state, holds_slot=True, out_of_service=True)
    may_wait = is_due and not (state.under_way or record.member)
    if may_wait and (cause := step_state.passed_over(node)).reason:
        why = {"reason": cause.reason, "message": cause.message}
        return replace(state, ready=False, passed_over=True, **why)
    return state


def _placed(state: NodeState, node: NodeView) -> NodeState:
    spec, facts, record = node.policy.spec, node.observed.node, state.record
    if facts is None:
        return state
    last = len(spec.stages) + 1
    stage = min(record.stage or last, last)
    takes_the_rest = stage == last or spec.stages[stage - 1].takes_every_node
    waited_for = state.status == SKIPPED and not (takes_the_rest or node.is_excluded(record))
    holds_stage = (
        waited_for
        and not node.policy.invalid
        and Selector.from_spec(spec.stages[stage - 1].node_selector).matches(facts.labels)
    )
    is_taken_up = node.claim and state.status == PENDING
    domain = facts.labels.get(spec.topology_key, "")
    group = Group(0 if is_taken_up else stage, record.goes_last, domain)
    return replace(state, group=group, holds_stage=holds_stage)


def _must_go(job: JobFacts, current: JobFacts | None, record: NodeRecord, node: NodeView) -> bool:
    policy, is_current = node.policy, current is not None and job.uid == current.uid
    if node.is_deleted or job not in node.jobs:
        return True
    if job.finished is not None:
        expired = policy.job_ttl is not None and job.finished + policy.job_ttl <= node.now
        earlier = step_state.is_superseded(job, record) if record.step else not is_current
        superseded = record.phase in FINISHED and earlier
        recorded = not (is_current and record.phase in UNDER_WAY)
        is_done_with = policy.may_clean_up and (expired or not node.eligibility.keeps)
        return recorded and (superseded or is_done_with)
    # A deadline, an abort, a stuck node and a duplicate Job all end here.
    if job.unrecorded or job is not node.running or record.phase in (*FINISHED, Phase.TERMINATING):
        return True
    # A Job of an earlier run is left to finish, if it can. That of a gang's member cannot alone.
    hopeless = bool(job.member) or node.is_stuck or causes.cannot_begin(job, node.observed)
    stopped = policy.spec.abort or bool(policy.teardown)
    return not is_current and (hopeless or stopped or node.gives_up_unwanted)


def _describe(record: NodeRecord, job: JobFacts | None, node: NodeView) -> tuple[str, Cause]:
    eligibility = node.eligibility
    match record.phase:
        case Phase.SUCCEEDED:
            return SUCCEEDED, Cause("NotNeeded" if record.not_needed else "")
        case Phase.FAILED if record.step or record.reason == step_state.ON_SUCCESS_REFUSED:
            return FAILED, step_state.step_failure(record, job, node)
        case Phase.FAILED:
            return FAILED, _failure(record, job, node)
        case Phase.RUNNING if job is None or job.running or job.finished:
            return ACTIVE, node.obstacle
        case Phase.PENDING if _earlier_failure_stands(record, node):
            why = f", and {eligibility.message}" if eligibility.message else ""
            return FAILED, Cause(record.earlier_failure, f"failed in an earlier run{why}")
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


def _earlier_failure_stands(record: NodeRecord, node: NodeView) -> bool:
    """Whether the run has ended without the node, and is not about to reopen for it."""
    if not record.earlier_failure or node.policy.is_open or node.is_deleted:
        return False
    return bool(node.eligibility.reason) or not node.policy.reopens


def _failure(record: NodeRecord, job: JobFacts | None, node: NodeView) -> Cause:
    """The record keeps only a code for the reason. The Job and its Pod say more while they last."""
    if record.reason == GANG_FAILED:
        return Cause(record.reason, causes.describe_failure(record))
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
