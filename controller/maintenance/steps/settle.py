"""`Settle` waits until the node has been `Ready` for `settleSeconds`."""

from api.reasons import Reason
from controller.maintenance import claim
from controller.maintenance.step import MaintenanceStep
from controller.nodes.causes import Cause
from controller.nodes.view import NodeView
from controller.store.records import NodeRecord


class SettleStep(MaintenanceStep):
    def result(self, node: NodeView) -> NodeRecord | None:
        until = self.until(node)
        return super().result(node) if until is not None and node.is_past(until) else None

    def until(self, node: NodeView) -> float | None:
        if node.facts is None or node.facts.ready_since is None:
            return None
        seconds = node.settings.settle_seconds
        return max(node.record.since, node.facts.ready_since) + seconds if seconds else 0

    def waits_for(self, node: NodeView) -> str:
        return f"the node must {'stay' if node.is_ready else 'become'} Ready"

    def why_stalled(self, node: NodeView) -> Cause:
        if not claim.is_written(node):
            return super().why_stalled(node)
        since = node.record.since + node.settings.settle_seconds
        return Cause(Reason.NODE_NOT_READY, "the node has not stayed Ready", since=since)

    def timers(self, node: NodeView) -> list[float]:
        return [*super().timers(node), self.until(node) or 0]


DEFINITION = SettleStep()
