"""What the claim on a Node should say while the node is in a step."""

from api.claim import Claim
from api.steps import NodeIs, Step
from controller.nodes.view import NodeView
from controller.store.records import NodePhase


def needs_claim(node: NodeView) -> bool:
    """Says whether the step is one of a claimed node. A node that needed nothing is never one."""
    return node.step.node_is is not NodeIs.UNCLAIMED and not node.record.not_needed


def wanted_claim(node: NodeView) -> Claim:
    """Returns what the Node should say. It names a step with a Job only once that Job exists."""
    policy, record, old = node.policy, node.record, node.claim
    step = record.resumes_at or node.step
    awaits_job = record.phase is NodePhase.STARTING or record.resumes_at is not None
    if awaits_job and old and not old.reason and old.step.is_before(step):
        step = old.step
    settles_at = 0 if step.is_cordoned else record.since + node.settings.settle_seconds
    owner = policy.owner, policy.uid, record.run
    return Claim(*owner, step, policy.revision, node.settings.lock, settles_at=settles_at)


def is_written(node: NodeView) -> bool:
    """Says whether the Node shows the step. None acts before that, since its owner may go."""
    if not needs_claim(node):
        return True
    if not (node.facts and node.claim and node.claim.says(wanted_claim(node))):
        return False
    return node.facts.unschedulable or not node.step.is_cordoned


def can_go_back(node: NodeView) -> bool:
    """Says whether the node may still go back to waiting, since nothing has been done to it."""
    awaits_job = node.record.phase is NodePhase.STARTING
    return node.step is Step.CORDON or (node.step.node_is is NodeIs.UNCLAIMED and awaits_job)


def cordons(node: NodeView) -> int:
    return node.claim.cordons if node.claim else 0
