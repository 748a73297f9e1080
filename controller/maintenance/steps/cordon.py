"""`Cordon` claims the Node. The write that makes the claim also cordons it."""

from controller.maintenance import claim
from controller.maintenance.step import MaintenanceStep, go_on
from controller.nodes.view import NodeView
from controller.store.records import NodeRecord


class CordonStep(MaintenanceStep):
    def result(self, node: NodeView) -> NodeRecord | None:
        return go_on(node, untouched=True) if claim.is_written(node) else None


DEFINITION = CordonStep()
