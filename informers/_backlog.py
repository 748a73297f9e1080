"""The changes that one handler has yet to see, in bounded memory."""

from collections.abc import Sequence
from typing import Generic, TypeAlias, TypeVar

import msgspec

T = TypeVar("T")


class Added(msgspec.Struct, Generic[T]):
    key: str
    new: T


class Updated(msgspec.Struct, Generic[T]):
    key: str
    old: T
    new: T


class Deleted(msgspec.Struct, Generic[T]):
    key: str
    last_known: T


# All handlers of an informer share these, so none is ever changed in place.
Change: TypeAlias = Added[T] | Updated[T] | Deleted[T]


class Backlog(Generic[T]):
    """Keeps the first `limit` changes as they are, and only the net effect by key of the rest.

    Not thread-safe.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._exact: list[Change[T]] = []
        # Later than all of `_exact`. For a key: one change, or a deletion and then an addition.
        self._merged: dict[str, list[Change[T]]] = {}

    def extend(self, changes: Sequence[Change[T]]) -> None:
        room = self._limit - len(self._exact)
        self._exact += changes[:room]
        for change in changes[room:]:
            self._merge(change)

    def take(self) -> list[Change[T]]:
        changes, self._exact = self._exact, []
        for net in self._merged.values():
            changes += net
        self._merged = {}
        return changes

    def __bool__(self) -> bool:
        return bool(self._exact or self._merged)

    def _merge(self, change: Change[T]) -> None:
        key = change.key
        net = self._merged.setdefault(key, [])
        match net[-1] if net else None, change:
            case Added(), Updated(new=new):
                net[-1] = Added(key, new)
            case Updated(old=old), Updated(new=new):
                net[-1] = Updated(key, old, new)
            case Updated(), Deleted():
                net[-1] = change
            case Added(), Deleted():
                # The handler never knew this object. Keeping it would let churn grow the backlog.
                net.pop()
                if not net:
                    del self._merged[key]
            case _:
                net.append(change)
