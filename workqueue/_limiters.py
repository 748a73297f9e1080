"""Retry policies: how long a key that failed waits for its next try."""

import math
import threading
from collections.abc import Hashable
from typing import Protocol

from workqueue._clock import Clock, SystemClock


class RateLimiter(Protocol):
    """A retry policy. Implementations must be thread-safe."""

    def when(self, key: Hashable) -> float:
        """Records a failure of `key`, and returns the seconds that it should wait."""

    def forget(self, key: Hashable) -> None:
        """Drops the failures of `key`."""

    def num_requeues(self, key: Hashable) -> int:
        """The failures of `key` since it was last forgotten."""


class _CountsFailures:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failures: dict[Hashable, int] = {}

    def _record(self, key: Hashable) -> int:
        """Counts a failure, and returns how many came before it."""
        with self._lock:
            earlier = self._failures.get(key, 0)
            self._failures[key] = earlier + 1
            return earlier

    def forget(self, key: Hashable) -> None:
        with self._lock:
            self._failures.pop(key, None)

    def num_requeues(self, key: Hashable) -> int:
        with self._lock:
            return self._failures.get(key, 0)


class ExponentialLimiter(_CountsFailures):
    """Waits `base` seconds, and twice as long after each failure of the key, up to `maximum`."""

    def __init__(self, base: float = 0.005, maximum: float = 1000.0) -> None:
        if not 0 < base <= maximum:
            raise ValueError(f"need 0 < base <= maximum, got base={base}, maximum={maximum}")
        super().__init__()
        self._base = base
        self._maximum = maximum

    def when(self, key: Hashable) -> float:
        try:
            return min(math.ldexp(self._base, self._record(key)), self._maximum)
        except OverflowError:
            return self._maximum


class FastSlowLimiter(_CountsFailures):
    """Waits `fast` seconds for a key's first `fast_attempts` failures, then `slow` seconds."""

    def __init__(self, fast: float, slow: float, fast_attempts: int) -> None:
        if not (fast >= 0 and slow >= 0 and fast_attempts >= 0):
            raise ValueError("fast, slow and fast_attempts must not be negative")
        super().__init__()
        self._fast = fast
        self._slow = slow
        self._fast_attempts = fast_attempts

    def when(self, key: Hashable) -> float:
        return self._fast if self._record(key) < self._fast_attempts else self._slow


class BucketLimiter:
    """A token bucket shared by all keys: `burst` retries at once, then `rate` a second."""

    def __init__(self, rate: float = 10.0, burst: int = 100, *, clock: Clock | None = None) -> None:
        if not (rate > 0 and burst >= 1):
            raise ValueError(f"need rate > 0 and burst >= 1, got rate={rate}, burst={burst}")
        self._rate = rate
        self._burst = burst
        self._clock = clock or SystemClock()
        self._lock = threading.Lock()
        self._tokens = float(burst)  # negative while future tokens are promised
        self._updated = self._clock.monotonic()

    def when(self, key: Hashable) -> float:
        with self._lock:
            now = self._clock.monotonic()
            refilled = self._tokens + (now - self._updated) * self._rate
            self._tokens = min(refilled, self._burst) - 1
            self._updated = now
            return max(0.0, -self._tokens / self._rate)

    def forget(self, key: Hashable) -> None:
        """Does nothing: the bucket keeps no state for a key."""

    def num_requeues(self, key: Hashable) -> int:
        return 0


class MaxOfLimiter:
    """Asks every one of `limiters`, and takes the longest wait."""

    def __init__(self, *limiters: RateLimiter) -> None:
        if not limiters:
            raise ValueError("need at least one limiter")
        self._limiters = limiters

    def when(self, key: Hashable) -> float:
        return max(limiter.when(key) for limiter in self._limiters)

    def forget(self, key: Hashable) -> None:
        for limiter in self._limiters:
            limiter.forget(key)

    def num_requeues(self, key: Hashable) -> int:
        return max(limiter.num_requeues(key) for limiter in self._limiters)


def default_limiter(clock: Clock | None = None) -> RateLimiter:
    """client-go's policy: 5 ms doubling to 1,000 s a key, and 10 a second overall past 100."""
    return MaxOfLimiter(ExponentialLimiter(), BucketLimiter(clock=clock))
