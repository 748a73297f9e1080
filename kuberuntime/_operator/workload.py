"""The Deployment that runs an operator, and the Service before its webhooks."""

from collections.abc import Sequence
from typing import Any

from kuberuntime._operator.names import Names

PROBE_PORT, WEBHOOK_PORT = 8080, 9443
CERT_DIR = "/certs"


def deployment(
    names: Names,
    image: str,
    arguments: Sequence[str],
    *,
    has_webhooks: bool,
    converts: bool,
    mounts_certificate: bool,
) -> dict[str, Any]:
    """Two replicas, within the `restricted` profile."""
    ports = [{"name": "probes", "containerPort": PROBE_PORT}]
    mounts = [{"name": "tmp", "mountPath": "/tmp"}]
    volumes: list[dict[str, Any]] = [{"name": "tmp", "emptyDir": {"medium": "Memory"}}]
    if mounts_certificate:
        mounts.append({"name": "certificate", "mountPath": CERT_DIR})
        volumes.append({"name": "certificate", "secret": {"secretName": names.secret}})
    container = {
        "name": "operator",
        "image": image,
        "command": ["python", "-m", "kuberuntime", "run"],
        "args": list(arguments),
        "ports": ports,
        "startupProbe": _probe("/livez") | {"periodSeconds": 1, "failureThreshold": 120},
        "livenessProbe": _probe("/livez"),
        # A cache cannot sync until a conversion webhook answers, which only a ready Pod would.
        "readinessProbe": _probe("/livez" if converts else "/readyz") | {"periodSeconds": 5},
        "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
        "volumeMounts": mounts,
    }
    if has_webhooks:
        ports.append({"name": "webhooks", "containerPort": WEBHOOK_PORT})
        # The API server goes on calling a Pod for a moment after its deletion has begun.
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": 5}}}
    selector = {"matchLabels": names.labels}
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": selector,
    }
    pod = {
        "serviceAccountName": names.name,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "runAsGroup": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "terminationGracePeriodSeconds": 45,
        "topologySpreadConstraints": [spread],
        "containers": [container],
        "volumes": volumes,
    }
    template = {"metadata": {"labels": names.labels}, "spec": pod}
    spec = {"replicas": 2, "selector": selector, "template": template}
    return namespaced(names, "apps/v1", "Deployment") | {"spec": spec}


def service(names: Names) -> dict[str, Any]:
    port = {"name": "webhooks", "port": 443, "targetPort": "webhooks"}
    return namespaced(names, "v1", "Service") | {
        "spec": {"selector": names.labels, "ports": [port]}
    }


def namespaced(names: Names, api_version: str, kind: str) -> dict[str, Any]:
    """The head of an object that bears the operator's name."""
    metadata = {"name": names.name, "namespace": names.namespace, "labels": names.labels}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


def _probe(path: str) -> dict[str, Any]:
    return {"httpGet": {"path": path, "port": "probes"}, "timeoutSeconds": 5}
