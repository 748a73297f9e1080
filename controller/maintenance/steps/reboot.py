"""`Reboot` waits until the node is `Ready` with a new boot id. Its Job's result tells nothing."""

import math
from typing import Any

from msgspec.structs import replace

from api.spec import Maintenance, Reboot
from api.steps import Step
from controller.cache.facts import JobFacts, NodeFacts
from controller.maintenance.job_step import run_instead
from controller.maintenance.rebooting_step import (
    ONCE_A_BOOT,
    RebootingStep,
    has_rebooted,
    pass_boot_id,
)
from controller.maintenance.step import go_on
from controller.nodes.machine import fail
from controller.nodes.view import NodeView
from controller.store.records import NodePhase, NodeRecord


class RebootStep(RebootingStep):
    def is_enabled(self, settings: Maintenance) -> bool:
        return settings.reboot is not None

    def has_job(self, settings: Maintenance) -> bool:
        return bool(settings.reboot and settings.reboot.command)

    def adapt_job(self, job: dict[str, Any], node: NodeFacts, settings: Maintenance) -> None:
        reboot = settings.reboot or Reboot()
        command = ["sh", "-c", ONCE_A_BOOT, "reboot", *reboot.command]
        run_instead(job, command, reboot.timeout_seconds)
        pass_boot_id(job, node, Step.REBOOT)

    def on_job_seen(self, node: NodeView, job: JobFacts) -> NodeRecord:
        return replace(super().on_job_seen(node, job), since=math.ceil(node.now))

    def on_success(self, node: NodeView) -> None:
        return None

    def result(self, node: NodeView) -> NodeRecord | None:
        if not (has_rebooted(node) and node.is_ready):
            return None
        return fail(node, node.policy.teardown) if node.policy.teardown else go_on(node)

    def rebooting_since(self, node: NodeView) -> float | None:
        return node.record.since if node.record.phase is NodePhase.RUNNING else None

    def can_be_torn_down(self, node: NodeView) -> bool:
        """Waits for a reboot that may have begun, since deleting its Job would not cancel it."""
        return not (self.rebooting_since(node) or (node.claim and node.claim.step is Step.REBOOT))

    def must_go(self, node: NodeView, job: JobFacts) -> bool:
        """Leaves a script that reboots its node to do so."""
        if node.settings.reboots_by_job and not has_rebooted(node):
            return node.is_superseded(job)
        return super().must_go(node, job)


DEFINITION = RebootStep()
