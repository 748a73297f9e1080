"""The deduplicating priority queue that the other two build on."""

import threading
from bisect import insort
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, Protocol, TypeVar

from workqueue._clock import Clock, SystemClock

K = TypeVar("K", bound=Hashable)


class ShutDown(Exception):
    """The queue has been shut down and has no key left to hand out."""


class QueueMetrics(Protocol):
    """Receives one queue's events. Called under the queue's lock: be quick, and do not call back.

    Gauges need no events: read `len(queue)` and `queue.in_progress()` when they are scraped.
    """

    def added(self) -> None:
        """A key that was not waiting was added."""

    def retried(self) -> None:
        """A key was added with a delay."""

    def started(self, waited: float) -> None:
        """A worker took a key, `waited` seconds after it was added."""

    def finished(self, worked: float) -> None:
        """A worker was done with a key, `worked` seconds after taking it."""


class Queue(Generic[K]):
    """A set of keys that need work, handed to one worker at a time.

    Its length counts the keys that could be taken now, and not the held or delayed ones.
    """

    def __init__(
        self, name: str = "", *, clock: Clock | None = None, metrics: QueueMetrics | None = None
    ) -> None:
        self.name = name
        self._clock = clock or SystemClock()
        self._metrics = metrics
        self._lock = threading.Lock()
        self._available = threading.Condition(self._lock)
        self._drained = threading.Condition(self._lock)
        self._idle_workers = 0
        self._shutting_down = False
        self._drops = 0  # calls of shut_down without drain; each ends the drains under way

        # Invariant: a key is in a lane exactly when it is dirty and not being processed.
        self._dirty: dict[K, int] = {}  # needs work, at this priority
        self._processing: dict[K, float] = {}  # held by a worker, since this time
        self._lanes: dict[int, deque[K]] = {}  # by priority; each begins with a waiting key
        self._priorities: list[int] = []  # the keys of _lanes, ascending
        # A key that moves up leaves its place behind, since taking it out would cost a scan. Such
        # places come before the key's real one in a lane, so counting them tells them apart.
        self._vacated: dict[tuple[int, K], int] = {}
        self._vacancies = 0  # the sum of those counts
        self._added_at: dict[K, float] = {}  # kept only for metrics

    def add(self, key: K, priority: int = 0) -> None:
        """Marks `key` as needing work. Ignored after `shut_down`.

        A key that is already waiting keeps its place, unless `priority` is higher than it had. It
        then moves to the end of that priority.
        """
        with self._lock:
            self._add(key, priority)

    def get(self, timeout: float | None = None) -> K:
        """Takes the next key, which the caller must hand back with `done`.

        Raises ShutDown when there will be no more keys, and TimeoutError after `timeout` seconds.
        """
        with self._lock:
            if not self._lanes:
                self._wait_for_key(timeout)
            priority = self._priorities[-1]
            lane = self._lanes[priority]
            key = lane.popleft()
            if self._vacancies or not lane:
                self._trim(priority)
            del self._dirty[key]
            now = self._processing[key] = self._clock.monotonic()
            if self._metrics is not None:
                self._metrics.started(now - self._added_at.pop(key))
            return key

    def done(self, key: K) -> None:
        """Hands back a key from `get`. It is queued again if it was added in the meantime."""
        with self._lock:
            started = self._processing.pop(key, None)
            if started is None:
                raise ValueError(f"done({key!r}) without a matching get()")
            if key in self._dirty:
                self._push(key, self._dirty[key])
            elif self._shutting_down:
                self._drained.notify_all()
            if self._metrics is not None:
                self._metrics.finished(self._clock.monotonic() - started)

    @contextmanager
    def processing(self, timeout: float | None = None) -> Iterator[K]:
        """`get` on entry and `done` on exit, whether or not the block raises."""
        key = self.get(timeout)
        try:
            yield key
        finally:
            self.done(key)

    def shut_down(self, drain: bool = False, timeout: float | None = None) -> None:
        """Refuses further keys, and makes `get` raise ShutDown once none is waiting.

        By default the waiting keys are dropped and the call returns at once. With `drain` they
        are still handed out, and the call blocks until workers are done with them all, or raises
        TimeoutError after `timeout` seconds. A later call without `drain` drops what is left,
        and makes the blocked call return.
        """
        deadline = None if timeout is None else self._clock.monotonic() + timeout
        with self._lock:
            self._close()
            if not drain:
                self._drops += 1
                self._dirty.clear()
                self._lanes.clear()
                self._priorities.clear()
                self._vacated.clear()
                self._vacancies = 0
                self._added_at.clear()
                self._drained.notify_all()
                return
            drops = self._drops
            while drops == self._drops and (self._dirty or self._processing):
                if deadline is not None and self._clock.monotonic() >= deadline:
                    left = len(self._dirty.keys() | self._processing.keys())
                    raise TimeoutError(f"{self!r} still has {left} keys after {timeout} s")
                self._clock.wait_until(self._drained, deadline)

    @property
    def shutting_down(self) -> bool:
        return self._shutting_down

    def in_progress(self) -> dict[K, float]:
        """The keys that workers hold, each with the seconds since it was taken."""
        with self._lock:
            now = self._clock.monotonic()
            return {key: now - started for key, started in self._processing.items()}

    def __len__(self) -> int:
        """The number of keys that `get` could hand out now."""
        with self._lock:
            return sum(map(len, self._lanes.values())) - self._vacancies

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    # The rest runs under the lock.

    def _close(self) -> None:
        self._shutting_down = True
        self._available.notify_all()

    def _add(self, key: K, priority: int) -> None:
        if self._shutting_down:
            return
        previous = self._dirty.get(key)
        if previous is not None and priority <= previous:
            return
        self._dirty[key] = priority
        if key not in self._processing:
            if previous is not None:
                self._vacate(key, previous)
            self._push(key, priority)
        if previous is None and self._metrics is not None:
            self._added_at[key] = self._clock.monotonic()
            self._metrics.added()

    def _push(self, key: K, priority: int) -> None:
        lane = self._lanes.get(priority)
        if lane is None:
            insort(self._priorities, priority)
            lane = self._lanes[priority] = deque()
        lane.append(key)
        if self._idle_workers:
            self._available.notify()

    def _vacate(self, key: K, priority: int) -> None:
        self._vacated[priority, key] = self._vacated.get((priority, key), 0) + 1
        self._vacancies += 1
        self._trim(priority)
        if self._vacancies > len(self._dirty):  # A starved lane is never trimmed by `get`.
            for level, lane in self._lanes.items():
                self._lanes[level] = deque(k for k in lane if not self._take_vacancy(k, level))

    def _take_vacancy(self, key: K, priority: int) -> bool:
        count = self._vacated.pop((priority, key), 0)
        if count > 1:
            self._vacated[priority, key] = count - 1
        self._vacancies -= count > 0
        return count > 0

    def _trim(self, priority: int) -> None:
        lane = self._lanes[priority]
        while self._vacancies and lane and self._take_vacancy(lane[0], priority):
            lane.popleft()
        if not lane:
            del self._lanes[priority]
            self._priorities.remove(priority)

    def _wait_for_key(self, timeout: float | None) -> None:
        deadline = None if timeout is None else self._clock.monotonic() + timeout
        while not self._lanes:
            if self._shutting_down:
                raise ShutDown(f"{self!r} is shut down")
            if deadline is not None and self._clock.monotonic() >= deadline:
                raise TimeoutError(f"{self!r} had no key within {timeout} s")
            self._idle_workers += 1
            try:
                self._clock.wait_until(self._available, deadline)
            finally:
                self._idle_workers -= 1
