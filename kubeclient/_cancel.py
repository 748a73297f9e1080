"""Ending requests from another thread."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar

#: The one that `Cancellation.covering` has put over the requests of this thread or task.
covering: ContextVar["Cancellation | None"] = ContextVar("kubeclient_cancellation", default=None)


class Cancellation:
    """Ends the requests, streams and retry waits that were given it, now and from then on.

    A name lookup or a credential plugin cannot be interrupted. The call returns, and that work ends
    by itself on a daemon thread.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cancelled = False
        # Made by the first wait. Each reconcile has a cancellation, and few wait for theirs.
        self._event: threading.Event | None = None
        self._callbacks: dict[object, Callable[[], None]] = {}

    @property
    def cancelled(self) -> bool:
        return self._cancelled

    def cancel(self) -> None:
        """Safe from any thread and more than once, but not from a signal handler."""
        with self._lock:
            self._cancelled = True
            if self._event is not None:
                self._event.set()
            callbacks, self._callbacks = self._callbacks, {}
        for callback in callbacks.values():
            callback()

    def wait(self, timeout: float | None = None) -> bool:
        """Sleeps until cancelled or for `timeout` seconds, and returns whether it was cancelled."""
        with self._lock:
            if self._cancelled:
                return True
            event = self._event = self._event or threading.Event()
        return event.wait(timeout)

    def covering(self) -> AbstractContextManager[None]:
        """Gives this to every request that the block makes, beside its own `cancel`.

        It follows context variables, so it reaches `aio`, tasks and `asyncio.to_thread`.
        """
        return _Cover(self)

    def on_cancel(self, callback: Callable[[], None]) -> Callable[[], None]:
        """Calls `callback` on cancellation, at once if that is past. Returns how to withdraw it."""
        ticket = object()

        def withdraw() -> None:
            with self._lock:
                self._callbacks.pop(ticket, None)

        with self._lock:
            if not self._cancelled:
                self._callbacks[ticket] = callback
                return withdraw
        callback()
        return withdraw


class _Cover:
    def __init__(self, cancellation: Cancellation) -> None:
        self._cancellation = cancellation

    def __enter__(self) -> None:
        self._token = covering.set(self._cancellation)

    def __exit__(self, *exception: object) -> None:
        covering.reset(self._token)
