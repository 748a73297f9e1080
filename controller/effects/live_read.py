"""Makes sure that the watches have shown all that there is, before anything counts as missing."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

from controller.cache.cluster import Children, Cluster
from controller.effects.job_control import JobControl
from controller.effects.scope import Scope
from controller.nodes.state import NodeState
from kubeclient import KubeError

# While Jobs run and no event comes, one of them is read this often, in case the watch is dead.
_PROBE_SECONDS = 10.0
_POLL_SECONDS = 0.05


class _Read(NamedTuple):
    began: float
    has_ended: Callable[[], bool]
    finish: Callable[[], None]


class LiveReads:
    def __init__(self, control: JobControl, cluster: Cluster, scope: Scope) -> None:
        self._control, self._cluster, self._scope = control, cluster, scope
        self.under_way: _Read | None = None
        self._probe_at, self._probes = 0.0, 0

    def begin(self, children: Children) -> None:
        """Begins a read unless one is under way, and queues a pass for when it may have ended."""
        now = self._scope.now
        if self.under_way is None:
            finish = self._cluster.begin_live_read(children)
            has_ended = self._control.begin_live_read(children.owner, nodes=children.follows_nodes)
            self.under_way = _Read(now, has_ended, finish)
        wait = max(_POLL_SECONDS, (now - self.under_way.began) / 8)
        self._scope.look_again(min(wait, _PROBE_SECONDS))

    def finish(self) -> None:
        if (read := self.under_way) and read.has_ended():
            read.finish()
            self._scope.note(read_at=read.began)
            self.under_way = None

    def probe(self, children: Children, states: Collection[NodeState], had_events: bool) -> float:
        """Compares one running Job with the server's. Returns the seconds until the next time."""
        now = self._scope.clock.monotonic()
        if not had_events and now < self._probe_at:
            return self._probe_at - now
        self._probe_at, self._probes = now + _PROBE_SECONDS, self._probes + 1
        if (
            had_events
            or self.under_way
            or not (job := list(states)[self._probes % len(states)].job)
        ):
            return _PROBE_SECONDS
        with suppress(KubeError):  # Then it is gone, or the connection is dead.
            if self._control.read(job).after(job) == job:
                return _PROBE_SECONDS
        children.require_live_read(job.node)
        return 0
