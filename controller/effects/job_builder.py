"""The Job that a node gets."""

import copy
from typing import Any

import msgspec

from api import labels
from api.template import read_template
from api.types import DaemonSetJob
from controller.cache.facts import NodeFacts
from controller.store.run import Run


class JobBuilder:
    """Does once what is the same for every node. `owner` must be defaulted and valid."""

    def __init__(self, owner: DaemonSetJob, run: Run) -> None:
        self._owner = owner
        template = owner.spec.job_template
        metadata = template.get("metadata") or {}
        label = {labels.OWNER_LABEL: labels.owner_label(owner.name)}
        selected = (owner.spec.selector or {}).get("matchLabels") or {}
        self._labels = {**(metadata.get("labels") or {}), **selected, **label}
        self._annotations = {
            **(metadata.get("annotations") or {}),
            labels.REVISION_ANNOTATION: owner.spec.revision,
            labels.BASE_RUN_ANNOTATION: str(run.base),
            labels.RUN_ID_ANNOTATION: run.run_id,
            labels.RERUN_ID_ANNOTATION: run.rerun_id,
            labels.TICK_ANNOTATION: str(int(run.last_tick.timestamp())) if run.last_tick else "",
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
        """Returns a Job that shares parts with the builder's other Jobs."""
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

    def specimen(self) -> dict[str, Any]:
        """Returns a Job for a dry run. It keeps the template's own affinity, for that to check."""
        job = self.build(NodeFacts("dry-run", "", ""), run=0, attempt=0)
        job["spec"]["template"]["spec"] = self._pod_spec
        return job

    def _pinned(self, node: str) -> dict[str, Any]:
        """Replaces the required terms, which the node has met, by its name, as a DaemonSet does."""
        affinity = self._pod_spec.get("affinity") or {}
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        return {**affinity, "nodeAffinity": {**(affinity.get("nodeAffinity") or {}), **required}}


def _tolerations(template: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns the template's own, in their places, and then a DaemonSet's, with no time limit."""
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
