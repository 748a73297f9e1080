"""Turns lists and watch events into changes to the store, and tells the handlers."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

from informers._backlog import Added, Change, Deleted, Updated
from informers._delivery import Listener
from informers._faults import FaultLog
from informers._store import Entry, Store
from kubeclient import Object, WatchEvent

T = TypeVar("T")


class Draft(Generic[T]):
    """A list being read. Nobody sees it until it is whole."""

    def __init__(
        self, reusable: Mapping[str, Entry[T]], convert: Callable[[Object], Entry[T] | None]
    ) -> None:
        self.entries: dict[str, Entry[T]] = {}
        self._reusable = reusable
        self._convert = convert

    def put(self, obj: Object) -> None:
        key = obj.key
        known = self._reusable.get(key)
        if known is not None and known.uid != obj.uid:
            known = None
        if known is not None and known.version == obj.resource_version:
            self.entries[key] = known
        elif (entry := self._convert(obj) or known) is not None:
            self.entries[key] = entry

    def discard(self, key: str) -> None:
        self.entries.pop(key, None)


class Cache(Generic[T]):
    """The store and its listeners. Only the reflector's thread changes the contents.

    When the transform fails on an object, the cache keeps that object's last good value, if it
    has one. Reporting a deletion would make controllers clean up after something that exists.
    """

    def __init__(self, transform: Callable[[Object], T], faults: FaultLog) -> None:
        self.store: Store[T] = Store()
        self.synced = threading.Event()
        self._transform = transform
        self._faults = faults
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
            with self._writing:
                self.store.commit(draft.entries)
                self.synced.set()
                self._begin(self._listeners)
            return
        current = self.store.current
        writes: dict[str, Entry[T] | None] = {}
        changes: list[Change[T]] = []
        for key, gone in current.items():
            if key not in draft.entries:
                writes[key] = None
                changes.append(Deleted(key, gone.value))
        for key, new in draft.entries.items():
            old = current.get(key)
            if new is old:
                continue
            writes[key] = new
            if old is not None and old.uid == new.uid:
                changes.append(Updated(key, old.value, new.value))
                continue
            if old is not None:
                changes.append(Deleted(key, old.value))
            changes.append(Added(key, new.value))
        self._commit(writes, changes)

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
            if old is not None and old.uid != obj.uid:
                writes[key] = None
                changes.append(Deleted(key, old.value))
                old = None
            if event.type == "DELETED":
                if old is not None:
                    writes[key] = None
                    changes.append(Deleted(key, (self._convert(obj) or old).value))
            elif (new := self._convert(obj)) is not None:
                writes[key] = new
                changes.append(
                    Added(key, new.value) if old is None else Updated(key, old.value, new.value)
                )
        self._commit(writes, changes)

    def resync(self) -> None:
        with self._writing:
            current = self.store.current
            self._publish([Updated(key, e.value, e.value) for key, e in current.items()])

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

    def _convert(self, obj: Object) -> Entry[T] | None:
        try:
            return Entry(self._transform(obj), obj.uid, obj.resource_version, obj.labels)
        except Exception:
            self._faults.record(obj.key)
            return None

    def _commit(self, writes: Mapping[str, Entry[T] | None], changes: list[Change[T]]) -> None:
        if changes:
            with self._writing:
                self.store.commit(writes)
                self._publish(changes)

    def _begin(self, listeners: Sequence[Listener[T]]) -> None:
        current = self.store.current
        keys, values = list(current), [entry.value for entry in current.values()]
        for listener in listeners:
            listener.begin(keys, values)

    def _publish(self, changes: list[Change[T]]) -> None:
        if changes:
            for listener in self._listeners:
                listener.publish(changes)
