"""The cache and its indexes: one writer at a time, any number of readers."""

import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar

import msgspec

from informers._faults import FaultLog

T = TypeVar("T")


class Entry(msgspec.Struct, Generic[T], frozen=True):
    """A cached value, with the metadata that a transform may have thrown away."""

    value: T
    uid: str
    version: str
    labels: Mapping[str, str]


class Terminating(Entry[T], frozen=True):
    """An object whose deletion has begun."""


class Unreadable(Entry[T], frozen=True):
    """An object on which the transform failed. Readers do not see it.

    `value` is what the handlers last heard of it, or NO_VALUE.
    """

    problem: str = ""


NO_VALUE: Any = object()


class _Index(Generic[T]):
    def __init__(self, function: Callable[[T], Iterable[str]], faults: FaultLog) -> None:
        self.function = function
        self._faults = faults
        self.buckets: dict[str, dict[str, T]] = {}
        # Remembered, not computed again on removal: the function may fail or change its mind.
        self._terms: dict[str, tuple[str, ...]] = {}

    def terms_of(self, key: str, entry: Entry[T] | None) -> tuple[str, ...]:
        if entry is None or isinstance(entry, Unreadable):
            return ()
        try:
            terms = self.function(entry.value)
            return (terms,) if isinstance(terms, str) else tuple(set(terms))
        except BaseException:
            self._faults.record(key)
            return ()

    def place(self, key: str, entry: Entry[T] | None, terms: tuple[str, ...]) -> None:
        buckets = self.buckets
        for term in self._terms.pop(key, ()):
            bucket = buckets[term]
            del bucket[key]
            if not bucket:
                del buckets[term]
        if entry is not None and terms:
            self._terms[key] = terms
            for term in terms:
                buckets.setdefault(term, {})[key] = entry.value


class Store(Generic[T]):
    """Entries by key. The caller keeps `commit` and `add_index` from running at the same time.

    Index functions run outside the lock, so a slow one delays no reader, and readers see a commit
    whole or not at all.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[str, Entry[T]] = {}
        self._unreadable: set[str] = set()
        self._indexes: dict[str, _Index[T]] = {}
        # Built by the first read of one namespace. Most caches never have such a reader.
        self._namespaces: dict[str, dict[str, Entry[T]]] | None = None

    @property
    def current(self) -> Mapping[str, Entry[T]]:
        """The entries themselves, without the lock. For the writer only."""
        return self._entries

    def commit(self, changes: Mapping[str, Entry[T] | None]) -> None:
        """Applies all of `changes` at once. None removes a key."""
        placements = [
            (index, [index.terms_of(key, entry) for key, entry in changes.items()])
            for index in self._indexes.values()
        ]
        with self._lock:
            entries = self._entries
            for key, entry in changes.items():
                if entry is None:
                    entries.pop(key, None)
                else:
                    entries[key] = entry
                if isinstance(entry, Unreadable):
                    self._unreadable.add(key)
                else:
                    self._unreadable.discard(key)
            for index, all_terms in placements:
                for (key, entry), terms in zip(changes.items(), all_terms, strict=True):
                    index.place(key, entry, terms)
            if self._namespaces is not None:
                _file_by_namespace(self._namespaces, changes)

    def add_index(
        self, name: str, function: Callable[[T], Iterable[str]], faults: FaultLog
    ) -> None:
        if (existing := self._indexes.get(name)) is not None:
            if existing.function == function:
                return
            raise ValueError(f"there is already an index named {name!r}, with another function")
        index = _Index(function, faults)
        for key, entry in self._entries.items():
            index.place(key, entry, index.terms_of(key, entry))
        with self._lock:
            self._indexes[name] = index

    def get(self, key: str) -> Entry[T] | None:
        with self._lock:
            return None if key in self._unreadable else self._entries.get(key)

    def exists(self, key: str) -> bool:
        with self._lock:
            return key in self._entries

    def entry(self, key: str) -> Entry[T] | None:
        """Unlike `get`, this also gives an unreadable one."""
        with self._lock:
            return self._entries.get(key)

    def unreadable(self) -> dict[str, Any]:
        with self._lock:
            return {key: self._entries[key] for key in self._unreadable}

    def count_unreadable(self) -> int:
        with self._lock:
            return len(self._unreadable)

    def keys(self) -> list[str]:
        with self._lock:
            return list(self._readable(self._entries))

    def entries(self, namespace: str | None) -> list[Entry[T]]:
        with self._lock:
            if namespace is None:
                return list(self._readable(self._entries).values())
            if self._namespaces is None:
                self._namespaces = {}
                _file_by_namespace(self._namespaces, self._entries)
            return list(self._readable(self._namespaces.get(namespace, {})).values())

    def by_index(self, name: str, term: str) -> list[T]:
        with self._lock:
            if (index := self._indexes.get(name)) is None:
                raise KeyError(f"no index named {name!r}; there are {sorted(self._indexes)}")
            bucket = index.buckets.get(term)
            return list(bucket.values()) if bucket else []

    def __len__(self) -> int:
        with self._lock:
            return len(self._entries) - len(self._unreadable)

    def _readable(self, entries: dict[str, Entry[T]]) -> dict[str, Entry[T]]:
        if not self._unreadable:
            return entries
        return {key: entry for key, entry in entries.items() if key not in self._unreadable}


def _file_by_namespace(
    namespaces: dict[str, dict[str, Entry[T]]], changes: Mapping[str, Entry[T] | None]
) -> None:
    for key, entry in changes.items():
        namespace = key.rpartition("/")[0]
        members = namespaces.setdefault(namespace, {})
        if entry is not None:
            members[key] = entry
            continue
        members.pop(key, None)
        if not members:
            del namespaces[namespace]
