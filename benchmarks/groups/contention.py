"""What waiting costs: drains under a budget that allows nothing, and a queue for one lock."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from msgspec import Struct

from api import API_VERSION, KIND
from api.claim import claim_patch, read_claim
from benchmarks.processes import Controller
from benchmarks.rig import Rig, say
from benchmarks.section import Section, medians, table, wrap
from benchmarks.targets import Target, at_most
from informers import InformerFactory
from kubeclient import Object
from kubesandbox import Outcome, ProxiedRequest, RequestProxy, SimulatedNodes

_SCRIPT_SECONDS = 1
_QUEUE_NODES = 3
_REACTION_SECONDS = 2


class BlockedDrain(Struct):
    refused_evictions: float
    requests: float
    #: From the budget's allowing it to the first eviction.
    seconds_to_go_on: float


class Turn(Struct):
    """Holds the cost of one node's turn, over all DaemonSetJobs."""

    status_writes: float
    lease_requests: float
    #: From the end of a claim until the Lease has its next holder, at worst.
    seconds_to_take: float


class Contention(Section):
    nodes: int
    pods: int
    blocked_seconds: float
    drains: list[BlockedDrain]
    #: By the number of DaemonSetJobs.
    turns: dict[int, list[Turn]]

    def title(self) -> str:
        return "Waiting for a budget or a lock"

    def paragraphs(self) -> Iterator[str]:
        drain = medians(self.drains)
        yield wrap(
            f"{self.nodes} nodes with {self.pods} Pods in all are drained at once, under a budget "
            f"that allows nothing. In {self.blocked_seconds:g} s the controller makes "
            f"{drain.requests:,.0f} requests, and the budget is then edited to allow an eviction."
        )
        yield wrap(
            f"DaemonSetJobs take turns on {_QUEUE_NODES} nodes under one lock, with a script of "
            f"{_SCRIPT_SECONDS} s. The table has what one node's turn costs them all. A proxy "
            "counts the requests, and the controller has no rate limit."
        )
        turns = ((count, medians(each)) for count, each in self.turns.items())
        rows = ((n, f"{t.status_writes:.1f}", f"{t.lease_requests:.1f}") for n, t in turns)
        yield table("DaemonSetJobs | Status writes | Lease requests", rows)

    def targets(self) -> Iterator[Target]:
        drain, most = medians(self.drains), max(self.turns)
        few, many = medians(self.turns[min(self.turns)]), medians(self.turns[most])
        yield at_most("Refused evictions", self.pods, drain.refused_evictions)
        yield at_most("The drain goes on", _REACTION_SECONDS, drain.seconds_to_go_on, " s")
        yield at_most(f"Status writes with {most}", few.status_writes, many.status_writes)
        yield at_most(f"Lease requests with {most}", few.lease_requests, many.lease_requests)
        yield at_most("A freed lock is taken", _REACTION_SECONDS, many.seconds_to_take, " s")


Sample = TypeVar("Sample", BlockedDrain, Turn)


def measure(rig: Rig) -> Contention:
    size, repeats = rig.size, range(rig.repeats)
    rig.run_kubernetes_controllers(True)
    with _nodes(rig, "queue", _QUEUE_NODES) as nodes:
        turns = {n: [_take_turns(rig, nodes, n) for _ in repeats] for n in size.lock_waiters}
    with _nodes(rig, "budget", size.drained_nodes) as nodes:
        namespace = rig.namespace()
        _deploy(rig, nodes, namespace, size.guarded_pods)
        drains = [_drain(rig, nodes, namespace) for _ in repeats]
        rig.delete_all("/apis/apps/v1", namespace, "deployments")
    shape = size.drained_nodes, size.guarded_pods, size.blocked_seconds
    return Contention(rig.setting(), *shape, drains, turns)


def _drain(rig: Rig, nodes: SimulatedNodes, namespace: str) -> BlockedDrain:
    size, budgets = rig.size, rig.client.resource("policy/v1", "PodDisruptionBudget")

    def is_just_met() -> bool:
        status = budgets.get("web", namespace)["status"]
        return bool(status["currentHealthy"] == status["desiredHealthy"] == size.guarded_pods)

    budgets.patch("web", {"spec": {"maxUnavailable": 0}}, namespace)
    rig.wait("the budget to count every Pod", is_just_met, interval=0.2)
    with _controller(rig, nodes, namespace) as (ours, requests):

        def evictions(code: int) -> int:
            return sum((each.resource, each.code) == ("pods/eviction", code) for each in requests)

        # With surge, a replacement would make the budget allow an eviction.
        settings = {"drain": {"surge": False}, "lock": namespace}
        rig.create_daemonsetjob(
            namespace, "task", nodes.labels, maxParallel=size.drained_nodes, maintenance=settings
        )
        ours.wait("a refused eviction", lambda: evictions(429))
        before = len(requests)
        time.sleep(size.blocked_seconds)
        refused, sent = evictions(429), len(requests) - before
        budgets.patch("web", {"spec": {"maxUnavailable": 1}}, namespace)
        began = time.monotonic()
        ours.wait("an eviction", lambda: evictions(201))
        return _said("a blocked drain", BlockedDrain(refused, sent, time.monotonic() - began))


