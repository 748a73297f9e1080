"""What can be added to a manager before it starts."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Generic, TypeAlias, TypedDict, TypeVar, Unpack, overload

from informers import Informer, InformerFactory
from kubeclient import Client, Object, Selector, TypedObject
from kuberuntime._controller import Controller, Predicate, Returns, Source, Watches, owner_keys
from kuberuntime._errors import ManagerError
from kuberuntime._events import EventRecorder
from kuberuntime._lifecycle import Parts
from kuberuntime._metrics import Metrics
from kuberuntime._needs import VERBS, Need
from kuberuntime._reconciling.children import Children
from kuberuntime._reconciling.controllers import Controllers, Input, Running
from kuberuntime._reconciling.finalizing import Finalizer, default_name
from kuberuntime._reconciling.reconciler import Functions, Reconciler
from kuberuntime._reconciling.turn import OBJECT
from kuberuntime._reconciling.turns import Turns
from kuberuntime._reconciling.workers import Workers
from kuberuntime._runtime import Runtime
from kuberuntime._tasks import Task
from kuberuntime._webhooks import (
    WebhookServer,
)
from workqueue import RateLimiter

T = TypeVar("T")
R = TypeVar("R", bound=TypedObject)

_TIMEOUT = timedelta(minutes=10)

Reconcile: TypeAlias = Callable[[T], Returns[timedelta | None]]


class _ControlOptions(TypedDict, Generic[T], total=False):
    name: str | None
    owns: Iterable[Source]
    watches: Iterable[Watches]
    predicate: Predicate[T] | None
    workers: int
    label_selector: str | Selector | None
    resync: float | timedelta | None
    limiter: RateLimiter | None
    on_gone: Callable[[str], object] | None
    finalize: Reconcile[T] | None
    finalizer: str | None
    timeout: float | timedelta | None
    track_writes: bool
    observe_generation: bool


class Wiring:
    """The part of `Manager` that takes controllers, tasks and checks, each a `def` or async."""

    def __init__(
        self,
        client: Client,
        name: str,
        namespaces: frozenset[str] | None,
        informers: InformerFactory,
        recorder: EventRecorder,
        runtime: Runtime,
        webhooks: WebhookServer | None,
    ) -> None:
        self.client = client
        self.name = name
        self.namespaces = namespaces
        self.informers = informers
        self.recorder = recorder
        self._runtime = runtime
        self._webhook_server = webhooks
        self._metrics = Metrics(informers, client.server)
        self._parts = Parts(Controllers(informers, recorder, runtime))
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    @overload
    def control(
        self,
        api_version: str,
        kind: str,
        reconcile: Reconcile[Object],
        *,
        transform: None = None,
        **options: Unpack[_ControlOptions[Object]],
    ) -> Controller[Object]: ...

    @overload
    def control(
        self,
        api_version: str,
        kind: str,
        reconcile: Reconcile[T],
        *,
        transform: Callable[[Object], T],
        **options: Unpack[_ControlOptions[T]],
    ) -> Controller[T]: ...

    @overload
    def control(
        self, shape: type[R], reconcile: Reconcile[R], /, **options: Unpack[_ControlOptions[R]]
    ) -> Controller[R]: ...

    def control(
        self,
        api_version: Any,
        kind: Any = None,
        reconcile: Any = None,
        *,
        transform: Callable[[Any], Any] | None = None,
        name: str | None = None,
        owns: Iterable[Source] = (),
        watches: Iterable[Watches] = (),
        predicate: Predicate[Any] | None = None,
        workers: int = 1,
        label_selector: str | Selector | None = None,
        resync: float | timedelta | None = None,
        limiter: RateLimiter | None = None,
        on_gone: Callable[[str], object] | None = None,
        finalize: Reconcile[Any] | None = None,
        finalizer: str | None = None,
        timeout: float | timedelta | None = _TIMEOUT,
        track_writes: bool = True,
        observe_generation: bool = True,
    ) -> Controller[Any]:
        """Calls `reconcile` with the latest cached object of that kind, whenever it changes.

        The kind is named by `api_version, kind`, or by a `TypedObject` class.

        Returning None waits for the next change, a timedelta looks again then, and raising backs
        off, except for TerminalError. For an object that left the cache, `on_gone(key)` is called
        instead. `predicate(old, new)` filters the kind's updates, but not resyncs. A change to a
        child of a kind in `owns` reconciles its controlling owner; `watches` is the general form.
        What a `transform` returns needs the object's `key` as an attribute. `name` labels metrics
        and logs, and defaults to the kind in lower case.

        A reconcile waits until the caches show what earlier ones of its key wrote, unless
        `track_writes` is false. Edits to a typed object's status are saved when it ends, with
        `observedGeneration` unless `observe_generation` is false. It is cancelled after `timeout`
        seconds. `finalize(obj)` runs in its place once the object is deleted or leaves the
        selector, behind a finalizer whose name `finalizer` can give.

        `workers` is how many reconciles run at once. `timeout` is 10 minutes by default, and None
        lifts it. `limiter` replaces the retry policy. `resync` reconciles every cached object that
        often. An object that stops matching `label_selector` counts as gone. `on_gone` is for
        freeing memory: it misses deletions while the process is down or on standby, so cleanup that
        must happen needs `finalize`. While a `transform` fails on an object, neither `reconcile`
        nor `on_gone` runs for it. With `owns`, its result also needs `namespace` and
        `owner_references`. `track_writes=False` is for a controller that keeps its own
        `Expectations`, and also stops the slowing of a reconciler that triggers itself.
        """
        shape, api_version, kind, reconcile = read_arguments(api_version, kind, reconcile)
        name = name or kind.lower()
        if workers < 1:
            raise ValueError(f"workers must be at least 1, got {workers}")
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        if seconds is not None and not seconds > 0:
            raise ValueError(f"timeout must be above 0, or None for none; got {timeout}")
        if finalize is not None:
            require_function(finalize)
            if transform is not None:
                raise ValueError("finalize needs the whole object, so it cannot have a transform")
        with self._adding("controller", name, self._parts.controllers.by_name):
            named: Any = (api_version, kind) if shape is None else (shape,)
            informer: Informer[Any] = self.informers.informer(
                *named,
                namespace=self.namespaces,
                label_selector=label_selector,
                transform=transform,
                resync=resync,
            )
            to_owner = owner_keys(informer, api_version, kind)
            owned = [self._informer_for(child) for child in owns]
            itself = Watches(informer, lambda obj: (obj.key,), predicate=predicate)
            inputs = [
                Input(informer, itself, OBJECT),
                *(Input(each.untyped or each, Watches(each, to_owner), "child") for each in owned),
                *(Input(self._informer_for(each.source), each, "watch") for each in watches),
            ]
            finalizing = None
            if finalize is not None:
                finalizing = Finalizer(
                    finalizer or default_name(self.name, name),
                    finalize,
                    self.client,
                    informer,
                    self.informers,
                    Selector.parse(label_selector or ""),
                )
                inputs += [Input(i, each, OBJECT) for i, each in finalizing.inputs(bool(predicate))]
            turns = Turns(
                name,
                Reconciler(
                    self.client,
                    informer,
                    Functions(reconcile, on_gone, finalizing),
                    observe_generation,
                ),
                limiter=limiter,
                timeout=seconds,
                tracks_writes=track_writes,
                metrics=self._metrics,
                runtime=self._runtime,
            )
            self._metrics.add_gauges(turns.queue, workers)
            self._parts.controllers.by_name[name] = Running(
                turns,
                Workers(turns, workers, self._runtime),
                Children(self.client, self.name, name, owned, self.recorder),
                inputs,
            )
        return Controller(name, informer, turns.queue, turns.add)

    def needs(
        self,
        kind: type[TypedObject] | tuple[str, str],
        *verbs: str,
        subresource: str = "",
        names: Iterable[str] = (),
        namespace: str | None = None,
        all_namespaces: bool = False,
    ) -> None:
        """Declares a right that does not follow from the rest, for the generated RBAC.

        It holds in the manager's namespaces by default, and for all objects or `names`.
        """
        shape, api_version, name = _read_kind(*(kind if isinstance(kind, tuple) else [kind]))
        if not verbs or not set(verbs) <= set(VERBS):
            raise ValueError(f"give one or more of the verbs {', '.join(VERBS)}; got {verbs}")
        if isinstance(names, str):
            raise TypeError("names must be a list of names, not one string")
        scope = frozenset([namespace]) if namespace else None if all_namespaces else self.namespaces
        with self._adding("right"):
            need = Need(api_version, name, shape, verbs, scope, subresource, tuple(sorted(names)))
            self._parts.needs.append(need)

    def add_task(
        self, task: Callable[[], object], *, name: str | None = None, needs_leadership: bool = True
    ) -> None:
        """Runs `task()` once the caches have synced and, if it `needs_leadership`, this leads.

        A plain function must return when `stopping` is cancelled; an `async def` is cancelled.
        If it raises, the manager stops and fails.
        """
        require_function(task)
        name = name or str(getattr(task, "__name__", type(task).__name__))
        with self._adding("task"):
            self._parts.tasks.append(Task(name, task, needs_leadership))

    def add_ready_check(self, name: str, check: Callable[[], Returns[bool]]) -> None:
        """Makes /readyz fail while `check()` is false or raises. It runs for every probe.

        An `async def` gets 5 s.
        """
        require_function(check)
        with self._adding("check", name, self._parts.ready_checks):
            self._parts.ready_checks[name] = check

    def on_stop(self, callback: Callable[[], object]) -> None:
        """Calls `callback` after the workers have stopped, before the Lease is released.

        Callbacks run in reverse order of registration, and get 10 seconds each.
        """
        self._parts.stop_callbacks.append(callback)

    @contextmanager
    def _adding(self, what: str, name: str = "", taken: Iterable[str] = ()) -> Iterator[None]:
        with self._lock:
            if self._thread is not None:
                raise ManagerError(f"add {what}s before the manager starts")
            if name in taken:
                raise ValueError(f"there is a {what} called {name!r}; pass another name=")
            yield

    def _informer_for(self, source: Source) -> Informer[Any]:
        if isinstance(source, tuple) and len(source) == 2:
            return self.informers.informer(*source, namespace=self.namespaces)
        if isinstance(source, type):
            return self.informers.informer(source, namespace=self.namespaces)
        if isinstance(source, Informer) and any(source is own for own in self.informers.informers):
            return source
        raise ValueError(
            "expected (api_version, kind), a TypedObject class or an informer of "
            f"manager.informers, got {source!r}"
        )


def read_arguments(*arguments: Any) -> tuple[type[TypedObject] | None, str, str, Any]:
    """Reads `api_version, kind, function` or `shape, function`."""
    *kind, function = [each for each in arguments if each is not None] or [None]
    named = _read_kind(*kind, then=" and a function")
    require_function(function)
    return *named, function


def _read_kind(*given: Any, then: str = "") -> tuple[type[TypedObject] | None, str, str]:
    match given:
        case [str() as api_version, str() as kind]:
            return None, api_version, kind
        case [type() as shape] if issubclass(shape, TypedObject) and shape.kind:
            return shape, shape.api_version, shape.kind
    raise TypeError(
        f"expected api_version, kind{then}, or a TypedObject class with @custom_resource{then}; "
        f"got {list(given)}"
    )


def require_function(function: object) -> None:
    if not callable(function):
        raise TypeError(f"expected a function, got {type(function).__name__}")
