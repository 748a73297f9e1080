"""The shared informer: one watch, one cache, many handlers."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from informers._cache import Cache
from informers._delivery import EXIT_SECONDS, Callbacks, Listener, Registration
from informers._faults import FaultLog, OwnedThread, log
from informers._reflector import Reflector
from informers._source import Source
from informers._store import Store
from informers._watchdog import Watchdog
from kubeclient import Object, Selector
from workqueue import Clock

T = TypeVar("T")

# Inside `Informer`, `list` is the method.
_List = list

# Short waits let the main thread run a signal handler, and notice a stop.
POLL_SECONDS = 0.05
# Well under the time that a manager gives its workers to stop.
_READ_WAIT_SECONDS = 10.0


class NotSynced(TimeoutError):
    """A wait for the first list gave up. The message names each informer that lacks it, and why."""


@dataclass(frozen=True)
class InformerHealth:
    """What probes and metrics need to know."""

    synced: bool
    """The cache has held a whole list."""
    alive: bool
    """None of the informer's threads has died. An unreachable server does not change it."""
    failing_for: float
    """Seconds since the informer began to fail, or 0 while it works."""
    last_error: str | None
    """Why it is failing, or None while it works."""
    relists: int
    """Lists after the first."""
    unreadable: int = 0
    """Objects that readers do not see, because the transform fails on them."""
    no_such_kind: bool = False
    """The kind is missing from a built-in API group, so no CRD can bring it."""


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

    def __init__(self, name: str, runner: "Runner[T]") -> None:
        self.name = name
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
        """
        given = [c for c in (on_add, on_update, on_delete, on_list) if c is not None]
        if not given or not all(map(callable, given)):
            raise TypeError("give a function as on_add, on_update, on_delete or on_list")
        if backlog < 0:
            raise ValueError(f"backlog must not be negative, got {backlog}")
        return self._runner.listen(Callbacks(on_add, on_update, on_delete, on_list), backlog)

    @property
    def has_synced(self) -> bool:
        """Whether the cache has held a whole list. Handlers may still be working through it."""
        return self._cache.synced.is_set()

    @property
    def resource_version(self) -> str:
        """The version of the last list, event or bookmark. Empty before the first list."""
        return self._runner.reflector.version

    def catch_up(self) -> threading.Event:
        """Returns an event that is set once the cache holds all that the server has now.

        It costs a list of metadata. It is not set while the server is out of reach, nor after a
        stop, so wait with a timeout.
        """
        done = threading.Event()
        self._runner.reflector.catch_up(done.set)
        return done

    def expect(self, obj: Object) -> None:
        """Says that the server has `obj`, which a write or an uncached read returned.

        If the watch then stands still for 3 s without showing it, the connections are taken for
        dead, and every watch of the factory is reopened on a new one. Does not block.
        """
        self._runner.expect(obj.resource_version)

    def health(self) -> InformerHealth:
        return self._runner.health()

    def __repr__(self) -> str:
        return f"<Informer {self.name}: {len(self._store)} objects>"

    def _read(self) -> Store[T]:
        if not self._cache.synced.is_set():
            self._runner.before_unsynced_read()
        return self._store


class Runner(Generic[T]):
    """Owns the threads of one informer. Only the factory starts and stops it."""

    def __init__(
        self,
        name: str,
        source: Source,
        transform: Callable[[Object], T],
        clock: Clock,
        gather: float,
        on_silence: Callable[[], None],
        reads_wait: Callable[[], bool],
    ) -> None:
        self.clock = clock
        self.cache = Cache(transform, FaultLog(clock, "transform failed", informer=name))
        self.reflector = Reflector(name, source, self.cache, clock, gather)
        self.informer = Informer(name, self)
        self._name = name
        self._reads_wait = reads_wait
        self._lock = threading.Lock()
        self._started = False
        self._stopped = False
        self._threads = [OwnedThread(f"informer-{name}-watch", self.reflector.run)]
        self._watchdog = Watchdog(name, self.reflector, clock, on_silence)
        self._listeners: list[Listener[T]] = []
        self._resync_period: float | None = None
        self._resync_changed = threading.Condition(self._lock)

    def start(self) -> None:
        with self._lock:
            if not (self._started or self._stopped):
                self._started = True
                for thread in self._all_threads():
                    thread.start()

    def request_stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._resync_changed.notify()
            for listener in self._listeners:
                listener.close()
        self._watchdog.stop()
        self.reflector.stop()

    def join(self, callback_deadline: float) -> None:
        """After `request_stop`. The deadline is in real time, as the threads are real."""
        with self._lock:
            threads, listeners = list(self._threads), list(self._listeners)
        stuck = [thread for thread in threads if not thread.finish(EXIT_SECONDS)]
        stuck += [x.thread for x in listeners if not x.finish(callback_deadline - time.monotonic())]
        for thread in stuck:
            log.warning("a callback has not returned, leaving its thread", thread=thread.name)

    def listen(self, callbacks: Callbacks[T], backlog: int) -> Listener[T]:
        faults = FaultLog(self.clock, "handler failed", informer=self._name)
        name = f"informer-{self._name}-handler"
        replay = partial(self.reflector.catch_up, every_event=True)
        listener = Listener(name, callbacks, backlog, faults, self._forget, replay)
        self.cache.attach(listener)
        with self._lock:
            self._listeners.append(listener)
            if self._stopped:
                listener.close()
            elif self._started:
                listener.thread.start()
        return listener

    def expect(self, version: str) -> None:
        with self._lock:
            if self._watchdog.thread not in self._threads:
                self._own(self._watchdog.thread)
        self._watchdog.expect(version)

    def resync_every(self, seconds: float) -> None:
        """The shortest period that any user asks for wins."""
        with self._lock:
            if self._resync_period is None:
                self._own(OwnedThread(f"informer-{self._name}-resync", self._resync_until_stopped))
            if self._resync_period is None or seconds < self._resync_period:
                self._resync_period = seconds
                self._resync_changed.notify()

    def unsynced(self) -> threading.Event | None:
        """The next thing to wait for, until the cache and all handlers have the first list."""
        with self._lock:
            events = [self.cache.synced, *(listener.synced for listener in self._listeners)]
        return next((event for event in events if not event.is_set()), None)

    def before_unsynced_read(self) -> None:
        if not self._reads_wait():
            return
        deadline = time.monotonic() + _READ_WAIT_SECONDS
        while not self.cache.synced.wait(POLL_SECONDS):
            failure = self.reflector.failure
            if failure or time.monotonic() >= deadline:
                why = failure.message if failure else "the server has not finished the list"
                raise NotSynced(f"{self._name} has not synced: {why}")

    def health(self) -> InformerHealth:
        with self._lock:
            alive = not any(thread.died for thread in self._all_threads())
        synced = self.cache.synced.is_set()
        failure = self.reflector.failure
        return InformerHealth(
            synced=synced,
            alive=alive,
            failing_for=self.clock.monotonic() - failure.since if failure else 0.0,
            last_error=failure.message if failure else None,
            relists=max(self.reflector.lists - 1, 0),
            unreadable=self.cache.store.count_unreadable(),
            no_such_kind=failure is not None and failure.no_such_kind,
        )

    def _own(self, thread: OwnedThread) -> None:
        """Under the lock."""
        self._threads.append(thread)
        if self._started and not self._stopped:
            thread.start()

    def _all_threads(self) -> list[OwnedThread]:
        return [*self._threads, *(listener.thread for listener in self._listeners)]

    def _forget(self, listener: Listener[T]) -> None:
        self.cache.detach(listener)
        with self._lock:
            if listener in self._listeners:
                self._listeners.remove(listener)

    def _resync_until_stopped(self) -> None:
        last = self.clock.monotonic()
        while self._wait_for_resync(last):
            last = self.clock.monotonic()
            self.cache.resync()

    def _wait_for_resync(self, last: float) -> bool:
        with self._resync_changed:
            while not self._stopped and self._resync_period is not None:
                due = last + self._resync_period
                if self.clock.monotonic() >= due:
                    return True
                self.clock.wait_until(self._resync_changed, due)
        return False
