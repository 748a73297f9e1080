"""Ending requests from another thread."""

import threading
from collections.abc import Callable


class Cancellation:
    """Ends the requests, streams and retry waits that were given it, now and from then on."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._event = threading.Event()
        self._callbacks: dict[object, Callable[[], None]] = {}

    @property
    def cancelled(self) -> bool:
        return self._event.is_set()

    def cancel(self) -> None:
        """Safe from any thread and more than once, but not from a signal handler."""
        with self._lock:
            self._event.set()
            callbacks, self._callbacks = self._callbacks, {}
        for callback in callbacks.values():
            callback()

    def wait(self, timeout: float | None = None) -> bool:
        """Sleeps until cancelled or for `timeout` seconds, and returns whether it was cancelled."""
        return self._event.wait(timeout)

    def on_cancel(self, callback: Callable[[], None]) -> Callable[[], None]:
        """Calls `callback` on cancellation, at once if that is past. Returns how to withdraw it."""
        ticket = object()

        def withdraw() -> None:
            with self._lock:
                self._callbacks.pop(ticket, None)

        with self._lock:
            if not self._event.is_set():
                self._callbacks[ticket] = callback
                return withdraw
        callback()
        return withdraw
