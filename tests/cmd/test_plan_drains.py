"""`plan` foresees the server's answer to each eviction, whether or not its user may evict."""

import json
import re

import pytest

from kubeclient import ApiError
from kuberuntime import evict
from kubesandbox import Outcome
from tests.support.simulated_pods import pod_spec
from tests.support.waiting import eventually

ONE_MAY_GO, ONE_MUST_STAY = {"maxUnavailable": 1}, {"minAvailable": 1}
ALWAYS_ALLOW = ONE_MUST_STAY | {"unhealthyPodEvictionPolicy": "AlwaysAllow"}
OUTCOMES = {
    "ready": Outcome(seconds=None),
    "crashing": Outcome(exit_code=1),
    "pending": Outcome(waiting="ImagePullBackOff"),
}
# By application: its Pods, its budgets, and whether the server refuses to evict those Pods.
APPLICATIONS = {
    "no-budget": (["ready"], [], [False]),
    "room": (["ready", "ready"], [ONE_MUST_STAY], [False, False]),
    "no-room": (["ready"], [ONE_MUST_STAY], [True]),
    "two-budgets": (["ready", "pending"], [{"minAvailable": 0}] * 2, [True, False]),
    "needed": (["crashing"], [ONE_MUST_STAY], [True]),
    "spare": (["crashing", "ready"], [ONE_MUST_STAY], [False, True]),
    "always-allow": (["crashing", "ready"], [ALWAYS_ALLOW], [False, True]),
    "always-allow-alone": (["crashing"], [ALWAYS_ALLOW], [False]),
    "no-selector": (["ready"], [ONE_MUST_STAY | {"selector": None}], [False]),
}


@pytest.fixture
def node(dsj):
    dsj.fleet.nodes.behaviour = lambda pod: OUTCOMES[pod["spec"]["containers"][0]["image"]]
    return dsj.fleet.nodes.add(1)[0]


def template(app, node, state="ready", **labels):
    containers = [{"name": "main", "image": state}]
    spec = pod_spec(nodeName=node, restartPolicy="Always", containers=containers)
    return {"metadata": {"labels": {"app": app, **labels}}, "spec": spec}


def add_pod(fleet, name, body, **metadata):
    body["metadata"] |= {"name": name, **metadata}
    return fleet.pod_api.create(body, fleet.namespace)


def add_budget(fleet, name, app, spec):
    body = {"metadata": {"name": name}, "spec": {"selector": {"matchLabels": {"app": app}}, **spec}}
    fleet.client.resource("policy/v1", "PodDisruptionBudget").create(body, fleet.namespace)


def refused_by_the_server(fleet):
    def is_refused(pod):
        try:
            evict(fleet.client, pod, dry_run=True)
        except ApiError:
            return True
        return False

    return {pod.name for pod in fleet.pods() if is_refused(pod)}


def plan(dsj, code, settings=None, **options):
    """Returns the first node's reason, and the names of the Pods that its message has."""
    maintenance = settings or {"drain": {"force": True}}
    manifest = dsj.fleet.manifest(maxParallel=1, maintenance=maintenance)
    [item] = dsj.json("plan", "-f", "-", input=json.dumps(manifest), code=code, **options)["items"]
    row = item["nodes"][0]
    return row["reason"], set(re.findall(rf"Pod {dsj.fleet.namespace}/([\w-]+)", row["message"]))


def test_plan_names_the_pods_that_the_server_would_not_evict_even_for_a_reader(dsj, node):
    fleet, expected = dsj.fleet, set()
    reader = dsj.account("--verb=list", "--resource=nodes,pods,poddisruptionbudgets")
    for app, (states, budgets, refusals) in APPLICATIONS.items():
        for number, state in enumerate(states):
            add_pod(fleet, f"{app}-{number}", template(app, node, state))
        for number, spec in enumerate(budgets):
            add_budget(fleet, f"{app}-{number}", app, spec)
        expected |= {f"{app}-{number}" for number, refused in enumerate(refusals) if refused}

    # A single replica that crashes leaves its budget with no healthy Pod, and in need of none.
    spec = {
        "selector": {"matchLabels": {"app": "one"}},
        "template": template("one", node, "crashing"),
    }
    replica_sets = fleet.client.resource("apps/v1", "ReplicaSet")
    replica_sets.create({"metadata": {"name": "one"}, "spec": spec}, fleet.namespace)
    [replica] = eventually(lambda: fleet.pod_api.list(fleet.namespace, label_selector="app=one"))
    add_budget(fleet, "one", "one", ONE_MAY_GO)
    # A budget cannot count the replicas of an unknown kind, so its status never catches up.
    owner = {"apiVersion": "example.com/v1", "kind": "Herd", "name": "herd", "uid": "herd"}
    add_pod(fleet, "herd", template("herd", node), ownerReferences=[owner | {"controller": True}])
    add_budget(fleet, "herd", "herd", ONE_MAY_GO)
    add_pod(fleet, "unknown", template("unknown", node))
    add_budget(fleet, "unknown", "unknown", ONE_MUST_STAY)
    eventually(lambda: all(pod["status"].get("containerStatuses") for pod in fleet.pods()))
    fleet.pod_api.patch_status("unknown", {"phase": "Unknown"}, fleet.namespace)
    expected |= {replica.name, "herd", "unknown"}

    eventually(lambda: refused_by_the_server(fleet) == expected)
    assert plan(dsj, 5) == plan(dsj, 5, kubeconfig=reader) == ("DrainBlocked", expected)
    assert not any(pod.deletion_timestamp for pod in fleet.pods())

    # An empty selector covers the whole namespace, which gives most Pods a second budget.
    add_budget(fleet, "all", "", {"selector": {}, "minAvailable": 0})
    free = {"no-budget-0", "no-selector-0", "two-budgets-1"}
    expected = {pod.name for pod in fleet.pods()} - free
    eventually(lambda: refused_by_the_server(fleet) == expected)
    assert plan(dsj, 5) == plan(dsj, 5, kubeconfig=reader) == ("DrainBlocked", expected)


def test_plan_says_no_only_for_a_pod_that_a_drain_would_have_to_evict(dsj, node):
    fleet, backups = dsj.fleet, {"matchLabels": {"app": dsj.fleet.namespace}}
    [unselected] = fleet.nodes.add(1, labels=dict.fromkeys(fleet.nodes.labels, "other"))
    # None of these Pods has a controller, so each blocks a drain that is to evict it.
    add_pod(fleet, "elsewhere", template("web", unselected))
    add_pod(fleet, "controller", template("", node, **{"app.kubernetes.io/name": "daemonsetjob"}))
    add_pod(fleet, "backup", template(fleet.namespace, node))
    settings = {"drain": {}, "blockedBy": backups}
    assert plan(dsj, 0, settings) == ("Blocked", {"backup"})
    add_pod(fleet, "bare", template("web", node))
    assert plan(dsj, 5, settings) == ("DrainBlocked", {"bare"})
