"""`Verify` runs a command that must succeed before the node is uncordoned."""

from controller.maintenance.job_step import CommandStep
from controller.nodes.view import NodeView
from controller.store.records import NodeRecord


class VerifyStep(CommandStep):
    def is_due(self, node: NodeView, record: NodeRecord) -> bool:
        """Also verifies a node that needed nothing, since `Check` may be wrong."""
        return True


DEFINITION = VerifyStep(lambda settings: settings.verify)
