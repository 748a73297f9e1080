"""The Job that a node gets."""

from typing import Any

import msgspec

from api import labels as names
from api.template import read_template, with_defaults
from api.types import DaemonSetJob
from controller.cache.facts import NodeFacts


class JobBuilder:
    """Does once what is the same for every node. The spec must have passed `validate`."""

    def __init__(self, owner: DaemonSetJob) -> None:
        self._owner = owner
        template = owner.spec.job_template
        metadata = template.get("metadata") or {}
        label = {names.OWNER_LABEL: names.owner_label(owner.name)}
        selected = (owner.spec.selector or {}).get("matchLabels") or {}
        self._labels = {**(metadata.get("labels") or {}), **selected, **label}
        self._annotations = {
            **(metadata.get("annotations") or {}),
            names.REVISION_ANNOTATION: owner.spec.revision,
        }
        self._spec = with_defaults(template["spec"])
        # The TTL controller could remove the Job before its result is recorded.
        self._spec.pop("ttlSecondsAfterFinished", None)
        pod = self._spec["template"]
        self._pod_metadata = pod.get("metadata") or {}
        self._pod_metadata["labels"] = {**(self._pod_metadata.get("labels") or {}), **label}
        self._pod_spec = pod["spec"]
        self._pod_spec["tolerations"] = _tolerations(template)

    def name(self, node: NodeFacts, run: int, attempt: int) -> str:
        return names.job_name(self._owner.name, self._owner.uid, node.name, node.uid, run, attempt)

    def build(self, node: NodeFacts, run: int, attempt: int) -> dict[str, Any]:
        """The result shares parts with the builder's other results."""
        owner = self._owner
        on_node = {names.NODE_ANNOTATION: node.name}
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
                "name": self.name(node, run, attempt),
                "namespace": owner.namespace,
                "labels": self._labels,
                "annotations": {
                    **self._annotations,
                    **on_node,
                    names.NODE_UID_ANNOTATION: node.uid,
                    names.RUN_ANNOTATION: str(run),
                    names.ATTEMPT_ANNOTATION: str(attempt),
                },
                "ownerReferences": [
                    {
                        "apiVersion": names.API_VERSION,
                        "kind": names.KIND,
                        "name": owner.name,
                        "uid": owner.uid,
                        "controller": True,
                        "blockOwnerDeletion": True,
                    }
                ],
            },
            "spec": {**self._spec, "template": pod},
        }

    def specimen(self) -> dict[str, Any]:
        """A Job for a dry run. It keeps the template's own affinity, so that is checked too."""
        job = self.build(NodeFacts("dry-run", "", ""), run=0, attempt=0)
        job["spec"]["template"]["spec"] = self._pod_spec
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
