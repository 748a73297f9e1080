"""`RebootCheck` asks, after the script, whether the node needs its reboot."""

from api.steps import Step
from controller.maintenance.check_step import CheckStep
from controller.maintenance.step import go_on

DEFINITION = CheckStep(
    lambda settings: settings.reboot.only_if if settings.reboot else None,
    lambda node: go_on(node, skip=Step.REBOOT),
)
