"""`Uncordon` puts the node back in service. The write that updates the claim also uncordons it."""

from controller.maintenance.step import MaintenanceStep
from controller.nodes.view import NodeView
from controller.store.records import NodeRecord


class UncordonStep(MaintenanceStep):
    def result(self, node: NodeView) -> NodeRecord:
        """Never gives up, because a failure would leave a verified node cordoned."""
        return super().result(node) or node.record


DEFINITION = UncordonStep()
