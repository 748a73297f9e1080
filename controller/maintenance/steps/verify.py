"""`Verify` runs a command that must succeed before the node is uncordoned."""

from controller.maintenance.job_step import CommandStep

DEFINITION = CommandStep(lambda settings: settings.verify)
