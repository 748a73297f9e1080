"""The objects of a gang's attempt, and what its Pods get so that they find each other."""

import copy
from collections.abc import Sequence
from typing import Any

from api import labels
from api.defaults import containers_of
from api.gang import (
    PEERS_FILE,
    PEERS_FOLDER,
    RANK_VARIABLE,
    SCHEDULERS,
    VOLCANO,
    WORLD_SIZE_VARIABLE,
)
from api.types import DaemonSetJob
from controller.cache.facts import NodeFacts
from controller.nodes.actions import Start

_VOLUME = "daemonsetjob-peers"


def kinds_of(scheduler: str) -> list[tuple[str, str]]:
    """Returns the API versions and kinds of an attempt's objects."""
    group = [(SCHEDULERS[scheduler].api_version, "PodGroup")] if scheduler else []
    return [*group, ("v1", "Service"), ("v1", "ConfigMap")]


def build_objects(
    owner: DaemonSetJob, name: str, scheduler: str, members: Sequence[NodeFacts]
) -> list[dict[str, Any]]:
    """Returns the objects of an attempt. `members` are in the order of their ranks."""
    group = owner.spec.gang and owner.spec.gang.pod_group
    pod_group: dict[str, Any] = {"minMember": len(members)}
    if scheduler == VOLCANO:  # It takes the priority from the PodGroup, and not from the Pods.
        priority = owner.job_spec["template"]["spec"].get("priorityClassName")
        given = {"queue": group and group.queue, "priorityClassName": priority}
        pod_group |= {field: value for field, value in given.items() if value}
    peers = "".join(
        f"{_hostname(rank)}.{name}.{owner.namespace}.svc {node.name} {node.address or '-'}\n"
        for rank, node in enumerate(members)
    )
    # The members look each other up before any of them is ready.
    service = {"clusterIP": "None", "publishNotReadyAddresses": True}
    contents: dict[str, dict[str, Any]] = {
        "PodGroup": {"spec": pod_group},
        "Service": {"spec": service | {"selector": {labels.GANG_LABEL: name}}},
        "ConfigMap": {"data": {PEERS_FILE: peers}, "immutable": True},
    }
    metadata = {
        "name": name,
        "namespace": owner.namespace,
        "labels": {labels.OWNER_LABEL: labels.owner_label(owner.name)},
        "annotations": {labels.MEMBERS_ANNOTATION: labels.fingerprint([n.uid for n in members])},
        "ownerReferences": [owner.reference],
    }
    return [
        {"apiVersion": api_version, "kind": kind, "metadata": metadata, **contents[kind]}
        for api_version, kind in kinds_of(scheduler)
    ]


def member_job(job: dict[str, Any], owner: DaemonSetJob, start: Start, size: int) -> dict[str, Any]:
    """Returns a node's Job as that of a gang's member."""
    job, rank = copy.deepcopy(job), start.member - 1
    name = labels.gang_name(owner.name, owner.uid, start.run, start.attempt)
    template = job["spec"]["template"]
    metadata, pod = template["metadata"], template["spec"]
    marks = {labels.RANK_ANNOTATION: str(rank), labels.GANG_SIZE_ANNOTATION: str(size)}
    job["metadata"]["annotations"] |= marks
    metadata["labels"][labels.GANG_LABEL] = name
    pod |= {"hostname": _hostname(rank), "subdomain": name}
    _append(pod, "volumes", {"name": _VOLUME, "configMap": {"name": name}})
    variables = [
        {"name": RANK_VARIABLE, "value": str(rank)},
        {"name": WORLD_SIZE_VARIABLE, "value": str(size)},
    ]
    for container in containers_of(pod):
        # First, so that the template's own variables can refer to them.
        container["env"] = [*variables, *(container.get("env") or ())]
        mount = {"name": _VOLUME, "mountPath": PEERS_FOLDER, "readOnly": True}
        _append(container, "volumeMounts", mount)
    if group := owner.spec.gang and owner.spec.gang.pod_group:
        scheduler = SCHEDULERS[group.scheduler]
        metadata[scheduler.field][scheduler.key] = name
        pod["schedulerName"] = group.scheduler_name or pod.get("schedulerName") or scheduler.name
    return job


def _append(parent: dict[str, Any], field: str, item: object) -> None:
    parent[field] = [*(parent.get(field) or ()), item]


def _hostname(rank: int) -> str:
    return f"rank-{rank}"
