"""Adding a key later."""

import heapq
import itertools
import math
import threading
from typing import Generic, NamedTuple

from workqueue._clock import Clock
from workqueue._queue import K, Queue, QueueMetrics

# Keys moved per hold of the lock, so that a burst of due keys does not shut workers out.
_BATCH = 256


class _Timer(NamedTuple, Generic[K]):
    due: float
    sequence: int  # unique: equal times fire in order, and keys are never compared
    key: K


class DelayingQueue(Queue[K]):
    """A queue with `add_after`. Its one timer thread runs from the first delay to `shut_down`."""

    def __init__(
        self, name: str = "", *, clock: Clock | None = None, metrics: QueueMetrics | None = None
    ) -> None:
        super().__init__(name, clock=clock, metrics=metrics)
        self._timers_changed = threading.Condition(self._lock)
        self._timer_thread: threading.Thread | None = None
        self._sequence = itertools.count()
        # A heap entry counts only while _delayed holds that very entry; the rest were superseded.
        self._heap: list[_Timer[K]] = []
        self._delayed: dict[K, tuple[_Timer[K], int]] = {}

    def add_after(self, key: K, seconds: float, priority: int = 0) -> None:
        """Adds `key` once `seconds` have passed.

        A key has one pending delay: the earliest time and the highest priority asked for. A plain
        `add` in the meantime does not cancel it.
        """
        if math.isnan(seconds):
            raise ValueError(f"the delay of {key!r} is not a number")
        with self._lock:
            if self._shutting_down:
                return
            if self._metrics is not None:
                self._metrics.retried()
            if seconds <= 0:
                self._add(key, priority)
                return
            due = self._clock.monotonic() + seconds
            if (pending := self._delayed.get(key)) is not None:
                timer, earlier_priority = pending
                priority = max(priority, earlier_priority)
                if timer.due <= due:
                    self._delayed[key] = (timer, priority)
                    return
            self._schedule(_Timer(due, next(self._sequence), key), priority)

    def shut_down(self, drain: bool = False, timeout: float | None = None) -> None:
        """As `Queue.shut_down`. Keys whose delay has not passed are dropped, even with `drain`."""
        try:
            super().shut_down(drain, timeout)
        finally:
            # Not if an interrupt came first: the thread would then never end.
            if self._shutting_down and self._timer_thread is not None:
                self._timer_thread.join()

    def _close(self) -> None:
        super()._close()
        self._heap.clear()
        self._delayed.clear()
        self._timers_changed.notify()

    def _schedule(self, timer: _Timer[K], priority: int) -> None:
        if self._timer_thread is None:
            thread = threading.Thread(
                target=self._run_timers, name=f"workqueue-timer-{self.name}", daemon=True
            )
            thread.start()
            self._timer_thread = thread
        self._delayed[timer.key] = (timer, priority)
        heapq.heappush(self._heap, timer)
        if self._heap[0] is timer:
            self._timers_changed.notify()
        if len(self._heap) > 2 * len(self._delayed) + _BATCH:
            # Without this, a key whose delay keeps shrinking would grow the heap without bound.
            self._heap = [live for live, _ in self._delayed.values()]
            heapq.heapify(self._heap)

    def _run_timers(self) -> None:
        while True:
            with self._lock:
                if self._shutting_down:
                    return
                now = self._clock.monotonic()
                for _ in range(_BATCH):
                    due = self._heap[0].due if self._heap else None
                    if due is None or due > now:
                        self._clock.wait_until(self._timers_changed, due)
                        break
                    self._fire(heapq.heappop(self._heap))

    def _fire(self, timer: _Timer[K]) -> None:
        pending = self._delayed.get(timer.key)
        if pending is not None and pending[0] is timer:
            del self._delayed[timer.key]
            self._add(timer.key, pending[1])
