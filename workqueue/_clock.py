"""Time as a dependency: both reading it and waiting for it."""

import math
import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Protocol


class Waitable(Protocol):
    """A `threading.Event`, a `threading.Condition` that the caller holds, or the like."""

    def wait(self, timeout: float | None, /) -> bool: ...


class Clock(Protocol):
    """The source of time and of timeouts."""

    def monotonic(self) -> float:
        """Seconds from an arbitrary origin. Never goes back."""

    def now(self) -> datetime:
        """The wall-clock time in UTC. For timestamps, not for measuring."""

    def wait(self, waitable: Waitable, timeout: float | None) -> bool:
        """Waits on `waitable` for at most `timeout` seconds. False means that time ran out."""

    def wait_until(self, waitable: Waitable, deadline: float | None) -> bool:
        """Like `wait`, up to a reading of `monotonic`.

        Prefer it to subtracting: a fake clock can jump between the subtraction and the wait.
        """


class SystemClock:
    """The real time."""

    # No Python frame in between: a queue reads it for every key.
    monotonic = staticmethod(time.monotonic)

    def now(self) -> datetime:
        return datetime.now(UTC)

    def wait(self, waitable: Waitable, timeout: float | None) -> bool:
        if timeout is None or timeout >= threading.TIMEOUT_MAX:
            return waitable.wait(None)
        return waitable.wait(max(timeout, 0.0))

    def wait_until(self, waitable: Waitable, deadline: float | None) -> bool:
        return self.wait(waitable, None if deadline is None else deadline - time.monotonic())


@dataclass(eq=False)
class _Sleeper:
    waitable: Waitable
    deadline: float


# An Event cannot be woken without being set, so its waiter checks the fake time this often.
_EVENT_POLL_SECONDS = 0.005


class FakeClock:
    """A clock that moves only when a test calls `advance`."""

    def __init__(self, start: datetime = datetime(2030, 1, 1, tzinfo=UTC)) -> None:
        if start.tzinfo is None:
            raise ValueError("start must have a time zone")
        self._start = start.astimezone(UTC)
        self._elapsed = 0.0
        self._sleepers: set[_Sleeper] = set()
        self._changed = threading.Condition()

    def monotonic(self) -> float:
        return self._elapsed

    def now(self) -> datetime:
        return self._start + timedelta(seconds=self._elapsed)

    def wait(self, waitable: Waitable, timeout: float | None) -> bool:
        return self.wait_until(waitable, None if timeout is None else self._elapsed + timeout)

    def wait_until(self, waitable: Waitable, deadline: float | None) -> bool:
        sleeper = _Sleeper(waitable, math.inf if deadline is None else deadline)
        with self._changed:
            expired = sleeper.deadline <= self._elapsed
            if not expired:
                self._sleepers.add(sleeper)
                self._changed.notify_all()
        if expired:
            return waitable.wait(0)
        try:
            if isinstance(waitable, threading.Condition):
                waitable.wait()
                return self._elapsed < sleeper.deadline
            while not waitable.wait(_EVENT_POLL_SECONDS):
                if self._elapsed >= sleeper.deadline:
                    return waitable.wait(0)
            return True
        finally:
            with self._changed:
                self._sleepers.discard(sleeper)

    def advance(self, seconds: float) -> None:
        """Moves time forward and ends the waits that ran out."""
        if not seconds >= 0:
            raise ValueError(f"time only moves forward, got {seconds}")
        with self._changed:
            self._elapsed += seconds
            due = {sleeper for sleeper in self._sleepers if sleeper.deadline <= self._elapsed}
            self._sleepers -= due
        # A sleeper holds its condition from before it registers until it waits, so taking the
        # condition here cannot miss it.
        for sleeper in due:
            if isinstance(sleeper.waitable, threading.Condition):
                with sleeper.waitable:
                    sleeper.waitable.notify_all()

    def wait_for_waiters(self, count: int = 1, timeout: float = 60.0) -> None:
        """Blocks until `count` threads are in a wait that has a timeout and has not run out.

        `timeout` is in real seconds, and raises TimeoutError.
        """

        def waiting() -> int:
            return sum(sleeper.deadline < math.inf for sleeper in self._sleepers)

        with self._changed:
            if not self._changed.wait_for(lambda: waiting() >= count, timeout):
                raise TimeoutError(f"{waiting()} threads wait on the clock, expected {count}")
