"""Makes informers, shares them between their users, and owns their life cycle."""

import threading
import time
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, Self, TypedDict, TypeVar, Unpack, overload

from msgspec import Struct
from msgspec.structs import replace

from informers._coroutines import RunAsync, refuse_async, running_loop
from informers._delivery import CALLBACK_GRACE_SECONDS
from informers._faults import logger
from informers._health import NotSynced
from informers._informer import Informer
from informers._runner import POLL_SECONDS, Runner
from informers._source import Query, Source
from informers._typed import Decoding, Fitting, TypedInformer
from kubeclient import Client, Object, Selector, TypedObject
from workqueue import Clock, SystemClock

T = TypeVar("T")
R = TypeVar("R", bound=TypedObject)


class _Options(TypedDict, total=False):
    namespace: str | Iterable[str] | None
    label_selector: str | Selector | None
    field_selector: str | None
    resync: float | timedelta | None
    managed_fields: bool


class _Made(Struct, frozen=True):
    #: One for each namespace.
    queries: list[Query]
    transform: Callable[[Object], Any]
    runner: Runner[Any]
    informer: Informer[Any]

    def __str__(self) -> str:
        namespaces = ", ".join(query.namespace or "" for query in self.queries)
        return str(replace(self.queries[0], namespace=namespaces))


