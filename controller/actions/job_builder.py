"""The Job that a node gets."""

import copy
from typing import Any

import msgspec

from api import labels
from api.defaults import containers_of
from api.spec import Maintenance
from api.steps import Step
from api.template import read_template
from api.types import DaemonSetJob
from controller.actions.gang_builder import join_gang
from controller.cache.facts import NodeFacts, Trigger

# A kubelet can start a Pod again after a reboot, whatever its restart policy.
_ONCE_A_BOOT = (
    "read -r boot </proc/sys/kernel/random/boot_id || exit; "
    f'[ "$boot" != "${labels.BOOT_ID_VARIABLE}" ] || exec "$@"'
)
_SHELLS = ("sh", "ash", "bash", "dash")


class JobBuilder:
    """Does once what is the same for every node. `owner` must be defaulted and valid."""

    def __init__(self, owner: DaemonSetJob, trigger: Trigger) -> None:
        self._owner = owner
        template = owner.spec.job_template
        metadata = template.get("metadata") or {}
        label = {labels.OWNER_LABEL: labels.owner_label(owner.name)}
        selected = (owner.spec.selector or {}).get("matchLabels") or {}
        self._labels = {**(metadata.get("labels") or {}), **selected, **label}
        self._annotations = {
            **(metadata.get("annotations") or {}),
            labels.REVISION_ANNOTATION: owner.spec.revision,
            labels.BASE_RUN_ANNOTATION: str(trigger.base),
            labels.RUN_ID_ANNOTATION: trigger.run_id,
            labels.RERUN_ID_ANNOTATION: trigger.rerun_id,
            labels.TICK_ANNOTATION: str(trigger.tick or ""),
        }
        self._spec = copy.deepcopy(owner.job_spec)
        # The TTL controller could remove the Job before its result is recorded.
        self._spec.pop("ttlSecondsAfterFinished", None)
        pod = self._spec["template"]
        self._pod_metadata = pod.get("metadata") or {}
        self._pod_metadata["labels"] = {**(self._pod_metadata.get("labels") or {}), **label}
        self._pod_spec = pod["spec"]
        self._pod_spec["tolerations"] = _tolerations(template)

    def build(self, node: NodeFacts, run: int, attempt: int) -> dict[str, Any]:
        """The result shares parts with the builder's other results."""
        owner = self._owner
        on_node = {labels.NODE_ANNOTATION: node.name}
        pod_annotations = {**(self._pod_metadata.get("annotations") or {}), **on_node}
        pod = {
            **self._spec["template"],
            "metadata": {**self._pod_metadata, "annotations": pod_annotations},
            "spec": {**self._pod_spec, "affinity": self._pinned(node.name)},
        }
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {
                "name": labels.job_name(owner.name, owner.uid, node.name, node.uid, run, attempt),
                "namespace": owner.namespace,
                "labels": self._labels,
                "annotations": {
                    **self._annotations,
                    **on_node,
                    labels.NODE_UID_ANNOTATION: node.uid,
                    labels.RUN_ANNOTATION: str(run),
                    labels.ATTEMPT_ANNOTATION: str(attempt),
                },
                "ownerReferences": [owner.reference],
            },
            "spec": {**self._spec, "template": pod},
        }

    def build_step(self, node: NodeFacts, run: int, attempt: int, step: Step) -> dict[str, Any]:
        """It is suspended, and runs whatever labels and taints the node has by then."""
        owner, job = self._owner, copy.deepcopy(self.build(node, run, attempt))
        settings, pod = owner.spec.maintenance or Maintenance(), job["spec"]["template"]["spec"]
        pod.pop("nodeSelector", None)
        pod["tolerations"] = [{"operator": "Exists"}]
        if step is not Step.RUN:
            job["spec"] = _command_job(job["spec"], _command(step, settings))
        if step is Step.CHECK and settings.needed and not settings.needed.not_needed_exit_code:
            _expose_output(job["spec"]["template"])
        by_job = step is Step.RUN and settings.reboot and settings.reboot.by_job
        if node.claim and (by_job or step is Step.REBOOT):
            # The claim notes the boot when it comes to name the step.
            value = node.claim.boot_id if node.claim.step is step else node.boot_id
            boot_id = {"name": labels.BOOT_ID_VARIABLE, "value": value}
            for container in containers_of(pod):
                container["env"] = [*(container.get("env") or ()), boot_id]
                if by_job:
                    _run_once_a_boot(container)
        name = labels.job_name(owner.name, owner.uid, node.name, node.uid, run, attempt, step)
        job["metadata"]["name"] = name
        job["metadata"]["annotations"][labels.STEP_ANNOTATION] = step.value
        job["metadata"]["annotations"][labels.UNRECORDED_ANNOTATION] = "true"
        job["spec"]["suspend"] = True
        return job

    def build_member(
        self, node: NodeFacts, run: int, attempt: int, rank: int, size: int
    ) -> dict[str, Any]:
        owner, job = self._owner, copy.deepcopy(self.build(node, run, attempt))
        join_gang(job, owner, labels.gang_name(owner.name, owner.uid, run, attempt), rank, size)
        return job

    def specimen(self) -> dict[str, Any]:
        """A Job for a dry run. It keeps the template's own affinity, so that is checked too."""
        job = self.build(NodeFacts("dry-run", "", ""), run=0, attempt=0)
        job["spec"]["template"]["spec"] = self._pod_spec
        if self._owner.spec.gang:
            job = copy.deepcopy(job)
            join_gang(job, self._owner, "dry-run", rank=0, size=1)
        return job

    def _pinned(self, node: str) -> dict[str, Any]:
        """As with a DaemonSet, the pin replaces the required terms, which the node has met."""
        affinity = self._pod_spec.get("affinity") or {}
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        return {**affinity, "nodeAffinity": {**(affinity.get("nodeAffinity") or {}), **required}}


