"""The shared informer: one watch, one cache, many handlers."""

import threading
from collections.abc import Callable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar, cast

from informers._coroutines import NO_LOOP, is_async, refuse_async
from informers._delivery import Callbacks, Registration
from informers._faults import FaultLog
from informers._health import InformerHealth
from informers._pending import PendingWrite, is_selected_by
from informers._runner import Runner
from informers._store import Store
from kubeclient import Object, Selector, TypedObject, Write

T = TypeVar("T")

# Inside `Informer`, `list` is the method.
_List = list


class UnreadableObject(NamedTuple):
    """An object that readers do not see, because it does not fit the class or the transform."""

    key: str
    uid: str
    resource_version: str
    problem: str


class Informer(Generic[T]):
    """A cache of one kind of object, kept current by a watch. `InformerFactory` makes it.

    The cache is eventually consistent: it may lag behind the server, even behind your own writes.
    Keys are `namespace/name`, or `name` for a cluster-scoped kind. Values are shared, so treat what
    a transform returned as read-only. Every method is safe from any thread.

    A handler is told of a change after the cache has it, and by then the cache may have moved on.
    For one key it sees an add, any updates and a delete, in that order. An object made again under
    the same name is a delete and an add.

    Not promised: that a handler sees every intermediate state (a relist and a full backlog both
    skip some), or any order between keys, handlers or informers.
    """

    def __init__(
        self,
        name: str,
        runner: Runner[T],
        shape: type[TypedObject] | None = None,
        *,
        holds_objects: bool = False,
    ) -> None:
        self.name = name
        self._source = next(iter(runner.sources.values()))
        self.api_version, self.kind = self._source.query.api_version, self._source.query.kind
        #: The class that the kind was named by, if it was.
        self.shape = shape
        #: None for all.
        self.namespaces = frozenset(filter(None, runner.sources)) or None
        #: The same cache as whole `Object`s. None if it has a transform or only metadata.
        self.untyped: Informer[Object] | None = cast(Any, self) if holds_objects else None
        self._runner = runner
        self._cache = runner.cache
        self._store = runner.cache.store

    def get(self, key: str) -> T | None:
        entry = self._read().get(key)
        return None if entry is None else entry.value

    def exists(self, key: str) -> bool:
        """Unlike `get`, this also finds an object on which the transform fails."""
        return self._read().exists(key)

    def list(
        self, namespace: str | None = None, selector: str | Selector | None = None
    ) -> _List[T]:
        """The cached values, in no particular order. `selector` is a label selector."""
        entries = self._read().entries(namespace or None)
        if selector is None:
            return [entry.value for entry in entries]
        matches = (Selector.parse(selector) if isinstance(selector, str) else selector).matches
        return [entry.value for entry in entries if matches(entry.labels)]

    def keys(self) -> _List[str]:
        return self._read().keys()

    def __len__(self) -> int:
        return len(self._read())

    def __bool__(self) -> bool:
        # Otherwise `if informer:` would ask whether the cache is empty.
        return True

    def add_index(self, name: str, function: Callable[[T], Iterable[str]]) -> None:
        """Files each value under the strings that `function` returns for it, now and from now on.

        A value on which it raises is logged and left out of this index. It may read the cache,
        but must not add or remove handlers or indexes.
        """
        refuse_async(function=function)
        faults = FaultLog(self._runner.clock, "index failed", informer=self.name, index=name)
        self._cache.add_index(name, function, faults)

    def by_index(self, name: str, value: str) -> _List[T]:
        """What the index `name` files under `value`. Raises KeyError if there is no such index."""
        return self._read().by_index(name, value)

    def add_handler(
        self,
        *,
        on_add: Callable[[T], object] | None = None,
        on_update: Callable[[T, T], object] | None = None,
        on_delete: Callable[[T], object] | None = None,
        on_list: Callable[[T], object] | None = None,
        backlog: int = 10_000,
    ) -> Registration:
        """Calls these, one at a time, on a thread of their own. An exception is logged.

        The handler first gets each object of the first list, or of the cache if it is added later,
        through `on_list` if that is given and else through `on_add`. A resync calls
        `on_update(old, new)` with `old is new`. Once `backlog` changes are waiting, further ones
        are merged into their net effect for each key.

        An `async def` runs on the factory's event loop, or else on the caller's, and each call
        ends before the next begins.

        A real change passes two objects, unless the transform returns the very same one.
        `SystemExit` ends the thread, which shows in `health`.
        """
        given = [c for c in (on_add, on_update, on_delete, on_list) if c is not None]
        if not given or not all(map(callable, given)):
            raise TypeError("give a function as on_add, on_update, on_delete or on_list")
        if backlog < 0:
            raise ValueError(f"backlog must not be negative, got {backlog}")
        if any(map(is_async, given)) and self._runner.find_loop() is None:
            raise TypeError(NO_LOOP)
        return self._listen(Callbacks(on_add, on_update, on_delete, on_list), backlog)

    @property
    def has_synced(self) -> bool:
        """Whether the cache has held a whole list. Handlers may still be working through it."""
        return self._cache.synced.is_set()

    @property
    def resource_version(self) -> str:
        """The version of the last list, event or bookmark. Empty before the first list.

        Over several namespaces, it is the oldest of their watches' versions.
        """
        return self._runner.reflectors.version

    def catch_up(self) -> threading.Event:
        """Returns an event that is set once the cache holds all that the server has now.

        It costs a list of metadata. It is not set while the server is out of reach, nor after a
        stop, so wait with a timeout. If the versions differ, the server replays the missing events.
        A full list follows only if those do not arrive within a second.
        """
        done = threading.Event()
        self._runner.reflectors.catch_up(done.set)
        return done

    def expect(self, obj: Object | TypedObject) -> None:
        """Says that the server has `obj`, which a write or an uncached read returned.

        If the watch then stands still for 3 s without showing it, the connections are taken for
        dead, and every watch of the factory is reopened on a new one. Does not block.
        """
        self._runner.expect(obj.namespace, obj.resource_version)

    def pending(self, write: Write, result: Object | None) -> PendingWrite | None:
        """Takes what a write observer gets. None if this cache does not cover that object."""
        if write.kind != self.kind:
            return None
        groups = {each.api_version.rpartition("/")[0] for each in (self, write)}
        is_elsewhere = (
            write.namespace and self.namespaces and write.namespace not in self.namespaces
        )
        if len(groups) > 1 or is_elsewhere:
            return None
        return PendingWrite(self._runner, self._source.query, write, result)

    def selects(self, obj: Object) -> bool:
        """Whether the object matches this informer's selectors."""
        return is_selected_by(self._source.query, obj)

    def version_of(self, key: str) -> str:
        """The cached object's resourceVersion, whatever the transform has kept. Empty if none."""
        entry = self._store.entry(key)
        return entry.version if entry else ""

    def unreadable(self) -> _List[UnreadableObject]:
        return [
            UnreadableObject(key, entry.uid, entry.version, entry.problem)
            for key, entry in self._store.unreadable().items()
        ]

    @property
    def namespaced(self) -> bool:
        """Whether the kind is. It is known once the cache has synced."""
        self._read()
        return self._source.namespaced

    def health(self) -> InformerHealth:
        return self._runner.health()

    def __repr__(self) -> str:
        return f"<Informer {self.name}: {len(self._store)} objects>"

    def _listen(self, callbacks: Callbacks[T], backlog: int) -> Registration:
        return self._runner.listen(callbacks, backlog)

    def _read(self) -> Store[T]:
        if not self._cache.synced.is_set():
            self._runner.before_unsynced_read()
        return self._store