class InformerFactory:
    """Hands out one informer for each kind and options. Makes no request before `start`.

    A watch that has been silent for `idle_timeout` seconds is reopened, which bounds how long a
    dead connection goes unnoticed. A busy watch is read every `gather` seconds, which is far
    cheaper than waking for each event; an isolated event is never held back.

    A cache is empty until its first list. On a thread for which `reads_wait()` is true, a read
    waits for that list instead, and raises NotSynced if it fails or takes over 10 s.

    `run_async(coroutine)` starts the calls of `async def` handlers, and returns a
    `concurrent.futures.Future`. Without it they run on the loop that added the handler.

    Objects lose their `managedFields`, but still know the `applied_fields` of `field_manager`.
    """

    def __init__(
        self,
        client: Client,
        *,
        clock: Clock | None = None,
        idle_timeout: float = 120.0,
        gather: float = 0.05,
        reads_wait: Callable[[], bool] = lambda: False,
        run_async: RunAsync | None = None,
        field_manager: str = "",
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
        self._run_async = run_async
        self._field_manager = field_manager
        self._lock = threading.Lock()
        # A list, because a transform need not be hashable.
        self._made: list[_Made] = []
        self._started = False
        self._stopped = False

    @overload
    def informer(
        self,
        api_version: str,
        kind: str,
        *,
        metadata_only: bool = False,
        transform: None = None,
        **options: Unpack[_Options],
    ) -> Informer[Object]: ...

    @overload
    def informer(
        self,
        api_version: str,
        kind: str,
        *,
        metadata_only: bool = False,
        transform: Callable[[Object], T],
        **options: Unpack[_Options],
    ) -> Informer[T]: ...

    @overload
    def informer(
        self, shape: type[R], /, *, transform: None = None, **options: Unpack[_Options]
    ) -> Informer[R]: ...

    @overload
    def informer(
        self, shape: type[R], /, *, transform: Callable[[R], T], **options: Unpack[_Options]
    ) -> Informer[T]: ...

    def informer(
        self,
        api_version: str | type[TypedObject],
        kind: str | None = None,
        *,
        namespace: str | Iterable[str] | None = None,
        label_selector: str | Selector | None = None,
        field_selector: str | None = None,
        metadata_only: bool = False,
        transform: Callable[[Any], Any] | None = None,
        resync: float | timedelta | None = None,
        managed_fields: bool = False,
    ) -> Informer[Any]:
        """The informer for these options, made on first use and started if the factory has been.

        The kind is named by `api_version, kind`, or by a `TypedObject` class, whose instances the
        informer then gives. `namespace` is one, several, or None for all.

        `transform` turns each object into the value to cache. `resync` replays the cache to the
        handlers that often; it is no part of an informer's identity, and the shortest one wins.

        The server applies the selectors, and with `metadata_only` it sends only the metadata.
        Callers share an informer only if they pass the very same `transform`. With several
        namespaces, the cache is empty until all have been listed, and `health` reports the one that
        has been failing longest.
        """
        period = resync.total_seconds() if isinstance(resync, timedelta) else resync
        if period is not None and not period >= 0:
            raise ValueError(f"resync must not be negative, got {resync}")
        if transform is not None and not callable(transform):
            raise TypeError(f"transform must be a function, got {type(transform).__name__}")
        refuse_async(transform=transform)
        if isinstance(label_selector, str):
            label_selector = Selector.parse(label_selector)
        if not (isinstance(api_version, str) and isinstance(kind, str)):
            shape = _require_class(api_version, kind, metadata_only)
            api_version, kind = shape.api_version, shape.kind
            transform = Fitting(shape) if transform is None else Decoding(shape, transform)
        labels = None if label_selector is None else str(label_selector) or None
        fields = field_selector or None
        managed = managed_fields or self._field_manager or False
        queries = [
            Query(api_version, kind, each, labels, fields, metadata_only, managed)
            for each in _namespaces(namespace)
        ]
        with self._lock:
            made = self._find_or_make(queries, transform or _unchanged)
            if period:
                made.runner.resync_every(period)
            if self._stopped:
                made.runner.request_stop()
            elif self._started:
                made.runner.start()
        return made.informer

    @property
    def informers(self) -> list[Informer[Any]]:
        """Every informer made so far."""
        with self._lock:
            return [made.informer for made in self._made]

    def start(self) -> None:
        """Starts every informer, those made later too. Does nothing after `stop`."""
        with self._lock:
            self._started = True
            for made in self._made:
                made.runner.start()

    def wait_for_sync(self, timeout: float | None = None) -> None:
        """Returns once every cache holds its first list and every handler has seen it.

        Raises NotSynced after `timeout` seconds of real time, or as soon as waiting is pointless.
        """
        began = time.monotonic()
        while True:
            with self._lock:
                made = list(self._made)
            pending = [(m, m.runner, event) for m in made if (event := m.runner.unsynced())]
            if not pending:
                return
            if self._blocks_own_loop([runner for _, runner, _ in pending]):
                raise RuntimeError(
                    "wait_for_sync would block the loop that an async handler needs; "
                    "use `await asyncio.to_thread(factory.wait_for_sync)`"
                )
            healths = [runner.health() for _, runner, _ in pending]
            hopeless = self._stopped or any(h.no_such_kind or not h.alive for h in healths)
            if hopeless or (timeout is not None and time.monotonic() - began >= timeout):
                reasons = (f"{m} has not synced: {self._why(r)}" for m, r, _ in pending)
                raise NotSynced("; ".join(reasons))
            pending[0][2].wait(POLL_SECONDS)

    def stop(self) -> None:
        """Ends every watch and thread, for good. The caches stay readable.

        Undelivered changes are dropped. A handler that is running gets most of a second to
        return; one that does not is logged and left behind, and is not called again. An async
        one is cancelled.
        """
        with self._lock:
            self._stopped = True
            runners = [made.runner for made in self._made]
            for runner in runners:
                runner.request_stop()
        deadline = time.monotonic() + CALLBACK_GRACE_SECONDS
        for runner in runners:
            runner.join(deadline)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def _find_or_make(self, queries: list[Query], transform: Callable[[Object], Any]) -> _Made:
        for made in self._made:
            if made.queries == queries and made.transform == transform:
                return made
        kind = queries[0].kind
        runner = Runner(
            kind,
            {query.namespace: Source(self._client, query, self._idle_timeout) for query in queries},
            transform,
            self._clock,
            self._gather,
            self._reconnect,
            self._reads_wait,
            self._run_async,
        )
        shape = transform.shape if isinstance(transform, Decoding) else None
        is_whole = transform is _unchanged and not queries[0].metadata_only
        informer = (
            TypedInformer(kind, runner, transform.shape)
            if isinstance(transform, Fitting)
            else Informer(kind, runner, shape, holds_objects=is_whole)
        )
        self._made.append(_Made(queries, transform, runner, informer))
        return self._made[-1]

    def _blocks_own_loop(self, runners: list[Runner[Any]]) -> bool:
        on_callers_loop = self._run_async is None and running_loop() is not None
        return on_callers_loop and any(runner.waits_for_a_coroutine() for runner in runners)

    def _reconnect(self) -> None:
        """What silenced one connection, such as a load balancer, has silenced them all."""
        logger().warning("a watch has not shown a change that the server has, reconnecting")
        self._client.close_idle_connections()
        with self._lock:
            for made in self._made:
                made.runner.reflectors.reopen()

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


def _require_class(shape: object, kind: object, metadata_only: bool) -> type[TypedObject]:
    if not (isinstance(shape, type) and issubclass(shape, TypedObject) and shape.kind) or kind:
        raise TypeError(
            "expected an api_version and a kind, or a TypedObject class with @custom_resource; "
            f"got {shape!r}" + (f" and {kind!r}" if kind else "")
        )
    if metadata_only:
        raise TypeError(f"metadata alone cannot fill {shape.__name__}; name the kind by strings")
    return shape


def _namespaces(namespace: str | Iterable[str] | None) -> list[str] | list[None]:
    if namespace is None or isinstance(namespace, str):
        return [namespace] if namespace else [None]
    names = list(namespace)
    # An empty set or name would widen the watch to the whole cluster.
    if not names or not all(isinstance(name, str) and name for name in names):
        raise ValueError(f"namespace must be a name, several names, or None for all; got {names}")
    return sorted(set(names))


def _unchanged(obj: Object) -> Object:
    return obj
