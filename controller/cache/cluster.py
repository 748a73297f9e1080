"""Each DaemonSetJob's Jobs and Pods by node, and the nodes that events have touched.

The informers' handlers fill it, in the order of the events. A pass reads this and not the
informers, which are ahead of their handlers and forget an object when it is deleted. So a Job is
never missing here before its last state has arrived.
"""

import threading
from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

from msgspec.structs import replace

from api.labels import owner_label
from api.types import DaemonSetJob
from controller.cache.facts import JobFacts, NodeFacts, Observed, PodFacts, StepProgress
from kubeclient import Selector, SelectorError
from workqueue import Clock, SystemClock

Child = TypeVar("Child", JobFacts, PodFacts)

#: In place of a node's name: any node may have a Job that the watches have not shown.
ANY_NODE = "*"
# How long the last state of a deleted Job or Pod is kept, unless its node gets another Job.
_KEEP_SECONDS = 3600


class Nodes(Protocol):
    """Gives the Nodes by name. An informer does, and so does a dict."""

    def get(self, name: str, /) -> NodeFacts | None: ...

    def keys(self) -> Iterable[str]: ...


class Children:
    """Holds the Jobs and Pods with one owner's label. `Cluster` writes, and one worker reads."""

    owner: DaemonSetJob

    def __init__(self, nodes: Nodes, lock: threading.RLock) -> None:
        self.jobs: dict[str, tuple[JobFacts, ...]] = {}
        self.pods: dict[str, tuple[PodFacts, ...]] = {}
        #: The nodes that need a live read. A new token outdates a read that is under way.
        self.unconfirmed: dict[str, object] = {}
        #: How often in a row the server has rejected a node's Job.
        self.rejections: dict[str, int] = {}
        #: By UID, the Pods whose Events must be read, and when each was found to be such.
        self.unchecked: dict[str, tuple[PodFacts, float]] = {}
        #: By node, the run and the attempt of a Job that only its Events tell of.
        self.traces: dict[str, tuple[int, int]] = {}
        #: What no watch shows: what a step waits for, and the Pods that block a node.
        self.progress: dict[str, StepProgress] = {}
        self.blocking_pods: dict[str, str] = {}
        #: Whether any change to a Node may matter, and not only one to its eligibility.
        self.follows_nodes = False
        #: What the owner makes of a node. None while this process does not sync the owner.
        self.placement: Callable[[NodeFacts], object] | None = None
        self.selector: Selector | None = None
        self.changed: set[str] = set()
        self._nodes, self._lock = nodes, lock

    def names(self) -> list[str]:
        with self._lock:
            return sorted(
                {*self._nodes.keys(), *self.jobs, *self.pods, *self.unconfirmed} - {ANY_NODE}
            )

    def take_changed(self) -> list[str]:
        with self._lock:
            changed, self.changed = self.changed, set()
        return sorted(changed - {ANY_NODE})

    def observe(self, name: str) -> Observed:
        """Returns what is on a node. A Pod with our label is ours, unless its Job is another's.

        That includes the Pods of a deleted DaemonSetJob of the same name: it is the same script.
        """
        with self._lock:
            jobs, pods = self.jobs.get(name, ()), self.pods.get(name, ())
            needs_live_read = name in self.unconfirmed
        if any(job.owner_uid != self.owner.uid for job in jobs):
            foreign = {job.uid for job in jobs if job.owner_uid and job.owner_key != self.owner.key}
            pods = tuple(pod for pod in pods if pod.job_uid not in foreign)
            jobs = tuple(filter(self._is_ours, jobs))
        progress, blocked_by = self.progress.get(name), self.blocking_pods.get(name, "")
        node, traced = self._nodes.get(name), self.traces.get(name)
        return Observed(node, jobs, pods, needs_live_read, progress, blocked_by, traced)

    def newest_job(self) -> JobFacts | None:
        with self._lock:
            ours = [job for jobs in self.jobs.values() for job in jobs if self._is_ours(job)]
        return max(ours, key=lambda job: (job.run, job.created), default=None)

    def require_live_read(self, name: str) -> None:
        with self._lock:
            self.unconfirmed[name] = object()
            self.changed.add(name)

    def note_rejection(self, name: str) -> None:
        with self._lock:
            self.rejections[name] = self.rejections.get(name, 0) + 1
            self.changed.add(name)

    def note_trace(self, name: str, run: int, attempt: int) -> None:
        with self._lock:
            self.traces[name] = run, attempt
            self.changed.add(name)

    def unchecked_pods(self) -> list[tuple[PodFacts, float]]:
        with self._lock:
            return list(self.unchecked.values())

    def note_checked(self, pod: PodFacts, **changes: object) -> None:
        """Applies what the Pod's Events have told."""
        with self._lock:
            self.unchecked.pop(pod.uid, None)
            if pods := self.pods.get(pod.node):
                self.pods[pod.node] = tuple(
                    replace(each, unchecked_since=None, **changes) if each.uid == pod.uid else each
                    for each in pods
                )
            self.changed.add(pod.node)

    def note_progress(self, name: str, progress: StepProgress) -> None:
        with self._lock:
            self.progress[name] = progress
            self.changed.add(name)

    def note_blocking_pods(self, blocking_pods: dict[str, str]) -> bool:
        """Returns whether they have changed."""
        changed = {name for name, _ in blocking_pods.items() ^ self.blocking_pods.items()}
        with self._lock:
            self.blocking_pods = blocking_pods
            self.changed |= changed
        return bool(changed)

    def _is_ours(self, job: JobFacts) -> bool:
        """Says whether the owner has this Job, or is about to adopt it."""
        if job.owner_uid:
            return job.owner_uid == self.owner.uid
        return bool(job.node and self.selector and self.selector.matches(job.labels or {}))


