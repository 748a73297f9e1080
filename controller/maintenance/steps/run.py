"""`Run` runs the template's Job, and keeps its slot for the retries.

With `reboot.byJob` the script may be cut off by the reboot that it asks for, which is no failure.
"""

from typing import Any

from msgspec.structs import replace

from api.defaults import containers_of
from api.reasons import Reason
from api.spec import Maintenance
from api.steps import Step
from controller.cache.facts import NodeFacts
from controller.maintenance.job_step import fail_if_vanished, failure_of
from controller.maintenance.rebooting_step import (
    ONCE_A_BOOT,
    RebootingStep,
    has_rebooted,
    pass_boot_id,
)
from controller.maintenance.step import go_on
from controller.nodes import causes
from controller.nodes.causes import Cause
from controller.nodes.machine import fail, retry
from controller.nodes.view import NodeView
from controller.store.records import NodePhase, NodeRecord

# After a reboot by the script, its Pod gets this long to tell how the script ended.
_REPORT_SECONDS = 15
_SHELLS = ("sh", "ash", "bash", "dash")
# These are never a shutdown's doing, or cannot be shown to be.
_NO_SHUTDOWNS = (
    Reason.OOM_KILLED,
    Reason.START_ERROR,
    Reason.PREEMPTING,
    Reason.DEADLINE_EXCEEDED,
    Reason.RESULT_UNKNOWN,
)


class RunStep(RebootingStep):
    def has_job(self, settings: Maintenance) -> bool:
        return True

    def adapt_job(self, job: dict[str, Any], node: NodeFacts, settings: Maintenance) -> None:
        if not (settings.reboots_by_job and node.claim):
            return
        pass_boot_id(job, node, Step.RUN)
        pod = job["spec"]["template"]["spec"]
        shells = _shells_by_image(pod, settings)
        for container in containers_of(pod):
            if container.get("command") and (shell := shells.get(container.get("image"))):
                container["command"] = [shell, "-c", ONCE_A_BOOT, "script", *container["command"]]

    def on_success(self, node: NodeView) -> NodeRecord:
        return go_on(node, untouched=False)

    def result(self, node: NodeView) -> NodeRecord | None:
        record, failure = node.record, failure_of(node)
        if node.settings.reboots_by_job:
            if failure and failure.reason == Reason.BACKOFF_LIMIT_EXCEEDED:
                # Without its Pod, nothing tells a script that failed from one that was cut off.
                failure = Cause(Reason.RESULT_UNKNOWN)
            if has_rebooted(node) and _has_not_run(node):
                return fail(node, record.reason or Reason.NODE_REBOOTED, record.exit_code)
            if _was_cut_off(node, failure):
                return self.on_success(node)
        if failure and record.phase is NodePhase.RUNNING:
            return _after_failure(node, failure)
        is_due = record.phase is NodePhase.RETRYING and record.retry_at <= node.now
        if is_due and not node.policy.teardown:
            return replace(record, phase=NodePhase.STARTING, attempts=record.attempts + 1)
        return fail_if_vanished(node)

    def rebooting_since(self, node: NodeView) -> float | None:
        job, silent = node.job, node.unreachable_since
        if not (node.settings.reboots_by_job and silent and job and job.running):
            return None
        return max(node.record.since, silent) if causes.has_begun(job, node.observed) else None

    def is_waiting(self, node: NodeView) -> bool:
        return node.settings.reboots_by_job and has_rebooted(node)

    def timers(self, node: NodeView) -> list[float]:
        report = [node.waiting_since + _REPORT_SECONDS] if self.is_waiting(node) else []
        return super().timers(node) + report


def may_have_begun(node: NodeView) -> bool:
    """Says whether the script may have run. A reboot can wipe a Pod's traces of that."""
    job, observed = node.job, node.observed
    if job is None or causes.has_begun(job, observed):
        return True
    if any(each.missed for each in (job, *observed.pods_of(job))):
        return True
    return bool(node.claim and node.facts and node.facts.boot_id != node.claim.boot_id)


def _shells_by_image(pod: dict[str, Any], settings: Maintenance) -> dict[str | None, str]:
    """Finds the images that have a shell. Only a command that begins with one shows that."""
    steps = settings.needed, settings.prepare, settings.verify, settings.cleanup
    commands = [
        *((pod["containers"][0], step.command) for step in steps if step),
        *((container, container.get("command")) for container in containers_of(pod)),
    ]
    return {
        container.get("image"): command[0]
        for container, command in commands
        if command and command[0].rpartition("/")[2] in _SHELLS
    }


def _after_failure(node: NodeView, failure: Cause) -> NodeRecord:
    record, job, began = node.record, node.job, may_have_begun(node)
    has_retries = record.attempts <= node.policy.pinned.max_retries
    # A script that was cut short may have asked for its reboot already.
    may_reboot = node.settings.reboots_by_job and began and failure.reason in causes.DISRUPTIONS
    is_final = may_reboot or failure.reason == Reason.RESULT_UNKNOWN
    if is_final or not (has_retries and job and job.finished):
        return fail(node, failure.reason, failure.exit_code)
    return retry(replace(record, untouched=record.untouched and not began), failure, job.finished)


def _has_not_run(node: NodeView) -> bool:
    """Says whether this attempt's script has yet to begin. On a new boot it would do nothing."""
    job = node.job
    if node.record.phase is not NodePhase.RUNNING:
        return True
    return bool(job and (job.unrecorded or causes.cannot_begin(job, node.observed)))


def _was_cut_off(node: NodeView, failure: Cause | None) -> bool:
    """Says whether a shutdown may have ended the script, by a signal or by an eviction."""
    if failure is None:
        if vanished := fail_if_vanished(node):
            return has_rebooted(node) and vanished.reason == Reason.JOB_VANISHED
        return has_rebooted(node) and node.is_past(node.waiting_since + _REPORT_SECONDS)
    if failure.reason in causes.DISRUPTIONS:
        is_going_down = has_rebooted(node) or not node.is_ready
        # The condition has one reason for a shutdown and for pressure, so only its message tells.
        is_for_shutdown = "shutdown" in failure.message
        return is_for_shutdown or (failure.reason == Reason.POD_DELETED and is_going_down)
    own_exit = failure.reason == Reason.ERROR and 0 < failure.exit_code < 128
    never_ran = node.job and not causes.has_begun(node.job, node.observed)
    return not (own_exit or never_ran or failure.reason in _NO_SHUTDOWNS)


DEFINITION = RunStep()
