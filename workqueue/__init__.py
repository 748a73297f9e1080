"""Work queues for controllers, the clock that makes them testable, and the signals to stop.

- A key is queued once, however often it is added.
- A key is never handled by two workers at once. One that is added while it is being handled is
  queued again when the worker is done.
- Higher priorities are served first, and keys of one priority in the order they arrived.
- Of several delays for one key, the earliest wins. All delays share one thread.

Everything here is thread-safe and needs only the standard library.
"""

from workqueue._clock import Clock, FakeClock, SystemClock
from workqueue._delaying import DelayingQueue
from workqueue._limiters import (
    BucketLimiter,
    ExponentialLimiter,
    FastSlowLimiter,
    MaxOfLimiter,
    RateLimiter,
    default_limiter,
)
from workqueue._queue import Queue, QueueMetrics, ShutDown
from workqueue._rate_limiting import RateLimitingQueue
from workqueue._signals import on_stop_signal

__all__ = [
    "BucketLimiter",
    "Clock",
    "DelayingQueue",
    "ExponentialLimiter",
    "FakeClock",
    "FastSlowLimiter",
    "MaxOfLimiter",
    "Queue",
    "QueueMetrics",
    "RateLimiter",
    "RateLimitingQueue",
    "ShutDown",
    "SystemClock",
    "default_limiter",
    "on_stop_signal",
]
