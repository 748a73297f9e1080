"""One cache fed by a list and a watch for each namespace, which need only namespaced rights."""

import threading
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from informers._backlog import Change
from informers._cache import Cache
from informers._faults import OwnedThread
from informers._reflector import Failure, Reflector, oldest
from informers._source import Source
from informers._store import Entry
from workqueue import Clock

T = TypeVar("T")


class Reflectors(Generic[T]):
    """The reflectors of one informer, by namespace, answering as one.

    `run` is the first one's loop. The others get threads from `own` once its list has shown that
    the kind is namespaced: for a cluster-scoped kind they would only repeat it.
    """

    def __init__(
        self,
        name: str,
        sources: Mapping[str | None, Source],
        whole: Cache[T],
        clock: Clock,
        gather: float,
        own: Callable[[OwnedThread], None],
    ) -> None:
        self._name, self._whole, self._own = name, whole, own
        self._joining = threading.Lock()
        self._caches = [
            whole if len(sources) == 1 else _Part(whole, self._joining, self._part_listed)
            for _ in sources
        ]
        self._by_namespace = {
            namespace: Reflector(name, source, cache, clock, gather)
            for (namespace, source), cache in zip(sources.items(), self._caches, strict=True)
        }
        self._first_source = next(iter(sources.values()))
        self._first, *self._others = self._by_namespace.values()
        self._running = [self._first]

    def run(self) -> None:
        self._first.run()

    def of(self, namespace: str) -> Reflector[T]:
        """The one whose watch shows the objects of `namespace`."""
        return self._by_namespace.get(namespace, self._first)

    @property
    def version(self) -> str:
        """The version that all have reached."""
        return oldest([each.version for each in self._running])

    @property
    def failure(self) -> Failure | None:
        """The one that has lasted longest."""
        failures = filter(None, (each.failure for each in self._running))
        return min(failures, key=lambda failure: failure.since, default=None)

    @property
    def relists(self) -> int:
        return sum(max(each.lists - 1, 0) for each in self._running)

    def catch_up(self, done: Callable[[], None], *, every_event: bool = False) -> None:
        lock = threading.Lock()
        behind = 0

        def one_caught_up() -> None:
            nonlocal behind
            with lock:
                behind -= 1
                last = not behind
            if last:
                done()

        def ask_the_others() -> None:
            # The first has listed by now, so it is known who else runs.
            nonlocal behind
            behind = len(self._running)
            for each in self._running[1:]:
                each.catch_up(one_caught_up, every_event=every_event)
            one_caught_up()

        self._first.catch_up(ask_the_others, every_event=every_event)

    def reopen(self) -> None:
        for each in self._running:
            each.reopen()

    def stop(self) -> None:
        for each in self._by_namespace.values():
            each.stop()

    def _part_listed(self) -> None:
        """Under the lock that the parts share."""
        if len(self._running) == 1 and self._first_source.namespaced:
            self._running = [self._first, *self._others]
            for namespace, each in self._by_namespace.items():
                if each is not self._first:
                    self._own(OwnedThread(f"informer-{self._name}-watch-{namespace}", each.run))
        parts = self._caches[: len(self._running)]
        if all(part.synced.is_set() for part in parts):
            self._whole.fill({k: v for part in parts for k, v in part.store.current.items()})


class _Part(Cache[T]):
    """What one reflector compares its lists with. Its entries are shared with the whole.

    Invariant, under `lock`: the whole is empty until every part has listed, and from then on it
    is the union of the parts.
    """

    def __init__(self, whole: Cache[T], lock: threading.Lock, listed: Callable[[], None]) -> None:
        super().__init__(whole.converter)
        self._whole, self._lock, self._listed = whole, lock, listed

    def fill(self, entries: Mapping[str, Entry[T]]) -> None:
        with self._lock:
            super().fill(entries)
            self._listed()

    def commit(self, writes: Mapping[str, Entry[T] | None], changes: list[Change[T]]) -> None:
        with self._lock:
            super().commit(writes, changes)
            if self._whole.synced.is_set():
                self._whole.commit(writes, changes)

    def _store(self, writes: Mapping[str, Entry[T] | None]) -> None:
        self.store.commit(writes)  # It is the whole that says how large the cache is.
