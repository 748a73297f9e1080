"""Simulated nodes as their users see them."""

import itertools
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import datetime, timedelta
from typing import Any, Self, TypeVar

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from kubeclient import Client, Conflict, NotFound, Object
from workqueue import Clock, SystemClock

from . import _node_objects
from ._errors import SandboxError
from ._kubelet import BOUND, Behaviour, Kubelet, NodeState, node_of
from ._leases import Leases
from ._log_server import serve_logs
from ._runs import Outcome, PodRun, most_at_once
from ._sandbox import Sandbox

T = TypeVar("T")

_PARALLEL_REQUESTS = 8


class SimulatedNodes:
    """Node objects whose Pods do what `behaviour` says. No container is ever executed.

    `behaviour` is called once for each Pod, from a worker thread, and by default lets it succeed at
    once. Several instances can share a sandbox: each attends only to the nodes that it added.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        *,
        prefix: str = "node",
        labels: Mapping[str, str] | None = None,
        behaviour: Behaviour | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.prefix = prefix
        self.labels = dict(labels or {})
        self._kubernetes = sandbox.kubernetes
        self._clock = clock or SystemClock()
        self._numbers = itertools.count()
        self._heartbeats: dict[str, datetime] = {}
        self._closed = False
        with ExitStack() as resources:
            client = resources.enter_context(sandbox.client(user_agent="simulated-nodes"))
            self._node_api = client.resource("v1", "Node")
            self._pod_api = client.resource("v1", "Pod")
            self._delete_strays(client)
            self._kubelet = Kubelet(client, self._clock, behaviour or (lambda _: Outcome()))
            plane = sandbox._plane
            self._logs = serve_logs(plane.certificate, plane.key, self._kubelet.read_log)
            resources.callback(self._logs.close)
            resources.callback(self._kubelet.stop)
            self._kubelet.start()
            if plane.real_nodes:
                resources.callback(Leases(client, self._alive).close)
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self, *, remove: bool = True) -> None:
        """Stops, and deletes the nodes and their Pods. Raises if `behaviour` ever did.

        `remove=False` saves the time of deleting, when the sandbox is about to stop anyway.
        """
        if self._closed:
            return
        self._closed = True
        with self._resources:
            self._kubelet.stop()
            if remove and (nodes := self._kubelet.nodes()):
                _each(self._delete_node, self.names)
                pods = self._pod_api.list(field_selector=BOUND, managed_fields=False)
                _each(self._delete_pod, [pod for pod in pods if node_of(pod) in nodes])
        if (failure := self._kubelet.failure) is not None:
            raise SandboxError(f"the behaviour of a Pod failed: {failure!r}") from failure

    @property
    def behaviour(self) -> Behaviour:
        """Assign it at any time. Pods that a node has already seen keep their outcome."""
        return self._kubelet.behaviour

    @behaviour.setter
    def behaviour(self, behaviour: Behaviour) -> None:
        self._kubelet.behaviour = behaviour

    @property
    def names(self) -> list[str]:
        """The nodes that were added and not removed, sorted."""
        nodes = self._kubelet.nodes()
        return sorted(name for name, state in nodes.items() if state is not NodeState.REMOVED)

    def add(
        self,
        nodes: int | str | Iterable[str] = 1,
        *,
        labels: Mapping[str, str] | None = None,
        taints: Iterable[Mapping[str, str]] = (),
        realistic: bool = False,
    ) -> list[str]:
        """Adds that many ready nodes, named `PREFIX-0000` and on, or nodes of the names given.

        `realistic` gives each the labels and the image list of a busy production node.
        """
        if isinstance(nodes, int):
            if nodes < 0:
                raise ValueError(f"cannot add {nodes} nodes")
            names = [f"{self.prefix}-{next(self._numbers):04d}" for _ in range(nodes)]
        else:
            names = _names(nodes)
        wanted_taints = list(taints) or None

        def register(name: str) -> None:
            self._heartbeats[name] = now = self._clock.now()
            node = _node_objects.new_node(
                name,
                {**self.labels, **(labels or {})},
                kubernetes=self._kubernetes,
                log_port=self._logs.port,
                now=now,
                realistic=realistic,
            )
            self._node_api.create(node)
            self._kubelet.set_node(name, NodeState.ALIVE)
            # This takes off the not-ready taint, which admission puts on every new Node.
            self._node_api.patch(name, {"spec": {"taints": wanted_taints}})

        _each(register, names)
        return names

    def remove(self, name: str) -> None:
        """Deletes the Node. Its Pods keep their last status until someone deletes them."""
        self._require_own(name)
        self._kubelet.set_node(name, NodeState.REMOVED)
        self._delete_node(name)

    def set_ready(self, name: str, ready: bool) -> None:
        """Kills or revives a node.

        A dead node has the Ready condition Unknown and the unreachable taints. Its Pods neither
        start, finish nor go away.
        """
        self._require_own(name)
        self._kubelet.set_node(name, NodeState.ALIVE if ready else NodeState.DEAD)
        now = self._clock.now()
        self._patch_conditions(name, _node_objects.conditions(ready, now))

        def set_taints() -> None:
            node = self._node_api.get(name)
            taints = node["spec"].get("taints", [])
            taints = [taint for taint in taints if taint["key"] != _node_objects.UNREACHABLE]
            taints += [] if ready else _node_objects.unreachable_taints(now)
            version = {"resourceVersion": node.resource_version}
            self._node_api.patch(name, {"metadata": version, "spec": {"taints": taints}})

        conflict = retry_if_exception_type(Conflict)
        Retrying(retry=conflict, stop=stop_after_attempt(20), reraise=True)(set_taints)

    def reboot(self, name: str) -> None:
        """Gives a node a new boot id at once. Its Pods and its conditions stay as they are."""
        self._require_own(name)
        self._node_api.patch_status(name, {"nodeInfo": {"bootID": str(uuid.uuid4())}})

    def heartbeat(self, names: str | Iterable[str] | None = None) -> None:
        """Has these nodes, or all, post their status once. A dead node stays silent."""

        def beat(name: str) -> None:
            if self._require_own(name) is NodeState.ALIVE:
                # Times are whole seconds, and the server drops a write that changes nothing.
                now = max(self._clock.now(), self._heartbeats[name] + timedelta(seconds=1))
                self._heartbeats[name] = now
                self._patch_conditions(name, _node_objects.heartbeat(now))

        _each(beat, self.names if names is None else _names(names))

    def finish(self, *pods: Object | PodRun | str, exit_code: int | None = None) -> None:
        """Lets Pods end that are running, waiting or terminating; without any, all such Pods.

        A string is `namespace/name`. `exit_code` replaces the one in their outcome. The call does
        not wait for the new status.
        """
        Outcome(exit_code or 0)  # Refuses a code that no process can have.
        for key, uid in [self._identify(pod) for pod in pods] or self._kubelet.unfinished():
            self._kubelet.release(key, uid, exit_code)

    def write_log(self, pod: Object | PodRun | str, text: str) -> None:
        """Adds to the log of a running Pod, and so to the stream of whoever follows it."""
        self._kubelet.append_log(*self._identify(pod), text)

    @property
    def started(self) -> list[PodRun]:
        """Every Pod started so far, oldest first, even if it has been deleted since."""
        return self._kubelet.runs()

    def run_counts(self) -> Counter[str]:
        """How many Pods each node has started."""
        return Counter(run.node for run in self.started)

    def max_concurrent(self, node: str | None = None) -> int:
        """The most Pods that ran at once, on one node or on all. Give them `seconds` to overlap."""
        return most_at_once(run for run in self.started if node in (None, run.node))

    def _alive(self) -> list[str]:
        return [name for name, state in self._kubelet.nodes().items() if state is NodeState.ALIVE]

    def _delete_strays(self, client: Client) -> None:
        """Pending Pods of a namespace that an earlier test deleted must not land on these nodes."""
        if pending := self._pod_api.list(field_selector="spec.nodeName=", metadata_only=True):
            namespaces = client.resource("v1", "Namespace").list(metadata_only=True)
            doomed = {namespace.name for namespace in namespaces if namespace.deletion_timestamp}
            _each(self._delete_pod, [pod for pod in pending if pod.namespace in doomed])

    def _require_own(self, name: str) -> NodeState:
        state = self._kubelet.state_of(name)
        if state is None or state is NodeState.REMOVED:
            raise SandboxError(f"{name!r} is not one of these simulated nodes")
        return state

    def _identify(self, pod: Object | PodRun | str) -> tuple[str, str]:
        if isinstance(pod, str):
            namespace, _, name = pod.rpartition("/")
            pod = self._pod_api.get(name, namespace or None)
        return f"{pod.namespace}/{pod.name}", pod.uid

    def _patch_conditions(self, name: str, conditions: list[dict[str, Any]]) -> None:
        patch = {"status": {"conditions": conditions}}
        self._node_api.patch(name, patch, strategy="strategic", subresource="status")

    def _delete_node(self, name: str) -> None:
        with suppress(NotFound):
            self._node_api.delete(name)

    def _delete_pod(self, pod: Object) -> None:
        with suppress(NotFound, Conflict):
            self._pod_api.delete(pod.name, pod.namespace, uid=pod.uid, grace_period_seconds=0)


def _names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _each(action: Callable[[T], None], items: list[T]) -> None:
    """Runs `action` on the items concurrently. The first error, or Ctrl-C, drops the rest."""
    pool = ThreadPoolExecutor(_PARALLEL_REQUESTS, thread_name_prefix="simulated-nodes")
    try:
        list(pool.map(action, items))
    finally:
        pool.shutdown(cancel_futures=True)
