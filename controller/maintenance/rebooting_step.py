"""What the two steps that can take a node down have in common: `Run` and `Reboot`."""

import math
from abc import abstractmethod
from typing import Any

from msgspec.structs import replace

from api.defaults import containers_of
from api.labels import BOOT_ID_VARIABLE
from api.reasons import Reason
from api.spec import Reboot
from api.steps import Step
from controller.cache.facts import NodeFacts
from controller.maintenance import claim
from controller.maintenance.step import MaintenanceStep
from controller.nodes.causes import NO_CAUSE, Cause
from controller.nodes.machine import fail, with_time_taken
from controller.nodes.view import NodeView
from controller.store.records import NodePhase, NodeRecord

#: Runs its arguments only on the boot that the Pod was made for. A kubelet can start a Pod again
#: after a reboot, whatever its restart policy.
ONCE_A_BOOT = (
    "read -r boot </proc/sys/kernel/random/boot_id || exit; "
    f'[ "$boot" != "${BOOT_ID_VARIABLE}" ] || exec "$@"'
)


class RebootingStep(MaintenanceStep):
    """Needs a drained node, and gives a reboot `reboot.timeoutSeconds`."""

    @abstractmethod
    def rebooting_since(self, node: NodeView) -> float | None:
        """Returns when the node began to reboot, if it has."""

    def until(self, node: NodeView) -> float | None:
        since = self.rebooting_since(node)
        return since and since + (node.settings.reboot or Reboot()).timeout_seconds

    def waits_for(self, node: NodeView) -> str:
        if not self.rebooting_since(node):
            return super().waits_for(node)
        return f"waiting for {'the node to be Ready' if has_rebooted(node) else 'a new boot id'}"

    def outcome(self, node: NodeView) -> NodeRecord | None:
        if after := super().outcome(node):
            return after
        if (until := self.until(node)) and node.is_past(until):
            return replace(fail(node, Reason.REBOOT_TIMED_OUT), step=Step.REBOOT)
        if _needs_another_drain(node) and not node.policy.teardown:
            record = with_time_taken(node).at_step(
                Step.DRAIN, NodePhase.RUNNING, math.ceil(node.now)
            )
            return replace(record, resumes_at=node.step)
        return None

    def why_stalled(self, node: NodeView) -> Cause:
        is_rebooting = self.rebooting_since(node) and claim.is_written(node)
        return NO_CAUSE if is_rebooting else super().why_stalled(node)

    def timers(self, node: NodeView) -> list[float]:
        if until := self.until(node):
            return [until, *node.timeouts(self.why_stalled(node).since)]
        return super().timers(node)


def has_rebooted(node: NodeView) -> bool:
    """Says whether the node has another boot id than the one that its claim notes for the step."""
    if not (node.facts and node.claim and node.claim.step is node.step and claim.is_written(node)):
        return False
    return node.facts.boot_id not in ("", node.claim.boot_id)


def pass_boot_id(job: dict[str, Any], node: NodeFacts, step: Step) -> None:
    """Tells a Job's containers the boot that the claim notes, or will note, for this step."""
    if node.claim:
        boot_id = node.claim.boot_id if node.claim.step is step else node.boot_id
        variable = {"name": BOOT_ID_VARIABLE, "value": boot_id}
        for container in containers_of(job["spec"]["template"]["spec"]):
            container["env"] = [*(container.get("env") or ()), variable]


def _needs_another_drain(node: NodeView) -> bool:
    """Says whether Pods may have landed since the drain, while the step's Job has yet to run."""
    is_ahead = node.job.unrecorded if node.job else node.record.phase is NodePhase.STARTING
    was_uncordoned = claim.cordons(node) != node.record.drained
    return bool(node.settings.drain) and is_ahead and was_uncordoned and claim.is_written(node)