def _command(step: Step, settings: Maintenance) -> list[str]:
    if step is Step.REBOOT and settings.reboot:
        return ["sh", "-c", _ONCE_A_BOOT, "reboot", *settings.reboot.command]
    given = settings.needed if step is Step.CHECK else settings.verify
    return list(given.command if given else ())


def _command_job(spec: dict[str, Any], command: list[str]) -> dict[str, Any]:
    """One try of the first container alone. The template's Pod is changed in place."""
    pod = spec["template"]["spec"]
    dropped = "args", "restartPolicy", "restartPolicyRules"
    first = {key: value for key, value in pod["containers"][0].items() if key not in dropped}
    pod.pop("initContainers", None)
    pod |= {"containers": [first | {"command": command}], "restartPolicy": "Never"}
    kept = {key: spec[key] for key in ("template", "activeDeadlineSeconds") if key in spec}
    once = {"completions": 1, "parallelism": 1, "backoffLimit": 0}
    return kept | once | {"podReplacementPolicy": "Failed"}


def _run_once_a_boot(container: dict[str, Any]) -> None:
    """Wraps a command that is a shell. No other command shows that the image has one."""
    command = container.get("command") or [""]
    if command[0].rpartition("/")[2] in _SHELLS:
        container["command"] = [command[0], "-c", _ONCE_A_BOOT, "script", *command]


def _expose_output(pod: dict[str, Any]) -> None:
    """Has a `Check` that fails leave its output in its Pod's status, to tell if it printed any."""
    container = pod["spec"]["containers"][0]
    if container["terminationMessagePolicy"] == "File":
        container["terminationMessagePolicy"] = "FallbackToLogsOnError"
        pod["metadata"]["annotations"][labels.PRIVATE_OUTPUT_ANNOTATION] = "true"


def _tolerations(template: dict[str, Any]) -> list[dict[str, Any]]:
    """The template's own, in their places, and then a DaemonSet's. Ours have no time limit."""
    pod = read_template(template).spec.template.spec
    own = template["spec"]["template"]["spec"].get("tolerations") or []
    merged = [
        {key: value for key, value in stored.items() if key != "tolerationSeconds"}
        if parsed in pod.added_tolerations
        else stored
        for stored, parsed in zip(own, pod.tolerations or (), strict=True)
    ]
    return merged + [
        {key: value for key, value in msgspec.structs.asdict(added).items() if value}
        for added in pod.added_tolerations
        if added not in (pod.tolerations or ())
    ]
