"""The steps that run a Job."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from api.labels import STEP_ANNOTATION, UNRECORDED_ANNOTATION, job_name
from api.reasons import Reason
from api.spec import Command, Maintenance
from api.steps import Step
from api.types import DaemonSetJob
from controller.cache.facts import NodeFacts
from controller.maintenance.step import MaintenanceStep, definition_of
from controller.nodes import causes
from controller.nodes.actions import Start
from controller.nodes.causes import Cause
from controller.nodes.machine import fail
from controller.nodes.view import POD_GRACE, NodeView
from controller.store.records import NodePhase, NodeRecord

_JOB_SECONDS = 1800


class CommandStep(MaintenanceStep):
    """Runs a command once in the template's first container, and fails the node if that fails.

    `field` returns the step's field of `spec.maintenance`. The step is left out if that is unset.
    """

    def __init__(self, field: Callable[[Maintenance], Command | None]) -> None:
        self._field = field

    def is_enabled(self, settings: Maintenance) -> bool:
        return self._field(settings) is not None

    def has_job(self, settings: Maintenance) -> bool:
        return True

    def adapt_job(self, job: dict[str, Any], node: NodeFacts, settings: Maintenance) -> None:
        step = self._field(settings) or Command()
        seconds = step.timeout_seconds or job["spec"].get("activeDeadlineSeconds") or _JOB_SECONDS
        run_instead(job, step.command, seconds)

    def result(self, node: NodeView) -> NodeRecord | None:
        if not (failure := failure_of(node)):
            return fail_if_vanished(node)
        if failure.reason in (Reason.RESULT_UNKNOWN, *causes.DISRUPTIONS):
            return fail(node, failure.reason)  # This is no answer from the command.
        return fail(node, node.step.failure_reason, failure.exit_code)


def step_job(job: dict[str, Any], owner: DaemonSetJob, start: Start) -> dict[str, Any]:
    """Returns a node's Job as a step's. That is suspended, and ignores labels and taints."""
    job, node, step = copy.deepcopy(job), start.node, start.step or Step.RUN
    pod = job["spec"]["template"]["spec"]
    pod.pop("nodeSelector", None)
    pod["tolerations"] = [{"operator": "Exists"}]
    definition_of(step).adapt_job(job, node, owner.spec.maintenance or Maintenance())
    place = node.name, node.uid, start.run, start.attempt
    job["metadata"]["name"] = job_name(owner.name, owner.uid, *place, step)
    job["metadata"]["annotations"] |= {STEP_ANNOTATION: step.value, UNRECORDED_ANNOTATION: "true"}
    job["spec"]["suspend"] = True
    return job


def failure_of(node: NodeView) -> Cause | None:
    """Returns why the step's Job failed. Its exit code matters, so a late Pod event is awaited."""
    failure, finished = node.failure, node.job and node.job.finished
    is_vague = failure and failure.reason == Reason.BACKOFF_LIMIT_EXCEEDED
    return None if is_vague and finished and not node.is_past(finished + POD_GRACE) else failure


def fail_if_vanished(node: NodeView) -> NodeRecord | None:
    """Fails a node whose Job is gone. Unlike that of a plain run, it is never made again."""
    if node.record.phase is NodePhase.RUNNING and node.has_vanished:
        return fail(node, causes.why_no_result(node.job, node.observed))
    return None


def output_of(node: NodeView) -> str:
    """Returns what the step's Job printed last, if it failed."""
    pods = node.observed.pods_of(node.job) if node.job else []
    return pods[-1].output.strip() if pods else ""


def run_instead(job: dict[str, Any], command: Sequence[str], seconds: int) -> None:
    """Changes a Job in place, so that it makes one try of this command in its first container."""
    pod = job["spec"]["template"]["spec"]
    dropped = "args", "restartPolicy", "restartPolicyRules"
    first = {key: value for key, value in pod["containers"][0].items() if key not in dropped}
    pod.pop("initContainers", None)
    pod |= {"containers": [first | {"command": list(command)}], "restartPolicy": "Never"}
    kept = {"template": job["spec"]["template"], "activeDeadlineSeconds": seconds}
    once = {"completions": 1, "parallelism": 1, "backoffLimit": 0}
    job["spec"] = kept | once | {"podReplacementPolicy": "Failed"}
