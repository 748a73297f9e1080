"""The applications that run on the nodes while those are drained and rebooted."""

from typing import Any, NamedTuple

from kubeclient import Client, Object

LABELS = {"benchmark": "maintenance"}
SLOW_SECONDS = 15


class Application(NamedTuple):
    name: str
    title: str
    replicas: int
    start_seconds: int = 0
    has_budget: bool = False


SLOW = Application("slow", "A slow single replica", 1, SLOW_SECONDS)
PAIRS = (
    Application("pair", "A pair with no budget", 2),
    Application("guarded", "A pair with a budget", 2, has_budget=True),
)


def broken_file(namespace: str) -> str:
    """Names the file that, on a node, makes this namespace's servers crash there."""
    return f"/node/broken-{namespace}"


def pod_spec(script: str) -> dict[str, Any]:
    mounts = [{"name": "node", "mountPath": "/node"}]
    container = {"name": "main", "image": "busybox:1.37", "volumeMounts": mounts}
    return {
        "containers": [container | {"command": ["sh", "-c", script]}],
        "volumes": [
            {"name": "node", "hostPath": {"path": "/var/benchmark", "type": "DirectoryOrCreate"}}
        ],
    }


def deploy(client: Client, namespace: str, app: Application) -> Object:
    """Returns its Service. A server goes on for 2 s after SIGTERM, while the nodes catch up."""
    pod = pod_spec(
        f"[ ! -e {broken_file(namespace)} ] || exit 1; sleep {app.start_seconds}; "
        "echo ok >/tmp/index.html; httpd -h /tmp; trap 'sleep 2; exit' TERM; sleep 1d & wait"
    )
    probe = {"httpGet": {"port": 80}, "periodSeconds": 1, "timeoutSeconds": 5}
    pod["containers"][0]["readinessProbe"] = probe
    metadata, labels = {"name": app.name, "namespace": namespace}, {"app": app.name}
    selector = {"matchLabels": labels}
    template = {"metadata": {"labels": labels}, "spec": pod | {"nodeSelector": LABELS}}
    spec = {"replicas": app.replicas, "selector": selector, "template": template}
    client.resource("apps/v1", "Deployment").create({"metadata": metadata, "spec": spec})
    if app.has_budget:
        budgets = client.resource("policy/v1", "PodDisruptionBudget")
        budgets.create({"metadata": metadata, "spec": {"selector": selector, "minAvailable": 1}})
    service = {"selector": labels, "ports": [{"port": 80}]}
    return client.resource("v1", "Service").create({"metadata": metadata, "spec": service})
