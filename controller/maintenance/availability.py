"""Whether a node serves its cluster, and whether another may be taken out beside it."""

from api.steps import Step
from controller.cache.facts import NodeFacts
from controller.nodes.state import Availability
from controller.nodes.view import NodeView
from controller.store.records import FINISHED


def availability_of(node: NodeView, facts: NodeFacts) -> Availability:
    record, settings = node.record, node.policy.spec.maintenance
    matches, is_down = node.eligibility.matches, not (facts.ready or node.in_step)
    # No node begins while another owner has a claim under the lock, and the lock says so better.
    holds_lock = facts.claim and not node.claim and settings and facts.claim.lock == settings.lock
    is_out = (is_down or facts.unschedulable or node.in_step) and not holds_lock
    has_run = record.step and not (record.not_needed or record.step.is_before(Step.RUN))
    had_turn = bool(has_run) and record.phase in FINISHED and record.run >= node.policy.base
    is_at_work = node.in_step or (facts.is_in_maintenance and not holds_lock)
    return Availability(
        matches=matches,
        unavailable=matches and is_out,
        down_after_turn=is_down and had_turn,
        control_plane_down=is_down and facts.is_control_plane,
        control_plane_at_work=is_at_work and facts.is_control_plane,
    )


def awaits_control_plane(node: NodeView) -> str:
    """Returns why taking this node out could cost the control plane its quorum, or ""."""
    facts, policy = node.facts, node.policy
    if not (facts and facts.is_control_plane):
        return ""
    if policy.control_plane_down and not (node.claim and node.claim.has_taken_out):
        return f"waits for the control-plane node {policy.control_plane_down}, which is down"
    if others := policy.control_plane_at_work - {facts.name}:
        return f"waits for the control-plane node {min(others)}, which is in maintenance"
    return ""
