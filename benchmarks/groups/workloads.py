"""What the controller holds in memory while it drains nodes of a cluster that is full of Pods."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from api import API_VERSION, KIND
from benchmarks import pods
from benchmarks.memory import peak_mb
from benchmarks.processes import Controller
from benchmarks.rig import BenchmarkError, Rig, say
from benchmarks.section import Section, wrap
from benchmarks.seeding import SeededPods
from benchmarks.targets import Target, under
from kuberuntime import owner_reference
from kubesandbox import Outcome, SimulatedNodes

_PREFIX = "workloads"


class Workloads(Section):
    nodes: int
    pods: int
    drained: int
    peak_mb: float

    def title(self) -> str:
        return f"Draining among {self.pods:,} Pods"

    def paragraphs(self) -> Iterator[str]:
        yield wrap(
            f"{self.nodes:,} simulated nodes run the Pods of real Deployments. A run drains "
            f"{self.drained} nodes at once, and waits until their workloads have recovered. "
            "The controller lists a node's Pods when it needs them, and caches none."
        )

    def targets(self) -> Iterator[Target]:
        yield under("Peak memory", 150, self.peak_mb, " MB")


def measure(rig: Rig) -> Workloads:
    size = rig.size
    names = [f"{_PREFIX}-{number:04}" for number in range(size.workload_nodes)]
    # The nodes come second, since a watch that resumes can miss Pods that share one version.
    namespace = _seed(rig, names)
    with rig.nodes(_PREFIX) as nodes:
        nodes.behaviour = lambda pod: Outcome(
            seconds=None if pod["spec"]["restartPolicy"] == "Always" else 0
        )
        nodes.add(names, realistic=True)
        _await_ready(rig, nodes, namespace)
        say("draining")
        drained = min(size.drained_nodes, len(names) - 1)
        # The run is for every node, and waits for an approval after the first few.
        stages = [{"name": "first", "nodes": drained}, {"name": "rest", "approval": True}]
        maintenance = {"drain": {"deleteEmptyDirData": True}, "lock": namespace}
        spec = {"maintenance": maintenance, "stages": stages}
        owners = rig.client.resource(API_VERSION, KIND)

        def is_done() -> bool:
            status = owners.get("task", namespace)["status"]
            if status.get("failed"):
                raise BenchmarkError(f"a node has failed: {status['failedNodes'][0]['message']}")
            return bool(status.get("waiting", {}).get("reason") == "Approval")

        with Controller(
            rig, "workloads", namespace, f"--maintenance-namespace={namespace}"
        ) as ours:
            rig.create_daemonsetjob(namespace, "task", nodes.labels, maxParallel=drained, **spec)
            ours.wait("the first stage", is_done, interval=0.2)
            peak = peak_mb(ours.pid)
        if size.shares_sandbox:
            rig.delete_all("/apis/apps/v1", namespace, "deployments")
    return Workloads(rig.setting(repeats=1), len(names), size.workload_pods, drained, peak)


def _seed(rig: Rig, names: list[str]) -> str:
    """Returns a namespace of Deployments with their Pods. A scheduler would take twenty minutes."""
    rig.run_kubernetes_controllers(False)
    seeded = SeededPods(rig, lambda number: names[number % len(names)], partial(_give_owners, rig))
    seeded.grow(rig.size.workload_pods)
    return seeded.namespace


def _await_ready(rig: Rig, nodes: SimulatedNodes, namespace: str) -> None:
    api, count = rig.client.resource("apps/v1", "Deployment"), rig.size.workload_pods
    rig.wait("every Pod to start", lambda: len(nodes.started) == count, interval=1)
    rig.run_kubernetes_controllers(True)

    def are_ready() -> bool:
        return sum(each["status"].get("readyReplicas", 0) for each in api.list(namespace)) == count

    rig.wait("the Deployments to be ready", are_ready, interval=1)


def _give_owners(rig: Rig, pod: dict[str, Any], namespace: str) -> None:
    """Creates the Deployment and the ReplicaSet that would have made this Pod."""
    metadata = pod["metadata"]
    small = {"resources": {"requests": {"cpu": "5m", "memory": "8Mi"}}}
    pod["spec"]["containers"] = [each | small for each in pod["spec"]["containers"]]
    spec = {name: pod["spec"][name] for name in ("containers", "volumes")}
    hashed = metadata["labels"]
    plain = {key: value for key, value in hashed.items() if key != "pod-template-hash"}
    owners: list[dict[str, Any]] = []
    for kind, name, labels in (
        ("Deployment", plain["app.kubernetes.io/name"], plain),
        ("ReplicaSet", metadata["ownerReferences"][0]["name"], hashed),
    ):
        template = {
            "metadata": {"labels": labels},
            "spec": spec | {"nodeSelector": {"benchmark": _PREFIX}},
        }
        body = {
            "metadata": {"name": name, "labels": labels, "ownerReferences": owners},
            "spec": {
                "replicas": pods.REPLICAS,
                "selector": {"matchLabels": labels},
                "template": template,
            },
        }
        owners = [owner_reference(rig.client.resource("apps/v1", kind).create(body, namespace))]
    metadata["ownerReferences"] = owners
