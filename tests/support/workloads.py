"""Other people's Pods, for a drain to evict."""

from kubesandbox import Outcome
from tests.support.waiting import eventually

WEB = {"matchLabels": {"app": "web"}}


def servers_keep_running(pod):
    """A behaviour for simulated nodes."""
    return Outcome(seconds=None if pod["spec"]["restartPolicy"] == "Always" else 0)


def deploy_web(fleet, replicas, *, min_available=None, kind="Deployment", **pod):
    """Returns once the Pods are ready, and their disruption budget has counted them."""
    container = {"name": "web", "image": "busybox:1.37", "command": ["httpd", "-f"]}
    pod |= {"containers": [container], "nodeSelector": fleet.nodes.labels}
    template = {
        "metadata": {"labels": WEB["matchLabels"]},
        "spec": {"terminationGracePeriodSeconds": 1, **pod},
    }
    size = {"replicas": replicas} if kind == "Deployment" else {}
    body = {"metadata": {"name": "web"}, "spec": {"selector": WEB, "template": template, **size}}
    fleet.client.resource("apps/v1", kind).create(body, fleet.namespace)
    eventually(lambda: sum(map(is_ready, web_pods(fleet))) == replicas)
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
