"""What the claim on a Node should say while the node is in a step."""

from msgspec.structs import replace

from api.claim import Claim
from api.steps import NodeIs, Step
from controller.cache.facts import StepProgress
from controller.nodes.view import NodeView
from controller.store.records import NodePhase


def needs_claim(node: NodeView) -> bool:
    """Says whether the step is one of a claimed node. A node that needed nothing is never one."""
    if node.step.node_is is NodeIs.CLAIMED and node.record.phase is NodePhase.STARTING:
        return node.claim is not None  # A new claim says that `Prepare` has begun.
    return node.step.node_is is not NodeIs.UNCLAIMED and not node.record.not_needed


def makes_claim(node: NodeView) -> bool:
    """Says whether the lack of a claim means that it is yet to be made, and not a release."""
    if node.step is Step.PREPARE:
        return bool(node.job and node.job.unrecorded)
    return node.step is Step.CORDON and node.settings.prepare is None


def wanted_claim(node: NodeView) -> Claim:
    """Returns what the Node should say. It names a step with a Job only once that Job exists."""
    policy, record, old = node.policy, node.record, node.claim
    step = record.resumes_at or node.step
    awaits_job = record.phase is NodePhase.STARTING or record.resumes_at is not None
    if awaits_job and old and not old.reason and old.step.is_before(step):
        # After a failure, the node is back in service even while that Job cannot be made.
        step = Step.PREPARE if step is Step.CLEANUP and old.step.is_cordoned else old.step
    settings = node.settings
    claim = Claim(policy.owner, policy.uid, record.run, step, policy.revision, settings.lock)
    if step in (Step.UNCORDON, Step.SETTLE):
        return replace(claim, settles_at=record.since + settings.settle_seconds)
    is_owed = settings.cleanup and step.is_before(Step.UNCORDON)
    return replace(claim, cleanup=record.attempt_of(Step.CLEANUP)) if is_owed else claim


def is_written(node: NodeView) -> bool:
    """Says whether the Node shows the step. None acts before that, since its owner may go."""
    if not needs_claim(node):
        return True
    if not (node.facts and node.claim and node.claim.says(wanted_claim(node))):
        return False
    return node.facts.unschedulable or not node.step.is_cordoned


def can_go_back(node: NodeView) -> bool:
    """Says whether the node may still go back to waiting, since its step has yet to begin."""
    if node.step.is_before(Step.CORDON):
        return node.record.phase is NodePhase.STARTING or not is_written(node)
    return node.step is Step.CORDON


def cordons(node: NodeView) -> int:
    return node.claim.cordons if node.claim else 0


def identity(node: NodeView) -> tuple[int, ...]:
    """Returns what tells this pass through a step from any other, for a poll's result."""
    return node.record.run, node.step.code, node.record.since, cordons(node)


def progress(node: NodeView) -> StepProgress | None:
    """Returns what the last poll for the node's present step has found."""
    found = node.observed.progress
    return found if found and found.of == identity(node) else None
