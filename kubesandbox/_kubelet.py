"""Does for the Pods of many nodes what each node's kubelet would report."""

import enum
import threading
from collections.abc import Callable, Iterator
from datetime import timedelta

import structlog

from informers import InformerFactory
from kubeclient import Cancellation, Cancelled, Client, KubeError, NotFound, Object
from workqueue import Clock, ExponentialLimiter, RateLimitingQueue, ShutDown

from ._errors import SandboxError
from ._pod import Moment, SimulatedPod, State
from ._pod_status import PodView, pod_status
from ._runs import Outcome, PodRun

Behaviour = Callable[[Object], Outcome]

BOUND = "spec.nodeName!="

_WORKERS = 4
_START_ERROR = 128
_FAILURES_BEFORE_WARNING = 20

_log = structlog.get_logger("kubesandbox")


class NodeState(enum.Enum):
    ALIVE = enum.auto()
    DEAD = enum.auto()
    REMOVED = enum.auto()


def node_of(pod: Object) -> str:
    return pod.view(PodView).spec.node_name


class Kubelet:
    """One watch and a few workers, however many nodes there are."""

    def __init__(self, client: Client, clock: Clock, behaviour: Behaviour) -> None:
        self.behaviour = behaviour
        self.failure: Exception | None = None
        self._clock = clock
        self._epoch = Moment(clock.monotonic(), clock.now())
        self._api = client.resource("v1", "Pod")
        self._stopping = Cancellation()
        # Guards the three mappings and every SimulatedPod, and wakes those who follow a log.
        self._changed = threading.Condition()
        self._nodes: dict[str, NodeState] = {}
        # By UID and never forgotten: that is why neither a stale cache nor a relist runs one twice.
        self._pods: dict[str, SimulatedPod] = {}
        self._released_early: dict[str, int | None] = {}
        self._queue: RateLimitingQueue[str] = RateLimitingQueue(
            "simulated-pods", limiter=ExponentialLimiter(0.02, 1.0), clock=clock
        )
        self._factory = InformerFactory(client, gather=0.02)
        self._cache = self._factory.informer("v1", "Pod", field_selector=BOUND)
        self._cache.add_index("node", lambda pod: [node_of(pod)])
        self._cache.add_handler(
            on_add=lambda pod: self._queue.add(pod.key),
            on_update=lambda _, pod: self._queue.add(pod.key),
            on_delete=self._forget,
        )
        self._workers: list[threading.Thread] = []

    def start(self) -> None:
        self._factory.start()
        for number in range(_WORKERS):
            worker = threading.Thread(target=self._work, name=f"kubelet-{number}", daemon=True)
            worker.start()
            self._workers.append(worker)

    def stop(self) -> None:
        self._stopping.cancel()
        self._factory.stop()
        self._queue.shut_down()
        with self._changed:
            self._changed.notify_all()
        for worker in self._workers:
            worker.join()

    def nodes(self) -> dict[str, NodeState]:
        with self._changed:
            return dict(self._nodes)

    def state_of(self, node: str) -> NodeState | None:
        return self._nodes.get(node)

    def set_node(self, node: str, state: NodeState) -> None:
        with self._changed:
            self._nodes[node] = state
            pods = self._cache.by_index("node", node)
        for pod in pods:
            if state is NodeState.REMOVED:
                self._forget(pod)
            self._queue.add(pod.key)

    def runs(self) -> list[PodRun]:
        with self._changed:
            runs = [pod.run for pod in self._pods.values() if pod.run is not None]
        return sorted(runs, key=lambda run: run.started_at)

    def unfinished(self) -> list[tuple[str, str]]:
        with self._changed:
            return [(f"{p.namespace}/{p.name}", p.uid) for p in self._pods.values() if not p.ended]

    def release(self, key: str, uid: str, exit_code: int | None) -> None:
        with self._changed:
            if uid in self._pods:
                self._pods[uid].release(exit_code)
            else:
                self._released_early[uid] = exit_code
        self._queue.add(key)

    def append_log(self, key: str, uid: str, text: str) -> None:
        with self._changed:
            pod = self._pods.get(uid)
            if pod is None or pod.ended:
                raise SandboxError(f"the Pod {key} is not running on these nodes")
            pod.log += text
            self._changed.notify_all()

    def read_log(self, key: str, follow: bool) -> Iterator[str]:
        """Yields the log so far and then, to follow, what is added until the Pod ends."""
        with self._changed:
            # The API server knows of the Pod, but our cache may not yet.
            pod = self._pods.get(cached.uid) if (cached := self._cache.get(key)) else None
            if pod is not None and self._nodes[pod.node] is not NodeState.ALIVE:
                raise ConnectionError(f"the node {pod.node} is down")
            if pod is None or pod.run is None:
                raise LookupError(pod.state.reason if pod else "ContainerCreating")
            text, ended = pod.log, pod.ended
        yield text
        while follow and not ended and not self._stopping.cancelled:
            sent = len(text)
            with self._changed:
                while len(pod.log) == sent and not (pod.ended or self._stopping.cancelled):
                    self._changed.wait()
                text, ended = pod.log, pod.ended
            yield text[sent:]

    def _now(self) -> Moment:
        """Under the lock. Times follow the monotonic clock, so that their order can be trusted."""
        seconds = self._clock.monotonic()
        return Moment(seconds, self._epoch.time + timedelta(seconds=seconds - self._epoch.seconds))

    def _forget(self, gone: Object) -> None:
        with self._changed:
            if (pod := self._pods.get(gone.uid)) is not None:
                pod.abandon(self._now())
                self._changed.notify_all()

    def _work(self) -> None:
        while True:
            try:
                with self._queue.processing() as key:
                    self._sync_or_retry(key)
            except (ShutDown, Cancelled):
                return

    def _sync_or_retry(self, key: str) -> None:
        try:
            self._sync(key)
        except NotFound:
            pass
        except Cancelled:
            raise
        except KubeError as error:
            if self._queue.num_requeues(key) == _FAILURES_BEFORE_WARNING:
                _log.warning("cannot report a simulated Pod; retrying", pod=key, error=str(error))
            self._queue.add_rate_limited(key)
            return
        self._queue.forget(key)

    def _sync(self, key: str) -> None:
        if (obj := self._cache.get(key)) is None:
            return
        view = obj.view(PodView)
        deleted = obj.deletion_timestamp is not None
        forced = view.metadata.deletion_grace_period_seconds == 0
        if not self._attends(view.spec.node_name, deleted):
            return
        pod = self._pods.get(obj.uid) or self._admit(obj, view)

        with self._changed:
            # Looked at again under the lock, which a deletion or a node's death takes after this.
            current = self._cache.get(key)
            if current is None or current.uid != obj.uid or not self._attends(pod.node, deleted):
                return
            if current.deletion_timestamp is not None and not deleted:
                return  # The deletion's own event queues the key again.
            self._pods[obj.uid] = pod
            if obj.uid in self._released_early:
                pod.release(self._released_early.pop(obj.uid))
            now = self._now()
            over = view.status.phase in ("Succeeded", "Failed")
            if over and not pod.ended:  # Someone else has ended it.
                pod.end(now, int(view.status.phase == "Failed"))
            again = pod.advance(now, deleted=deleted, forced=forced)
            state = pod.state
            silent = over or (pod.abandoned and not deleted)
            self._changed.notify_all()

        if again is not None:
            self._queue.add_after(key, again)
        if state != pod.reported and not silent:
            self._report(obj, view, state, now, pod.log)
            pod.reported = state
        # A finalizer can keep the object. Its grace period is 0 by then, so this is sent once.
        elif state.stage == "ended" and over and deleted and not forced:
            self._api.delete(
                obj.name, obj.namespace, uid=obj.uid, grace_period_seconds=0, cancel=self._stopping
            )

    def _attends(self, node: str, deleted: bool) -> bool:
        """A removed node's Pods are let go when deleted, as the Pod collector does in a minute."""
        state = self._nodes.get(node)
        return state is NodeState.ALIVE or (state is NodeState.REMOVED and deleted)

    def _admit(self, obj: Object, view: PodView) -> SimulatedPod:
        outcome = Outcome()
        if obj.deletion_timestamp is None and view.status.phase not in ("Succeeded", "Failed"):
            try:
                outcome = self.behaviour(obj)
                if not isinstance(outcome, Outcome):
                    raise TypeError(f"it returned {outcome!r}, not an Outcome")
            except Exception as error:
                self.failure = self.failure or error
                outcome = Outcome(_START_ERROR, logs=f"the behaviour failed: {error!r}\n")
        spec = view.spec
        return SimulatedPod(
            spec.node_name, obj.namespace, obj.name, obj.uid, spec.restart_policy, outcome
        )

    def _report(self, obj: Object, view: PodView, state: State, now: Moment, log: str) -> None:
        status = pod_status(obj.uid, view, state, now.time, log)
        # The UID makes the server refuse the patch for a new Pod of the same name.
        patch = {"metadata": {"uid": obj.uid}, "status": status}
        self._api.patch(
            obj.name,
            patch,
            obj.namespace,
            strategy="strategic",
            subresource="status",
            field_manager="kubelet",
            cancel=self._stopping,
        )
