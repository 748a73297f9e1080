"""`Check` asks whether the node needs its maintenance. One that does not stays in service."""

from controller.maintenance.check_step import CheckStep
from controller.maintenance.step import go_on

DEFINITION = CheckStep(lambda settings: settings.needed, lambda node: go_on(node, not_needed=True))
