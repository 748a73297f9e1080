"""Whether a node serves its cluster, which decides if maintenance may take out another."""

from typing import NamedTuple

from api.steps import Step
from controller.cache.facts import NodeFacts
from controller.planner.node_view import NodeView
from controller.store.records import FINISHED, NodeRecord


class Availability(NamedTuple):
    #: The node is one of those that `maxUnavailable` is about.
    matches: bool
    #: It matches, and is unready, cordoned or in a step.
    unavailable: bool
    #: This run has worked on it, and it is not `Ready`. The script may be the cause.
    down_after_turn: bool
    #: It is a control-plane node, and down for another reason than a step of this run.
    control_plane_down: bool


def availability_of(facts: NodeFacts, record: NodeRecord, node: NodeView) -> Availability:
    policy, settings = node.policy, node.policy.spec.maintenance
    matches, is_down = node.eligibility.matches, not (facts.ready or record.in_step)
    # No node begins while another owner has a claim under the lock, and the lock says so better.
    holds_lock = facts.claim and not node.claim and settings and facts.claim.lock == settings.lock
    is_out = (is_down or facts.unschedulable or record.in_step) and not holds_lock
    has_run = record.step and not (record.not_needed or record.step.is_before(Step.RUN))
    had_turn = bool(has_run) and record.phase in FINISHED and record.run >= policy.base
    return Availability(
        matches, matches and is_out, is_down and had_turn, is_down and facts.is_control_plane
    )
