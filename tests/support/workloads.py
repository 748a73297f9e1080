"""Other people's Pods, for a drain to evict."""

from kubesandbox import Outcome
from tests.support.waiting import eventually

WEB = {"matchLabels": {"app": "web"}}
RECREATE = {"strategy": {"type": "Recreate"}}


def servers_keep_running(pod):
    """A behaviour for simulated nodes."""
    return Outcome(seconds=None if pod["spec"]["restartPolicy"] == "Always" else 0)


def deploy_web(fleet, replicas, *, min_available=None, kind="Deployment", spec=None, **pod):
    """Returns once the Pods are ready, and their workload and its budget have counted them."""
    container = {"name": "web", "image": "busybox:1.37", "command": ["httpd", "-f"]}
    pod |= {"containers": [container], "nodeSelector": fleet.nodes.labels}
    template = {
        "metadata": {"labels": WEB["matchLabels"]},
        "spec": {"terminationGracePeriodSeconds": 1, **pod},
    }
    size = ({} if kind == "DaemonSet" else {"replicas": replicas}) | (spec or {})
    body = {"metadata": {"name": "web"}, "spec": {"selector": WEB, "template": template, **size}}
    api = fleet.client.resource("apps/v1", kind)
    api.create(body, fleet.namespace)
    field = "numberReady" if kind == "DaemonSet" else "readyReplicas"
    eventually(lambda: api.get("web", fleet.namespace)["status"].get(field) == replicas)
    if min_available is not None:
        budgets = fleet.client.resource("policy/v1", "PodDisruptionBudget")
        spec = {"selector": WEB, "minAvailable": min_available}
        budgets.create({"metadata": {"name": "web"}, "spec": spec}, fleet.namespace)
        eventually(
            lambda: budgets.get("web", fleet.namespace)["status"]["currentHealthy"] == replicas
        )


def web_pods(fleet):
    return fleet.pod_api.list(fleet.namespace, label_selector="app=web")


def is_ready(pod):
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and pod.deletion_timestamp is None
