"""The order in which one process's DaemonSetJobs ask for each lock.

Only the first of them reads the Lease and has a place in its queue, so a turn costs the same
however many wait. Nothing here gives anyone the lock.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

#: A place is renewed, or else it lapses. Only fairness depends on that.
LAPSE_SECONDS = 30


class _Place(NamedTuple):
    asked: float
    wake: Callable[[], None]


class LockWaiters:
    """Keeps the keys that wait, by the lock's name and in order of arrival. Thread-safe."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._places: dict[str, dict[str, _Place]] = {}

    def join(self, lock: str, key: str, now: float, wake: Callable[[], None]) -> str:
        """Takes a place or renews it. Returns the key just ahead, or "" for the first."""
        with self._mutex:
            places = self._places.get(lock, {}) | {key: _Place(now, wake)}
            kept = {k: place for k, place in places.items() if place.asked > now - LAPSE_SECONDS}
            self._places[lock], keys = kept, ["", *kept]
        return keys[keys.index(key) - 1]

    def leave(self, key: str) -> str:
        """Wakes whoever is first now. Returns the lock that the key waited for, or ""."""
        with self._mutex:
            if not (lock := self._lock_of(key)):
                return ""
            places = self._places[lock]
            del places[key]
            if (first := next(iter(places.values()), None)) is None:
                del self._places[lock]
        if first:
            first.wake()
        return lock

    def lock_of(self, key: str) -> str:
        with self._mutex:
            return self._lock_of(key)

    def is_first(self, lock: str, key: str) -> bool:
        with self._mutex:
            return next(iter(self._places.get(lock, ())), key) == key

    def _lock_of(self, key: str) -> str:
        return next((lock for lock, places in self._places.items() if key in places), "")
