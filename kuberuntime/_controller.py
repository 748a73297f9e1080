"""What a controller reacts to: the handlers that turn changes into keys on its queue."""

from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, overload

from informers import Informer, Registration
from kubeclient import Object, TypedObject
from kuberuntime._ownership import controller_of
from kuberuntime._reconciling.turn import OBJECT
from workqueue import RateLimitingQueue

T = TypeVar("T")
R = TypeVar("R", bound=TypedObject)

# What a function gives, be it a `def` or an `async def`.
Returns: TypeAlias = T | Coroutine[Any, Any, T]
Predicate: TypeAlias = Callable[[T, T], Returns[bool]]
ToKeys: TypeAlias = Callable[[T], Returns[Iterable[str]]]
# Queues a key, with its cause, its priority and the version of the object that has changed.
Add: TypeAlias = Callable[[str, str, int, str], None]
# An informer, or the kind to make one for.
Source: TypeAlias = tuple[str, str] | type[TypedObject] | Informer[Any]

# Keys from the first list and from resyncs: probably nothing to do, so real changes go first.
_UNCHANGED_PRIORITY = -100
_NOT_KEYS = (str, CoroutineType)


@dataclass(frozen=True)
class Watches:
    """Reconciles the keys that `to_keys` returns for an object of `source`, when it changes.

    `source` is `(api_version, kind)`, a `TypedObject` class or an informer of `manager.informers`.
    An update maps both the old and the new object, unless `predicate(old, new)` is false.
    """

    source: Source
    to_keys: ToKeys[Any]
    predicate: Predicate[Any] | None = field(default=None, kw_only=True)

    if TYPE_CHECKING:  # The source decides what the functions are given.

        @overload
        def __init__(
            self, source: type[R], to_keys: ToKeys[R], *, predicate: Predicate[R] | None = None
        ) -> None: ...

        @overload
        def __init__(
            self, source: Informer[T], to_keys: ToKeys[T], *, predicate: Predicate[T] | None = None
        ) -> None: ...

        @overload
        def __init__(
            self,
            source: tuple[str, str],
            to_keys: ToKeys[Object],
            *,
            predicate: Predicate[Object] | None = None,
        ) -> None: ...

        def __init__(self, source: Any, to_keys: Any, *, predicate: Any = None) -> None: ...


def generation_changed(old: Object | TypedObject, new: Object | TypedObject) -> bool:
    """A predicate that ignores changes to status and metadata, but not the start of a deletion.

    A kind that has no generation, such as ConfigMap, always passes.
    """
    return not new.generation or old.generation != new.generation


def owner_keys(owners: Informer[Any], api_version: str, kind: str) -> ToKeys[Any]:
    """Maps a child to the key of its controller, if that is of the given group and kind."""
    group = api_version.rpartition("/")[0]
    owners = owners.untyped or owners  # A typed read would decode the owner.

    def to_keys(child: Object) -> Iterable[str]:
        owner = controller_of(child)
        if owner is None or owner.kind != kind or owner.api_version.rpartition("/")[0] != group:
            return ()
        # The owner is beside the child or cluster-scoped. One that is not cached yet is queued
        # by its own arrival.
        candidates = (f"{child.namespace}/{owner.name}", owner.name)
        return [key for key in candidates if owners.get(key) is not None]

    return to_keys


class Controller(Generic[T]):
    """What `Manager.control` returns: the cache of the reconciled kind, and a way to add work."""

    def __init__(
        self, name: str, informer: Informer[T], queue: RateLimitingQueue[str], add: Add
    ) -> None:
        self.name = name
        self.informer = informer
        self._queue, self._add = queue, add

    def enqueue(self, key: str, *, after: float = 0.0, priority: int = 0) -> None:
        """Reconciles `key`, now or in `after` seconds. Safe from any thread at any time."""
        if after:
            self._queue.add_after(key, after, priority)
        else:
            self._add(key, "enqueue", priority, "")


def feed(
    add: Add,
    informer: Informer[Any],
    watches: Watches,
    cause: str,
    finish: Callable[[object], Any],
) -> Registration:
    """Adds the handler that fills a queue. `finish` awaits what a function returned, if need be."""

    def keys_of(obj: Any) -> Any:
        keys = watches.to_keys(obj)
        if isinstance(keys, _NOT_KEYS) and isinstance(keys := finish(keys), str):
            raise TypeError(f"to_keys must return a list of keys, not the string {keys!r}")
        return keys

    def cause_of(obj: Any) -> str:
        if cause == OBJECT:
            return cause
        return f"{cause} {informer.kind} {getattr(obj, 'key', '')}".rstrip()

    def version_of(obj: Any) -> str:
        version: str | None = getattr(obj, "resource_version", None)
        return version or informer.version_of(getattr(obj, "key", ""))

    def enqueue(obj: Any, priority: int = 0, why: str = "") -> None:
        for key in keys_of(obj):
            add(key, why or cause_of(obj), priority, "" if why else version_of(obj))

    def on_update(old: Any, new: Any) -> None:
        if old is new:
            enqueue(new, _UNCHANGED_PRIORITY, "resync")
        elif watches.predicate is None or finish(watches.predicate(old, new)):
            # One add for each key, or a quick worker would reconcile one change twice.
            for key in dict.fromkeys([*keys_of(old), *keys_of(new)]):
                add(key, cause_of(new), 0, version_of(new))

    return informer.add_handler(
        on_add=enqueue,
        on_update=on_update,
        on_delete=enqueue,
        on_list=lambda obj: enqueue(obj, _UNCHANGED_PRIORITY, "start" if cause == OBJECT else ""),
    )
