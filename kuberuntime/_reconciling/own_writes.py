"""Holds a key back until the caches show what its earlier reconciles wrote.

Waiting, and not laying the writes over the caches, keeps indexes, transforms and selectors right.
"""

import threading
import time
from collections import deque
from collections.abc import Iterable

from informers import PendingWrite
from kuberuntime._log import log

# A watch that has not shown a write by then never may, as after a restore of the server.
_PATIENCE_SECONDS = 10.0


class OwnWrites:
    """For one controller. Its times are real, since they are about the network."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pending: dict[str, deque[PendingWrite]] = {}
        #: The keys that are held back, and since when.
        self._waiting: dict[str, float] = {}

    def __len__(self) -> int:
        with self._lock:
            return sum(map(len, self._pending.values()))

    def add(self, key: str, writes: Iterable[PendingWrite]) -> None:
        with self._lock:
            self._pending.setdefault(key, deque()).extend(writes)
            self._drop_shown(key)

    def hold_back(self, key: str) -> bool:
        """Whether the key must wait. If so, `released` will give it once it need not."""
        if key not in self._pending and key not in self._waiting:
            return False
        with self._lock:
            if self._drop_shown(key):
                self._waiting.pop(key, None)
                return False
            if key not in self._waiting:
                self._waiting[key] = time.monotonic()
                for write in self._pending[key]:
                    write.expect()
            return True

    def released(self) -> list[str]:
        with self._lock:
            keys = [key for key in self._waiting if self._drop_shown(key)]
            for key in keys:
                del self._waiting[key]
            overdue = time.monotonic() - _PATIENCE_SECONDS
            for key, since in self._waiting.items():
                if since < overdue:
                    self._waiting[key] = time.monotonic()
                    log.warning("a cache has yet to show a write, and its key waits", key=key)
                    self._pending[key][0].catch_up()
            return keys

    def sweep(self) -> None:
        """Forgets what has been shown, and what only the server can tell, of keys that rest."""
        with self._lock:
            for key in list(self._pending):
                if not self._drop_shown(key) and key not in self._waiting:
                    self._pending[key][0].expect()

    def _drop_shown(self, key: str) -> bool:
        """Returns whether nothing is left."""
        writes = self._pending.get(key)
        while writes and writes[0].is_shown():
            writes.popleft()
        if not writes:
            self._pending.pop(key, None)
        return not writes
