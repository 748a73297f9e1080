"""Makes informers, shares them between their users, and owns their life cycle."""

import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Self, TypeVar, overload

from informers._delivery import CALLBACK_GRACE_SECONDS
from informers._faults import log
from informers._informer import POLL_SECONDS, Informer, NotSynced, Runner
from informers._source import Query, Source
from kubeclient import Client, Object, Selector
from workqueue import Clock, SystemClock

T = TypeVar("T")


class InformerFactory:
    """Hands out one informer for each kind and options. Makes no request before `start`.

    A watch that has been silent for `idle_timeout` seconds is reopened, which bounds how long a
    dead connection goes unnoticed. A busy watch is read every `gather` seconds, which is far
    cheaper than waking for each event; an isolated event is never held back.

    A cache is empty until its first list. On a thread for which `reads_wait()` is true, a read
    waits for that list instead, and raises NotSynced if it fails or takes over 10 s.
    """

    def __init__(
        self,
        client: Client,
        *,
        clock: Clock | None = None,
        idle_timeout: float = 120.0,
        gather: float = 0.05,
        reads_wait: Callable[[], bool] = lambda: False,
    ) -> None:
        if not idle_timeout >= 1:
            raise ValueError(f"idle_timeout must be at least 1 second, got {idle_timeout}")
        if not gather >= 0:
            raise ValueError(f"gather must not be negative, got {gather}")
        self._client = client
        self._clock = clock or SystemClock()
        self._idle_timeout = idle_timeout
        self._gather = gather
        self._reads_wait = reads_wait
        self._lock = threading.Lock()
        # A list, because a transform need not be hashable.
        self._made: list[tuple[Query, object, Runner[Any]]] = []
        self._started = False
        self._stopped = False

    @overload
    def informer(
        self,
        api_version: str,
        kind: str,
        *,
        namespace: str | None = None,
        label_selector: str | Selector | None = None,
        field_selector: str | None = None,
        metadata_only: bool = False,
        transform: None = None,
        resync: float | timedelta | None = None,
        managed_fields: bool = False,
    ) -> Informer[Object]: ...

    @overload
    def informer(
        self,
        api_version: str,
        kind: str,
        *,
        namespace: str | None = None,
        label_selector: str | Selector | None = None,
        field_selector: str | None = None,
        metadata_only: bool = False,
        transform: Callable[[Object], T],
        resync: float | timedelta | None = None,
        managed_fields: bool = False,
    ) -> Informer[T]: ...

    def informer(
        self,
        api_version: str,
        kind: str,
        *,
        namespace: str | None = None,
        label_selector: str | Selector | None = None,
        field_selector: str | None = None,
        metadata_only: bool = False,
        transform: Callable[[Object], Any] | None = None,
        resync: float | timedelta | None = None,
        managed_fields: bool = False,
    ) -> Informer[Any]:
        """The informer for these options, made on first use and started if the factory has been.

        `transform` turns each object into the value to cache. `resync` replays the cache to the
        handlers that often; it is no part of an informer's identity, and the shortest one wins.
        """
        period = resync.total_seconds() if isinstance(resync, timedelta) else resync
        if period is not None and not period >= 0:
            raise ValueError(f"resync must not be negative, got {resync}")
        if transform is not None and not callable(transform):
            raise TypeError(f"transform must be a function, got {type(transform).__name__}")
        if isinstance(label_selector, str):
            label_selector = Selector.parse(label_selector)
        query = Query(
            api_version,
            kind,
            namespace or None,
            None if label_selector is None else str(label_selector) or None,
            field_selector or None,
            metadata_only,
            managed_fields,
        )
        with self._lock:
            runner = self._runner_for(query, transform or _unchanged)
            if period:
                runner.resync_every(period)
            if self._stopped:
                runner.request_stop()
            elif self._started:
                runner.start()
        return runner.informer

    @property
    def informers(self) -> list[Informer[Any]]:
        """Every informer made so far."""
        with self._lock:
            return [runner.informer for _, _, runner in self._made]

    def start(self) -> None:
        """Starts every informer, those made later too. Does nothing after `stop`."""
        with self._lock:
            self._started = True
            for _, _, runner in self._made:
                runner.start()

    def wait_for_sync(self, timeout: float | None = None) -> None:
        """Returns once every cache holds its first list and every handler has seen it.

        Raises NotSynced after `timeout` seconds of real time, or as soon as waiting is pointless.
        """
        began = time.monotonic()
        while True:
            with self._lock:
                made = list(self._made)
            pending = [(q, r, event) for q, _, r in made if (event := r.unsynced()) is not None]
            if not pending:
                return
            healths = [runner.health() for _, runner, _ in pending]
            hopeless = self._stopped or any(h.no_such_kind or not h.alive for h in healths)
            if hopeless or (timeout is not None and time.monotonic() - began >= timeout):
                reasons = (f"{q} has not synced: {self._why(r)}" for q, r, _ in pending)
                raise NotSynced("; ".join(reasons))
            pending[0][2].wait(POLL_SECONDS)

    def stop(self) -> None:
        """Ends every watch and thread, for good. The caches stay readable.

        Undelivered changes are dropped. A handler that is running gets most of a second to
        return; one that does not is logged and left behind, and is not called again.
        """
        with self._lock:
            self._stopped = True
            runners = [runner for _, _, runner in self._made]
            for runner in runners:
                runner.request_stop()
        deadline = time.monotonic() + CALLBACK_GRACE_SECONDS
        for runner in runners:
            runner.join(deadline)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def _runner_for(self, query: Query, transform: Callable[[Object], Any]) -> Runner[Any]:
        for known_query, known_transform, runner in self._made:
            if known_query == query and known_transform == transform:
                return runner
        source = Source(self._client, query, self._idle_timeout)
        runner = Runner(
            query.kind,
            source,
            transform,
            self._clock,
            self._gather,
            self._reconnect,
            self._reads_wait,
        )
        self._made.append((query, transform, runner))
        return runner

    def _reconnect(self) -> None:
        """What silenced one connection, such as a load balancer, has silenced them all."""
        log.warning("a watch has not shown a change that the server has, reconnecting")
        self._client.close_idle_connections()
        with self._lock:
            for _, _, runner in self._made:
                runner.reflector.reopen()

    def _why(self, runner: Runner[Any]) -> str:
        health = runner.health()
        if not health.alive:
            return "one of its threads died"
        if self._stopped:
            return "the factory was stopped"
        if not self._started:
            return "the factory was not started"
        if health.synced:
            return "a handler is still working through the first list"
        return health.last_error or "the server has not finished the list"


def _unchanged(obj: Object) -> Object:
    return obj