def _take_turns(rig: Rig, nodes: SimulatedNodes, count: int) -> Turn:
    turns = rig.size.lock_turns
    namespace, owners = rig.namespace(), rig.client.resource(API_VERSION, KIND)
    freed: list[float] = []
    taken: list[float] = []
    asked: set[str] = set()

    def on_node(old: Object, new: Object) -> None:
        if read_claim(old.annotations) and not read_claim(new.annotations):
            freed.append(time.monotonic())

    def on_lease(old: Object, new: Object) -> None:
        if old["spec"].get("holderIdentity") != new["spec"].get("holderIdentity"):
            taken.append(time.monotonic())

    def have_all_asked() -> bool:
        for each in owners.list(namespace):
            if each["status"].get("active") or each["status"].get("waiting"):
                asked.add(each.name)
        return len(asked) == count

    for number in range(count):
        spec = {"maxParallel": 1, "maintenance": {"lock": namespace}}
        rig.create_daemonsetjob(namespace, f"task-{number}", nodes.labels, **spec)
    with (
        InformerFactory(rig.client, gather=0) as factory,
        _controller(rig, nodes, namespace) as (ours, requests),
    ):
        ours.wait("every object to ask for the lock", have_all_asked, interval=0.5)
        factory.informer("v1", "Node").add_handler(on_update=on_node)
        leases = factory.informer("coordination.k8s.io/v1", "Lease", namespace="kube-public")
        leases.add_handler(on_update=on_lease)
        factory.start()
        ours.wait("a turn to end", lambda: freed)
        before = len(requests)
        ours.wait("the turns", lambda: len(freed) > turns)
        sent = requests[before:]
    writes = sum(each.resource == "daemonsetjobs/status" for each in sent)
    on_lock = sum((each.resource, each.namespace) == ("leases", "kube-public") for each in sent)
    # Two watches give these times, so a quick taking can be seen just before the claim's end.
    waits = (min(at for at in taken if at > end - _SCRIPT_SECONDS) - end for end in freed[:turns])
    return _said(f"{count} objects", Turn(writes / turns, on_lock / turns, max(0, *waits)))


@contextmanager
def _nodes(rig: Rig, prefix: str, count: int) -> Iterator[SimulatedNodes]:
    with rig.nodes(prefix) as nodes:
        nodes.behaviour = lambda pod: Outcome(
            seconds=None if pod["spec"]["restartPolicy"] == "Always" else _SCRIPT_SECONDS
        )
        nodes.add(count)
        yield nodes


@contextmanager
def _controller(
    rig: Rig, nodes: SimulatedNodes, namespace: str
) -> Iterator[tuple[Controller, list[ProxiedRequest]]]:
    """Yields it with its requests. Afterwards its objects and its claims are removed."""
    # A rate limit would cap the very counts that are measured.
    flags = f"--maintenance-namespace={namespace}", "--qps=0"
    with (
        RequestProxy(rig.sandbox) as proxy,
        Controller(rig, "contention", namespace, *flags, kubeconfig=proxy.kubeconfig) as ours,
    ):
        yield ours, proxy.requests
    rig.delete_all(f"/apis/{API_VERSION}", namespace, "daemonsetjobs")
    api = rig.client.resource("v1", "Node")
    for node in map(api.get, nodes.names):
        if read_claim(node.annotations):
            api.patch(node.name, claim_patch(node, None))


def _deploy(rig: Rig, nodes: SimulatedNodes, namespace: str, replicas: int) -> None:
    labels = {"app": "web"}
    pod = {"containers": [{"name": "main", "image": "web"}], "nodeSelector": nodes.labels}
    selector: dict[str, Any] = {"selector": {"matchLabels": labels}}
    template = {"metadata": {"labels": labels}, "spec": pod}
    for api_version, kind, spec in (
        ("apps/v1", "Deployment", selector | {"replicas": replicas, "template": template}),
        ("policy/v1", "PodDisruptionBudget", selector),
    ):
        body = {"metadata": {"name": "web"}, "spec": spec}
        rig.client.resource(api_version, kind).create(body, namespace)


def _said(what: str, sample: Sample) -> Sample:
    say(f"{what}: {sample}")
    return sample
