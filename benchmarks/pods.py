"""The Pods of a mixed cluster: workloads that differ in all but their kind, each with its replicas.

Everything follows from a Pod's number, so every run and every contender gets the same Pods.
"""

import hashlib
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from random import Random
from typing import Any

from benchmarks.templates import Workload, workload

SAMPLE_SELECTOR = "example.com/cohort=canary"
REPLICAS = 50
NODES = 500

_JANUARY = 1_767_225_600
_SECONDS_IN_A_MONTH = 30 * 24 * 3600
_CONDITIONS = {
    "PodReadyToStartContainers": 2,
    "Initialized": 1,
    "Ready": 4,
    "ContainersReady": 4,
    "PodScheduled": 0,
}


@dataclass(frozen=True)
class Own:
    """What a Pod shares with no other replica. Each text has the same length in every replica."""

    name: str
    node: str
    host_ip: str
    pod_ip: str
    container_ids: list[str]
    #: When it was scheduled, initialized, given its network, started and ready.
    times: list[int]


def own(number: int, restarts: int = 0) -> Own:
    random, containers = Random(number), _workload(number).spec["containers"]
    host = random.randrange(NODES)
    times = [_JANUARY + random.randrange(_SECONDS_IN_A_MONTH)]
    for _ in range(4):
        times.append(times[-1] + random.randint(1, 9))
    return Own(
        name=name(number),
        node=node(host),
        host_ip=_address(host),
        pod_ip=_address(NODES + number),
        container_ids=[_digest(f"{number}/{each['name']}/{restarts}") for each in containers],
        times=times,
    )


def name(number: int) -> str:
    # An odd factor scatters the numbers and gives no two the same suffix.
    return f"{_workload(number).replica_set}-{number * 0x9E377 % 16**5:05x}"


def node(number: int) -> str:
    return f"worker-{number:04}"


def manifest(number: int, in_sample: bool) -> dict[str, Any]:
    workload, pod = _workload(number), own(number)
    owner = {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": workload.replica_set,
        "uid": str(uuid.uuid5(uuid.NAMESPACE_DNS, workload.replica_set)),
        "controller": True,
        "blockOwnerDeletion": True,
    }
    metadata = {
        "name": pod.name,
        "generateName": f"{workload.replica_set}-",
        "labels": workload.labels | {"example.com/cohort": "canary" if in_sample else "stable"},
        "annotations": workload.annotations,
        "ownerReferences": [owner],
    }
    return {"metadata": metadata, "spec": workload.spec | {"nodeName": pod.node}}


def status(number: int, restarts: int) -> dict[str, Any]:
    """What a kubelet reports. Each value of `restarts` gives another."""
    pod, containers = own(number, restarts), _workload(number).spec["containers"]
    times = [f"{datetime.fromtimestamp(each, UTC):%FT%TZ}" for each in pod.times]
    return {
        "phase": "Running",
        "conditions": [
            {"type": type, "status": "True", "lastTransitionTime": times[step]}
            for type, step in _CONDITIONS.items()
        ],
        "hostIP": pod.host_ip,
        "podIP": pod.pod_ip,
        "podIPs": [{"ip": pod.pod_ip}],
        "startTime": times[0],
        "containerStatuses": [
            {
                "name": container["name"],
                "image": container["image"],
                "imageID": f"{container['image']}@sha256:{_digest(container['image'])}",
                "containerID": f"containerd://{container_id}",
                "ready": True,
                "started": True,
                "restartCount": restarts,
                "state": {"running": {"startedAt": times[3]}},
            }
            for container, container_id in zip(containers, pod.container_ids, strict=True)
        ],
    }


def _workload(number: int) -> Workload:
    return workload(number // REPLICAS)


def _address(number: int) -> str:
    return f"10.{100 + number // 150**2}.{100 + number // 150 % 150}.{100 + number % 150}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