class Cluster:
    """Files each event under its owner, from any thread. `has_owner` says if that owner exists."""

    def __init__(
        self,
        nodes: Nodes,
        clock: Clock | None = None,
        has_owner: Callable[[str, str], bool] = lambda namespace, label: True,
        enqueue: Callable[[str], object] = lambda key: None,
    ) -> None:
        self._nodes, self._clock = nodes, clock or SystemClock()
        self._has_owner, self._enqueue = has_owner, enqueue
        self._lock = threading.RLock()
        self._children: dict[tuple[str, str], Children] = {}
        self._next_sweep = 0.0
        #: By UID, each unfinished Job and Pod as its informer last gave it.
        self._last_seen: dict[str, JobFacts | PodFacts] = {}

    def track(self, owner: DaemonSetJob, placement: Callable[[NodeFacts], object]) -> Children:
        """Has each later event that matters to `owner` mark its node and queue its key."""
        with self._lock:
            children = self._under(owner.namespace, owner_label(owner.name))
            children.owner, children.placement = owner, placement
            spec, record = owner.spec, owner.status.record
            ordered, pinned = spec.stages or spec.topology_key, record and record.pinned
            children.follows_nodes = bool(spec.writes_nodes or ordered or pinned)
            try:
                children.selector = Selector.from_spec(owner.spec.selector)
            except SelectorError:
                children.selector = None
            return children

    def untrack(self, key: str) -> None:
        namespace, _, name = key.partition("/")
        with self._lock:
            self._under(namespace, owner_label(name)).placement = None
            self._drop_gone((namespace, owner_label(name)), before=self._now())

    def claimed_nodes(self) -> list[NodeFacts]:
        nodes = (self._nodes.get(name) for name in self._nodes.keys())  # noqa: SIM118
        return [node for node in nodes if node and node.claim]

    def on_node(self, old: NodeFacts | None, new: NodeFacts | None) -> None:
        """Wakes the owners that follow every Node, and those whose choice of nodes changes."""
        if old == new or not (node := new or old):
            return
        claimants = {each.claim.owner for each in (old, new) if each and each.claim}
        with self._lock:
            for children in self._children.values():
                if (placement := children.placement) is None:
                    continue
                follows = children.follows_nodes or children.owner.key in claimants
                views = [
                    each and (placement(each), each.unreachable_since, each.is_in_maintenance)
                    for each in (old, new)
                ]
                if follows or views[0] != views[1]:
                    self._mark(children, node.name)
        for key in claimants:  # One that is gone has its claims ended.
            self._enqueue(key)

    def on_add(self, child: JobFacts | PodFacts) -> None:
        self._note_seen(child)
        self._add(child)

    def on_update(self, old: Child, new: Child) -> None:
        if (old.label, old.node) != (new.label, new.node):
            self.on_delete(old)
        self._note_seen(new)
        # An orphan that looks unchanged may have been adopted here, and orphaned again since.
        if old != new or (isinstance(new, JobFacts) and not new.owner_uid):
            self._add(new)

    def on_delete(self, child: JobFacts | PodFacts) -> None:
        """Keeps the last state, which may be a node's result or the cause of its failure."""
        now, key = self._now(), (child.namespace, child.label)
        # A watch brings the state that it was deleted in. A relist repeats the last one seen.
        if self._last_seen.pop(child.uid, None) is child and not child.deleted:
            child = replace(child, missed=True)
        with self._lock:
            self._add(replace(child, deleted=child.deleted or now, gone=now))
            if not self._has_owner(*key):
                self._drop_gone(key, before=now, names=[child.node])
            if now >= self._next_sweep:
                self._next_sweep = now + _KEEP_SECONDS
                for key in list(self._children):
                    self._drop_gone(key, before=now - _KEEP_SECONDS)

    def expect(self, job: JobFacts) -> None:
        """Counts a Job that a create returned, without waiting for the watch."""
        with self._lock:
            if self._find(job) is None:
                self._add(replace(job, expected=self._now()))

    def amend(self, job: JobFacts, **changes: object) -> None:
        """Applies what a delete or an adoption did, without waiting for the watch."""
        with self._lock:
            if known := self._find(job):
                self._add(replace(known, **changes))

    def begin_live_read(self, children: Children) -> Callable[[], None]:
        """Returns what to call once the handlers have had every event from before this call."""
        with self._lock:
            unconfirmed = dict(children.unconfirmed)
            expected = [job for jobs in children.jobs.values() for job in jobs if job.expected]

        def finish() -> None:
            with self._lock:
                for name, token in unconfirmed.items():
                    if children.unconfirmed.get(name) is token:
                        del children.unconfirmed[name]
                        children.changed.add(name)
                for job in expected:  # A relist has skipped its whole life.
                    if (known := self._find(job)) and known.expected:
                        self.on_delete(replace(known, expected=None, missed=True))

        return finish

    def _note_seen(self, child: JobFacts | PodFacts) -> None:
        if child.finished is None:
            self._last_seen[child.uid] = child
        else:
            self._last_seen.pop(child.uid, None)

    def _add(self, child: JobFacts | PodFacts) -> None:
        with self._lock:
            children = self._under(child.namespace, child.label)
            if isinstance(child, PodFacts):
                old = _put(children.pods, child)
                if child.unchecked_since and not (old and (old.finished or old.disruption)):
                    children.unchecked[child.uid] = child, self._now()
            else:
                self._put_job(children, child)
            self._mark(children, child.node)

    def _put_job(self, children: Children, job: JobFacts) -> None:
        old = _put(children.jobs, job)
        if old is None:  # What is left of the attempts before it is of no more use.
            children.rejections.pop(job.node, None)
            children.traces.pop(job.node, None)
            order = job.run, job.attempt
            _keep(children.jobs, job.node, lambda j: not j.gone or (j.run, j.attempt) >= order)
            uids = {each.uid for each in children.jobs[job.node]}
            _keep(children.pods, job.node, lambda pod: not pod.gone or pod.job_uid in uids)
        newly_deleted = job.deleted and (job.gone or not (old and old.deleted))
        if newly_deleted and not (job.finished or (old and old.finished)) and children.placement:
            children.require_live_read(job.node)  # It may have made a Pod that is not seen yet.

    def _drop_gone(self, key: tuple[str, str], before: float, names: Iterable[str] = ()) -> None:
        children = self._children[key]

        def is_kept(child: JobFacts | PodFacts) -> bool:
            return child.gone is None or child.gone > before

        if not names:  # A standby reads no Events, and must not collect their Pods for ever.
            kept = {pod.uid for pods in children.pods.values() for pod in pods}
            children.unchecked = {k: v for k, v in children.unchecked.items() if k in kept}
        for name in names or {*children.jobs, *children.pods}:
            _keep(children.pods, name, is_kept)
            # A Pod that outlives its Job can still give that Job's result.
            if all(pod.gone for pod in children.pods.get(name, ())):
                _keep(children.jobs, name, is_kept)
        if not (children.jobs or children.pods or children.placement):
            del self._children[key]

    def _find(self, job: JobFacts) -> JobFacts | None:
        jobs = self._under(job.namespace, job.label).jobs.get(job.node, ())
        return next((each for each in jobs if each.uid == job.uid), None)

    def _under(self, namespace: str, label: str) -> Children:
        if (namespace, label) not in self._children:
            self._children[namespace, label] = Children(self._nodes, self._lock)
        return self._children[namespace, label]

    def _mark(self, children: Children, name: str) -> None:
        if children.placement:
            children.changed.add(name)
            self._enqueue(children.owner.key)

    def _now(self) -> float:
        return self._clock.now().timestamp()


def _put(by_node: dict[str, tuple[Child, ...]], new: Child) -> Child | None:
    """Returns the state that it replaces."""
    known = {each.uid: each for each in by_node.get(new.node, ())}
    old = known.get(new.uid)
    known[new.uid] = new.after(old) if old else new
    by_node[new.node] = tuple(sorted(known.values(), key=lambda each: (each.created, each.name)))
    return old


def _keep(
    by_node: dict[str, tuple[Child, ...]], name: str, wanted: Callable[[Child], bool]
) -> None:
    if kept := tuple(filter(wanted, by_node.pop(name, ()))):
        by_node[name] = kept
