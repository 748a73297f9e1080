"""Runs a node's state machine, and adds to its state what claims and steps mean for it."""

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


def next_state(node: NodeView) -> NodeState:
    """Evaluates one node. Given the record of its own result, it returns that result again."""
    if node.claim:
        node = node.with_record(resume.recover(node, node.claim))
    node, step = advance(node, _STEPS)
    if node.record.untouched and ending.may_be_touched(node):
        node = node.with_record(replace(node.record, untouched=False))
    if node.record.awaits_on_success:
        node = node.with_record(ending.await_on_success(node))
    state = state_of(node, step, ending.timers(node))
    state = _in_step(node, state) if node.in_step else _in_no_step(node, state)
    if not (node.facts and node.policy.spec.maintenance):
        return state
    found = availability_of(node, node.facts)
    return replace(state, availability=found, holds_slot=state.holds_slot or found.down_after_turn)


def _in_step(node: NodeView, state: NodeState) -> NodeState:
    step = definition_of(node.step)
    is_clear = not (state.terminating or node.running or node.leftovers_since)
    action = step.action(node, is_clear)
    state = replace(state, is_claimed=bool(node.claim), in_maintenance=True)
    return replace(state, until=step.until(node), actions=(action,) if action else ())


def _in_no_step(node: NodeView, state: NodeState) -> NodeState:
    """Applies the Node's claim, ours or another's, to a node that is before or past its steps."""
    record, facts, claim = node.record, node.facts, node.claim
    is_ours = record.step or record.reason == Reason.ON_SUCCESS_REFUSED
    if is_ours and record.phase is NodePhase.FAILED:
        state = replace(state, reason=record.reason, message=ending.why_failed(node))
    if claim:
        state = replace(state, is_claimed=True)
    if record.awaits_on_success or (claim and not claim.reason):
        state = replace(state, under_way=True, holds_slot=True, in_maintenance=True)
        return replace(state, ready=False, actions=ending.actions(node, state.message))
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
    if awaits_control_plane(node):
        why = f"waits for the control-plane node {node.policy.control_plane_down}, which is down"
        return Cause(Reason.NODES_UNAVAILABLE, why)
    return Cause(Reason.BLOCKED, node.observed.blocked_by) if node.observed.blocked_by else None
