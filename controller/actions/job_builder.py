"""The Job that a node gets."""

import copy
from typing import Any

import msgspec

from api import labels
from api.spec import Maintenance
from api.steps import Step
from api.template import read_template
from api.types import DaemonSetJob
from controller.actions.gang_builder import join_gang
from controller.cache.facts import NodeFacts, Trigger
from controller.maintenance.step import definition_of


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
        definition_of(step).adapt_job(job, node, settings)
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
