"""Remembering writes that the cache has not shown yet."""

import math
import threading
from collections.abc import Hashable
from typing import Any

from cachetools import TTLCache

from workqueue import Clock, SystemClock


class Expectations:
    """The writes of each owner that are still on their way to the cache. Thread-safe.

    Call `expect` before the request, because the event can beat the response. Call `observed`
    from the handler, and when the request is known to have failed. Read `pending` before the
    cache: a write is then in one or both, never in neither.

    Writes are named by a token, not counted, so an unrelated or repeated event satisfies nothing.
    Each expires after `ttl` seconds, so an event that never comes cannot stall its owner for ever.
    """

    def __init__(self, *, clock: Clock | None = None, ttl: float = 300.0) -> None:
        if not ttl > 0:
            raise ValueError(f"ttl must be positive, got {ttl}")
        self.ttl = ttl
        self._monotonic = (clock or SystemClock()).monotonic
        self._lock = threading.Lock()
        self._owners: TTLCache[str, TTLCache[Hashable, Any]] = self._expiring()

    def expect(self, owner_key: str, token: Hashable, value: Any = None) -> None:
        """Records a write that is about to be sent, with any `value` worth remembering."""
        with self._lock:
            tokens = self._owners.get(owner_key) or self._expiring()
            tokens[token] = value
            # Stored again, so that the owner outlives its newest token.
            self._owners[owner_key] = tokens

    def observed(self, owner_key: str, token: Hashable) -> None:
        """Ends an expectation. An unknown one is ignored."""
        with self._lock:
            if (tokens := self._owners.get(owner_key)) is not None:
                tokens.pop(token, None)

    def pending(self, owner_key: str) -> dict[Any, Any]:
        """A copy of the owner's open expectations, as token to value."""
        with self._lock:
            if (tokens := self._owners.get(owner_key)) is None:
                return {}
            with tokens.timer:  # holds time still, or a token could expire during the copy
                return dict(tokens.items())

    def forget(self, owner_key: str) -> None:
        """Drops all of an owner's expectations."""
        with self._lock:
            self._owners.pop(owner_key, None)

    def _expiring(self) -> TTLCache[Any, Any]:
        return TTLCache(math.inf, self.ttl, self._monotonic)
