"""What can be added to a manager before it starts."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Generic, Literal, TypeAlias, TypedDict, TypeVar, Unpack, overload

from informers import Informer, InformerFactory
from kubeclient import Client, Object, Selector, TypedObject
from kuberuntime._controller import Controller, Predicate, Returns, Source, Watches, owner_keys
from kuberuntime._errors import ManagerError
from kuberuntime._lifecycle import Parts
from kuberuntime._metrics import Metrics
from kuberuntime._runtime import Runtime
from kuberuntime._tasks import Task
from kuberuntime._webhooks import FailurePolicy, Operation, Webhook, WebhookServer, configurations
from kuberuntime._workers import Workers
from workqueue import RateLimiter

T = TypeVar("T")
R = TypeVar("R", bound=TypedObject)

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


class _WebhookOptions(TypedDict, total=False):
    name: str | None
    operations: Iterable[Operation]
    label_selector: str | Selector | None
    failure_policy: FailurePolicy
    timeout: int


class Wiring:
    """The half of `Manager` that takes the user's functions. Each may be an `async def`."""

    def __init__(
        self,
        client: Client,
        name: str,
        namespaces: frozenset[str] | None,
        informers: InformerFactory,
        runtime: Runtime,
        webhooks: WebhookServer | None,
    ) -> None:
        self.client = client
        self.name = name
        self.namespaces = namespaces
        self.informers = informers
        self._runtime = runtime
        self._webhook_server = webhooks
        self._metrics = Metrics(informers, client.server)
        self._parts = Parts()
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
    ) -> Controller[Any]:
        """Calls `reconcile` with the latest cached object of that kind, whenever it changes.

        The kind is named by `api_version, kind`, or by a `TypedObject` class.

        Returning None waits for the next change, a timedelta looks again then, and raising backs
        off, except for TerminalError. For an object that left the cache, `on_gone(key)` is called
        instead. `predicate(old, new)` filters the kind's updates, but not resyncs. A change to a
        child of a kind in `owns` reconciles its controlling owner; `watches` is the general form.
        What a `transform` returns needs the object's `key` as an attribute. `name` labels metrics
        and logs, and defaults to the kind in lower case.
        """
        shape, api_version, kind, reconcile = _read_arguments(api_version, kind, reconcile)
        name = name or kind.lower()
        if workers < 1:
            raise ValueError(f"workers must be at least 1, got {workers}")
        with self._adding("controller", name, self._parts.controllers):
            named: Any = (api_version, kind) if shape is None else (shape,)
            informer: Informer[Any] = self.informers.informer(
                *named,
                namespace=self.namespaces,
                label_selector=label_selector,
                transform=transform,
                resync=resync,
            )
            to_owner = owner_keys(informer, api_version, kind)
            inputs = [
                Watches(informer, lambda obj: (obj.key,), predicate=predicate),
                *(Watches(self._informer_for(child), to_owner) for child in owns),
                *watches,
            ]
            running = self._parts.controllers[name] = Workers(
                name,
                informer,
                reconcile,
                sources=[(self._informer_for(each.source), each) for each in inputs],
                count=workers,
                on_gone=on_gone,
                limiter=limiter,
                metrics=self._metrics,
                runtime=self._runtime,
            )
        return Controller(name, informer, running.queue)

    @overload
    def mutate(
        self,
        api_version: str,
        kind: str,
        handler: Callable[[dict[str, Any]], Returns[Mapping[str, Any]]],
        /,
        **options: Unpack[_WebhookOptions],
    ) -> None: ...

    @overload
    def mutate(
        self,
        shape: type[R],
        handler: Callable[[R], Returns[R]],
        /,
        **options: Unpack[_WebhookOptions],
    ) -> None: ...

    def mutate(self, *arguments: Any, **options: Unpack[_WebhookOptions]) -> None:
        """Has the API server store what `handler(obj)` returns, in place of what it was sent.

        `obj` is the handler's own to edit: an instance of the class, or else a dict.
        """
        self._add_webhook("mutate", *arguments, **options)

    @overload
    def validate(
        self,
        api_version: str,
        kind: str,
        handler: Callable[[Object, Object | None], Returns[None]],
        /,
        **options: Unpack[_WebhookOptions],
    ) -> None: ...

    @overload
    def validate(
        self,
        shape: type[R],
        handler: Callable[[R, R | None], Returns[None]],
        /,
        **options: Unpack[_WebhookOptions],
    ) -> None: ...

    def validate(self, *arguments: Any, **options: Unpack[_WebhookOptions]) -> None:
        """Has the API server refuse a write for which `handler(obj, old)` raises, as with Denied.

        `old` is None for a creation. For a deletion, both are the stored object.
        """
        self._add_webhook("validate", *arguments, **options)

    def webhook_configurations(
        self,
        *,
        url: str | None = None,
        service: Mapping[str, Any] | None = None,
        ca_bundle: bytes | str | None = None,
    ) -> list[dict[str, Any]]:
        """The manifests that send the API server to the webhooks, for the manager's namespaces.

        It finds them under `url`, or through the `service` of that `namespace`, `name` and `port`.
        `ca_bundle` is the PEM text that it should trust. Each kind's plural comes from discovery.
        """
        return configurations(
            self.name,
            self._parts.webhooks.values(),
            lambda webhook: self.client.resource(webhook.api_version, webhook.kind).plural,
            namespaces=self.namespaces,
            url=url,
            service=service,
            ca_bundle=ca_bundle,
        )

    def add_task(
        self, task: Callable[[], object], *, name: str | None = None, needs_leadership: bool = True
    ) -> None:
        """Runs `task()` once the caches have synced and, if it `needs_leadership`, this leads.

        A plain function must return when `stopping` is cancelled; an `async def` is cancelled.
        If it raises, the manager stops and fails.
        """
        _require_function(task)
        name = name or str(getattr(task, "__name__", type(task).__name__))
        with self._adding("task"):
            self._parts.tasks.append(Task(name, task, needs_leadership))

    def add_ready_check(self, name: str, check: Callable[[], Returns[bool]]) -> None:
        """Makes /readyz fail while `check()` is false or raises. It runs for every probe."""
        _require_function(check)
        with self._adding("check", name, self._parts.ready_checks):
            self._parts.ready_checks[name] = check

    def on_stop(self, callback: Callable[[], object]) -> None:
        """Calls `callback` after the workers have stopped, before the Lease is released.

        Callbacks run in reverse order of registration, and get 10 seconds each.
        """
        self._parts.stop_callbacks.append(callback)

    def _add_webhook(
        self,
        verb: Literal["mutate", "validate"],
        *arguments: Any,
        name: str | None = None,
        operations: Iterable[Operation] = ("CREATE", "UPDATE"),
        label_selector: str | Selector | None = None,
        failure_policy: FailurePolicy = "Fail",
        timeout: int = 10,
    ) -> None:
        if self._webhook_server is None:
            raise ManagerError(f"{verb} needs Manager(..., webhooks=WebhookServer(...))")
        shape, api_version, kind, handler = _read_arguments(*arguments)
        webhook = Webhook(
            verb,
            api_version,
            kind,
            shape,
            handler,
            name or kind.lower(),
            (operations,) if isinstance(operations, str) else tuple(operations),
            Selector.parse(label_selector or ""),
            failure_policy,
            timeout,
        )
        with self._adding("webhook", webhook.path, self._parts.webhooks):
            self._parts.webhooks[webhook.path] = webhook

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


def _read_arguments(*arguments: Any) -> tuple[type[TypedObject] | None, str, str, Any]:
    """Reads `api_version, kind, function` or `shape, function`."""
    match [each for each in arguments if each is not None]:
        case [str() as api_version, str() as kind, function]:
            shape = None
        case [type() as shape, function] if issubclass(shape, TypedObject) and shape.kind:
            api_version, kind = shape.api_version, shape.kind
        case given:
            raise TypeError(
                "expected api_version, kind and a function, or a TypedObject class with "
                f"@custom_resource and a function; got {given}"
            )
    _require_function(function)
    return shape, api_version, kind, function


def _require_function(function: object) -> None:
    if not callable(function):
        raise TypeError(f"expected a function, got {type(function).__name__}")
