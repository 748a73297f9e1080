"""Node objects as a kubelet registers them."""

import hashlib
import uuid
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from typing import Any

from ._net import LOOPBACK
from ._pod_status import timestamp

UNREACHABLE = "node.kubernetes.io/unreachable"

_HEALTHY = {
    "MemoryPressure": (
        "False",
        "KubeletHasSufficientMemory",
        "kubelet has sufficient memory available",
    ),
    "DiskPressure": ("False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
    "PIDPressure": ("False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
    "Ready": ("True", "KubeletReady", "kubelet is posting ready status"),
}
_SILENT = ("Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status.")
_CAPACITY = {"cpu": "64", "memory": "256Gi", "ephemeral-storage": "500Gi", "pods": "250"}
_IMAGES_REPORTED = 50  # A kubelet's default limit, which a busy node reaches.


def new_node(
    name: str,
    labels: Mapping[str, str],
    *,
    kubernetes: str,
    log_port: int,
    now: datetime,
    realistic: bool,
) -> dict[str, Any]:
    identity = uuid.uuid4()
    own_labels = {
        "kubernetes.io/hostname": name[:63].rstrip(".-"),
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
    }
    metadata: dict[str, Any] = {"name": name}
    status: dict[str, Any] = {
        "capacity": _CAPACITY,
        "allocatable": _CAPACITY,
        "conditions": conditions(True, now),
        "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": log_port}},
        "nodeInfo": {
            "machineID": identity.hex,
            "systemUUID": str(identity),
            "bootID": str(uuid.uuid4()),
            "kubeletVersion": f"v{kubernetes}",
            "containerRuntimeVersion": "simulated://1",
            "kernelVersion": "6.1.0",
            "osImage": "Simulated",
            "operatingSystem": "linux",
            "architecture": "amd64",
        },
    }
    if realistic:
        zone = f"region-1{'abc'[identity.int % 3]}"
        own_labels |= {
            "beta.kubernetes.io/os": "linux",
            "beta.kubernetes.io/arch": "amd64",
            "node.kubernetes.io/instance-type": "general-64",
            "topology.kubernetes.io/region": "region-1",
            "topology.kubernetes.io/zone": zone,
            "example.com/pool": f"pool-{identity.int % 10}",
            "example.com/capacity-type": "on-demand",
        }
        metadata["annotations"] = {
            "csi.volume.kubernetes.io/nodeid": f'{{"disk.example.com":"{identity}"}}',
            "node.alpha.kubernetes.io/ttl": "0",
            "volumes.kubernetes.io/controller-managed-attach-detach": "true",
        }
        status["images"] = _images()
    return {"metadata": metadata | {"labels": {**own_labels, **labels}}, "status": status}


def conditions(alive: bool, now: datetime) -> list[dict[str, Any]]:
    return [
        dict(
            zip(("status", "reason", "message"), healthy if alive else _SILENT, strict=True),
            type=kind,
            lastHeartbeatTime=timestamp(now),
            lastTransitionTime=timestamp(now),
        )
        for kind, healthy in _HEALTHY.items()
    ]


def heartbeat(now: datetime) -> list[dict[str, Any]]:
    return [{"type": kind, "lastHeartbeatTime": timestamp(now)} for kind in _HEALTHY]


def unreachable_taints(now: datetime) -> list[dict[str, Any]]:
    return [
        {"key": UNREACHABLE, "effect": effect, "timeAdded": timestamp(now)}
        for effect in ("NoSchedule", "NoExecute")
    ]


@cache
def _images() -> list[dict[str, Any]]:
    names = (f"images.example.com/platform/service-{n}" for n in range(_IMAGES_REPORTED))
    return [
        {
            "names": [
                f"{name}@sha256:{hashlib.sha256(name.encode()).hexdigest()}",
                f"{name}:1.{n}",
            ],
            "sizeBytes": 900_000_000 - n * 17_000_000,
        }
        for n, name in enumerate(names)
    ]
