"""Adding a key again after a failure."""

from workqueue._clock import Clock
from workqueue._delaying import DelayingQueue
from workqueue._limiters import RateLimiter, default_limiter
from workqueue._queue import K, QueueMetrics


class RateLimitingQueue(DelayingQueue[K]):
    """A delaying queue that asks a limiter how long a failed key should wait."""

    def __init__(
        self,
        name: str = "",
        *,
        limiter: RateLimiter | None = None,
        clock: Clock | None = None,
        metrics: QueueMetrics | None = None,
    ) -> None:
        super().__init__(name, clock=clock, metrics=metrics)
        self._limiter = default_limiter(clock) if limiter is None else limiter

    def add_rate_limited(self, key: K, priority: int = 0) -> None:
        """Counts a failure of `key`, and adds it when the limiter allows."""
        self.add_after(key, self._limiter.when(key), priority)

    def forget(self, key: K) -> None:
        """Resets the backoff of `key`. It does not replace `done`, nor cancel a pending delay."""
        self._limiter.forget(key)

    def num_requeues(self, key: K) -> int:
        """The failures of `key` since it was last forgotten."""
        return self._limiter.num_requeues(key)
