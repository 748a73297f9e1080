"""`Cleanup` runs a command on a node that is in service again.

A node that has failed, or has gone back to waiting, takes it too: see `ending.cleanup_view`.
"""

from controller.maintenance.job_step import CommandStep
from controller.nodes.view import NodeView
from controller.store.records import NodeRecord


class CleanupStep(CommandStep):
    def is_due(self, node: NodeView, record: NodeRecord) -> bool:
        return bool(node.claim and node.claim.cleanup)


DEFINITION = CleanupStep(lambda settings: settings.cleanup)
