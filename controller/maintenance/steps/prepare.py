"""`Prepare` runs a command on a node that is claimed, and still in service."""

from controller.maintenance.job_step import CommandStep

DEFINITION = CommandStep(lambda settings: settings.prepare)
