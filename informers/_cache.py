"""Turns lists and watch events into changes to the store, and tells the handlers."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

from informers._backlog import Added, Change, Deleted, Updated
from informers._converter import Converter
from informers._delivery import Listener
from informers._faults import FaultLog
from informers._store import NO_VALUE, Entry, Store, Unreadable
from kubeclient import Object, WatchEvent

T = TypeVar("T")


class Draft(Generic[T]):
    """A list being read. Nobody sees it until it is whole."""

    def __init__(
        self, reusable: Mapping[str, Entry[T]], convert: Callable[[Object], Entry[T]]
    ) -> None:
        self.entries: dict[str, Entry[T]] = {}
        self._reusable = reusable
        self._convert = convert

    def put(self, obj: Object) -> None:
        key = obj.key
        known = self._reusable.get(key)
        if (
            known is None
            or (known.uid, known.version) != (obj.uid, obj.resource_version)
            or isinstance(known, Unreadable)
        ):
            known = self._convert(obj)
        self.entries[key] = known

    def discard(self, key: str) -> None:
        self.entries.pop(key, None)


class Cache(Generic[T]):
    """The store and its listeners. Only one thread at a time changes the contents.

    When the transform fails on an object, readers lose its value, which is out of date. Handlers
    hear nothing until it is readable again or deleted: reporting a deletion at once would make
    controllers clean up after something that exists.
    """

    def __init__(self, converter: Converter[T]) -> None:
        self.store: Store[T] = Store()
        self.synced = threading.Event()
        self.converter = converter
        self._convert = converter.convert
        # Held from changing the store until the listeners are told, so that a late handler, a late
        # index and a resync each fall between two batches and neither miss nor repeat a change.
        self._writing = threading.Lock()
        self._listeners: list[Listener[T]] = []

    def draft(self, *, reuse: bool) -> Draft[T]:
        """With `reuse`, an object whose version is cached is not transformed or stored again."""
        return Draft(self.store.current if reuse else {}, self._convert)

    def replace(self, draft: Draft[T]) -> None:
        """Makes the cache equal to a whole list, and reports the differences."""
        if not self.synced.is_set():
            self.fill(draft.entries)
            return
        current = self.store.current
        writes: dict[str, Entry[T] | None] = {}
        changes: list[Change[T]] = []
        for key, gone in current.items():
            if key not in draft.entries:
                writes[key] = _transition(key, gone, None, changes)
        for key, new in draft.entries.items():
            if new is not (old := current.get(key)):
                writes[key] = _transition(key, old, new, changes)
        self.commit(writes, changes)

    def apply(self, events: Iterable[WatchEvent]) -> None:
        """Applies a batch of watch events as one change to the store."""
        current = self.store.current
        writes: dict[str, Entry[T] | None] = {}
        changes: list[Change[T]] = []
        for event in events:
            if event.type == "BOOKMARK":
                continue
            obj = event.object
            key = obj.key
            old = writes[key] if key in writes else current.get(key)
            if event.type != "DELETED":
                writes[key] = _transition(key, old, self._convert(obj), changes)
            elif old is not None:
                if old.uid == obj.uid and old.value is not NO_VALUE:
                    final = self._convert(obj)
                    old = old if isinstance(final, Unreadable) else final
                writes[key] = _transition(key, old, None, changes)
        self.commit(writes, changes)

    def fill(self, entries: Mapping[str, Entry[T]]) -> None:
        """Stores the first list."""
        with self._writing:
            self._store(entries)
            self.synced.set()
            self._begin(self._listeners)

    def commit(self, writes: Mapping[str, Entry[T] | None], changes: list[Change[T]]) -> None:
        if writes:
            with self._writing:
                self._store(writes)
                self._publish(changes)

    def resync(self) -> None:
        with self._writing:
            self._publish(
                [
                    Updated(key, entry.value, entry.value)
                    for key, entry in self.store.current.items()
                    if not isinstance(entry, Unreadable)
                ]
            )

    def add_index(
        self, name: str, function: Callable[[T], Iterable[str]], faults: FaultLog
    ) -> None:
        with self._writing:
            self.store.add_index(name, function, faults)

    def attach(self, listener: Listener[T]) -> None:
        with self._writing:
            self._listeners.append(listener)
            if self.synced.is_set():
                self._begin([listener])

    def detach(self, listener: Listener[T]) -> None:
        with self._writing:
            if listener in self._listeners:
                self._listeners.remove(listener)

    def _store(self, writes: Mapping[str, Entry[T] | None]) -> None:
        self.store.commit(writes)
        self.converter.size = len(self.store.current)

    def _begin(self, listeners: Sequence[Listener[T]]) -> None:
        current = self.store.current
        # With the unreadable ones' last values, so that every handler can get the same changes.
        keys = [key for key, entry in current.items() if entry.value is not NO_VALUE]
        values = [current[key].value for key in keys]
        for listener in listeners:
            listener.begin(keys, values)

    def _publish(self, changes: list[Change[T]]) -> None:
        if changes:
            for listener in self._listeners:
                listener.publish(changes)


def _transition(
    key: str, old: Entry[T] | None, new: Entry[T] | None, changes: list[Change[T]]
) -> Entry[T] | None:
    """Adds what the handlers must hear to `changes`, and returns the entry to store."""
    heard = NO_VALUE if old is None else old.value
    if heard is not NO_VALUE and not (old and new and old.uid == new.uid):
        changes.append(Deleted(key, heard))
        heard = NO_VALUE
    if isinstance(new, Unreadable):
        return Unreadable(heard, new.uid, new.version, new.labels, new.problem)
    if new is not None:
        changes.append(
            Added(key, new.value) if heard is NO_VALUE else Updated(key, heard, new.value)
        )
    return new
