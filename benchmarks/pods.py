"""Pods like those of a Deployment in production."""

import hashlib
import uuid
from typing import Any

PODS_ON_A_NODE = 20
SAMPLE_SELECTOR = "example.com/cohort=canary"
REPLICAS = 50


def name(number: int) -> str:
    return f"{_replica_set(number)}-{number:05x}"


def node(number: int) -> str:
    return f"worker-{number // PODS_ON_A_NODE:04}"


def container_id(number: int, restarts: int) -> str:
    return f"containerd://{_digest(f'{number}/{restarts}')}"


def manifest(number: int, in_sample: bool) -> dict[str, Any]:
    app, replica_set = _app(number), _replica_set(number)
    container = {
        "name": "app",
        "image": _image(number),
        "args": ["--port=8080", "--log-format=json"],
        "ports": [{"name": "http", "containerPort": 8080}],
        "env": [
            {"name": "SERVICE_NAME", "value": app},
            {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        ],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "1Gi"}},
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": "http"}},
    }
    owner = {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": replica_set,
        "uid": str(uuid.uuid5(uuid.NAMESPACE_DNS, replica_set)),
        "controller": True,
    }
    metadata = {
        "name": name(number),
        "labels": {
            "app.kubernetes.io/name": app,
            "app.kubernetes.io/part-of": "shop",
            "example.com/cohort": "canary" if in_sample else "stable",
            "pod-template-hash": replica_set.rpartition("-")[2],
        },
        "annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": "8080"},
        "ownerReferences": [owner],
    }
    return {"metadata": metadata, "spec": {"nodeName": node(number), "containers": [container]}}


def status(number: int, restarts: int) -> dict[str, Any]:
    """What a kubelet reports. Each value of `restarts` gives another."""
    started = "2026-01-01T00:00:00Z"
    address = f"10.{64 + number // 65536}.{number // 256 % 256}.{number % 256}"
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    container = {
        "name": "app",
        "image": _image(number),
        "imageID": f"{_image(number)}@sha256:{_digest(_image(number))}",
        "containerID": container_id(number, restarts),
        "ready": True,
        "started": True,
        "restartCount": restarts,
        "state": {"running": {"startedAt": started}},
    }
    return {
        "phase": "Running",
        "conditions": [{"type": k, "status": "True", "lastTransitionTime": started} for k in kinds],
        "podIP": address,
        "podIPs": [{"ip": address}],
        "startTime": started,
        "containerStatuses": [container],
    }


def _app(number: int) -> str:
    return f"service-{number // REPLICAS}"


def _replica_set(number: int) -> str:
    return f"{_app(number)}-{_digest(_app(number))[:10]}"


def _image(number: int) -> str:
    return f"images.example.com/shop/{_app(number)}:1.4.2"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
