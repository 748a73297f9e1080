"""`Settle` waits until the node has been `Ready` for `settleSeconds`, and its workloads are too."""

from api.reasons import Reason
from controller.cache.facts import NodeFacts
from controller.maintenance import claim
from controller.maintenance.step import MaintenanceStep
from controller.nodes.actions import Action, AwaitRecovery
from controller.nodes.causes import NO_CAUSE, Cause
from controller.nodes.machine import fail
from controller.nodes.view import NodeView
from controller.store.records import NodeRecord


class SettleStep(MaintenanceStep):
    def act(self, node: NodeView, facts: NodeFacts, is_clear: bool) -> Action | None:
        return AwaitRecovery(facts, claim.identity(node)) if _awaits_workloads(node) else None

    def result(self, node: NodeView) -> NodeRecord | None:
        settled, progress = _settled_at(node), claim.progress(node)
        if settled is None or not node.is_past(settled):
            return None
        if not _awaits_workloads(node):
            return super().result(node)
        if progress is None or progress.at < settled:
            return None
        if not progress.remaining:
            return super().result(node)
        is_over = progress.at >= node.record.since + node.settings.recover_timeout_seconds
        return fail(node, Reason.WORKLOADS_NOT_RECOVERED) if is_over else None

    def until(self, node: NodeView) -> float | None:
        if _awaits_workloads(node):
            limit = node.record.since + node.settings.recover_timeout_seconds
            return max(limit, _settled_at(node) or 0)
        return _settled_at(node)

    def waits_for(self, node: NodeView) -> str:
        if _awaits_workloads(node):
            progress = claim.progress(node)
            return progress.remaining if progress else ""
        return f"the node must {'stay' if node.is_ready else 'become'} Ready"

    def why_stalled(self, node: NodeView) -> Cause:
        if not claim.is_written(node):
            return super().why_stalled(node)
        if _awaits_workloads(node):
            return NO_CAUSE
        since = node.record.since + node.settings.settle_seconds
        return Cause(Reason.NODE_NOT_READY, "the node has not stayed Ready", since=since)

    def timers(self, node: NodeView) -> list[float]:
        return [*super().timers(node), _settled_at(node) or 0]


def _settled_at(node: NodeView) -> float | None:
    """Returns when the node will have been `Ready` for long enough, or None while it is not."""
    if node.facts is None or node.facts.ready_since is None:
        return None
    seconds = node.settings.settle_seconds
    return max(node.record.since, node.facts.ready_since) + seconds if seconds else 0


def _awaits_workloads(node: NodeView) -> bool:
    settled = _settled_at(node)
    return bool(node.claim and node.claim.survey) and settled is not None and node.is_past(settled)


DEFINITION = SettleStep()
