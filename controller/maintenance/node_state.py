"""Runs a node's state machine, and adds to its state what claims and steps mean for it."""

import math

from msgspec.structs import replace

from api.reasons import Reason
from api.status import NodeStatus
from api.steps import Step
from controller.cache.facts import NodeFacts
from controller.maintenance import ending, resume
from controller.maintenance.availability import availability_of, awaits_control_plane
from controller.maintenance.step import definition_of
from controller.nodes.causes import Cause
from controller.nodes.machine import Steps, advance
from controller.nodes.plain_run import PLAIN_RUN
from controller.nodes.state import NodeState, state_of
from controller.nodes.view import NodeView
from controller.store.records import NodePhase

# Any object needs both: its spec can gain or lose `maintenance` while nodes are at work.
_STEPS: Steps = {**PLAIN_RUN, **{step: definition_of(step) for step in Step}}
# These fields of a state say what is to be done, and not what the node's result is.
_DUE = "actions", "deletes", "adopts", "terminating", "wake", "needs_live_read"


def next_state(node: NodeView) -> NodeState:
    """Evaluates one node. Given the record of its own result, it returns that result again."""
    if node.claim:
        node = node.with_record(resume.recover(node, node.claim))
    node, step = advance(node, _STEPS)
    if node.record.untouched and ending.may_be_touched(node):
        node = node.with_record(replace(node.record, untouched=False))
    if node.record.awaits_on_success:
        node = node.with_record(ending.await_on_success(node))
    node, cleanup = _follow_cleanup(node)
    state = state_of(node, step, ending.timers(node))
    state = _in_step(node, state) if node.in_step else _in_no_step(node, state, cleanup)
    if not (node.facts and node.policy.spec.maintenance):
        return state
    found = availability_of(node, node.facts)
    return replace(state, availability=found, holds_slot=state.holds_slot or found.down_after_turn)


def _follow_cleanup(node: NodeView) -> tuple[NodeView, NodeView]:
    """Returns the node, and the node as its `Cleanup` sees it. Mostly those are the same."""
    record = node.record
    if not (node.claim and ending.owes_cleanup(node)):
        is_waiting = record.phase is NodePhase.PENDING
        node = node.with_record(replace(record, since=0)) if is_waiting and record.since else node
        return node, node
    claim = node.claim
    node = node.with_record(replace(record, since=record.since or math.ceil(node.now)))
    cleanup, _ = advance(ending.cleanup_view(node, claim), _STEPS)
    if record.phase is not NodePhase.PENDING:
        return node, cleanup
    if cleanup.record.phase is NodePhase.FAILED and claim.uid == node.policy.uid:
        return node.with_record(replace(cleanup.record, stage=record.stage)), cleanup
    # Its next `Cleanup` needs another name than this one, even if the claim was another object's.
    withdrawn = max(record.withdrawn, claim.cleanup)
    return node.with_record(replace(node.record, withdrawn=withdrawn)), cleanup


def _in_step(node: NodeView, state: NodeState) -> NodeState:
    step = definition_of(node.step)
    is_clear = not (state.terminating or node.running or node.leftovers_since)
    action = step.action(node, is_clear)
    state = replace(state, is_claimed=bool(node.claim), in_maintenance=True)
    return replace(state, until=step.until(node), actions=(action,) if action else ())


def _in_no_step(node: NodeView, state: NodeState, cleanup: NodeView) -> NodeState:
    """Applies the Node's claim, ours or another's, to a node that is before or past its steps."""
    record, facts, claim = node.record, node.facts, node.claim
    is_ours = record.step or record.reason == Reason.ON_SUCCESS_REFUSED
    if is_ours and record.phase is NodePhase.FAILED:
        state = replace(state, reason=record.reason, message=ending.why_failed(node))
    if claim:
        state = replace(state, is_claimed=True)
    if record.awaits_on_success or (claim and not claim.reason):
        state = replace(state, under_way=True, holds_slot=True, in_maintenance=True)
        if not cleanup.in_step:
            # Until the claim has ended, only its Job may tell how the `Cleanup` went.
            kept = tuple(j for j in state.deletes if not (j.step is Step.CLEANUP and j.finished))
            state = replace(state, deletes=kept if claim and claim.cleanup else state.deletes)
            return replace(state, ready=False, actions=ending.actions(node, state.message, cleanup))
        step = _in_step(cleanup, state_of(cleanup, definition_of(Step.CLEANUP)))
        due = {name: getattr(step, name) for name in _DUE}
        return replace(state, ready=False, **due)
    is_due = state.status is NodeStatus.PENDING and not state.excluded
    if claim and not is_due:
        return replace(state, holds_slot=True, out_of_service=True)
    may_wait = is_due and not (state.under_way or record.member)
    if facts and may_wait and (why := _why_passed_over(node, facts)):
        return replace(state, ready=False, passed_over=True, reason=why.reason, message=why.message)
    return state


def _why_passed_over(node: NodeView, facts: NodeFacts) -> Cause | None:
    """Returns why a node that has not begun must wait for someone else's sake."""
    settings = node.policy.spec.maintenance
    # Any script waits for another owner's steps, since a reboot would cut it short.
    if (claim := facts.claim) and not node.claim and (settings or facts.is_in_maintenance):
        reason = Reason.LOCK if settings and claim.lock == settings.lock else Reason.BLOCKED
        return Cause(reason, f"is claimed by {claim.owner}")
    if settings is None:
        return None
    if node.claim and not facts.ready:
        return Cause(Reason.BLOCKED, f"was left in {node.claim.step}, and is not Ready yet")
    if why := awaits_control_plane(node):
        return Cause(Reason.NODES_UNAVAILABLE, why)
    return Cause(Reason.BLOCKED, node.observed.blocked_by) if node.observed.blocked_by else None
