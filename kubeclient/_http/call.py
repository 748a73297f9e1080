"""One call's hold on its socket, which lets another thread end it at any instant."""

import contextlib
import socket
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from http.client import HTTPResponse
from typing import Any, Generic, TypeVar

from kubeclient._cancel import Cancellation, covering
from kubeclient._errors import Cancelled

T = TypeVar("T")


class Background(threading.Thread, Generic[T]):
    """Work that nothing can interrupt, such as a name lookup, kept off the caller's thread."""

    def __init__(self, name: str, work: Callable[[], T]) -> None:
        super().__init__(name=f"kubeclient-{name}", daemon=True)
        self._work = work
        self.outcome: Future[T] = Future()
        self.outcome.set_running_or_notify_cancel()
        self.start()

    def run(self) -> None:
        try:
            self.outcome.set_result(self._work())
        except BaseException as error:
            self.outcome.set_exception(error)


class Call:
    """A request with its retries, or a stream, from the first wait to the last byte.

    Invariant, under `_lock`: once `_aborted` is set, the held socket has been shut down and no
    other is ever held. So there is no gap in which an abort can be missed.
    """

    def __init__(self, *cancellations: Cancellation | None) -> None:
        self._lock = threading.Lock()
        self._aborted = threading.Event()
        self._interruption: Future[Any] | None = None
        self.socket: Any = None
        self.response: HTTPResponse | None = None
        self.sent = False
        self.upgrading = False
        given = (*cancellations, covering.get())
        self._links = [each.on_cancel(self.abort) for each in given if each is not None]

    def hold(self, sock: Any) -> None:
        with self._lock:
            self.check()
            self.socket = sock

    def let_go(self) -> None:
        """Must come before the socket is closed or goes back to the pool."""
        with self._lock:
            self.socket = None

    def abort(self) -> None:
        with self._lock:
            self._aborted.set()
            if self._interruption is not None and not self._interruption.done():
                self._interruption.set_result(None)
            if self.socket is not None:
                # TLS inside a TLS proxy wraps the socket. SSLSocket's own shutdown would take the
                # TLS state away from under the thread that is reading.
                plain = getattr(self.socket, "socket", self.socket)
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(plain, socket.SHUT_RDWR)

    def check(self) -> None:
        if self._aborted.is_set():
            raise Cancelled("the request was cancelled")

    def sleep(self, seconds: float) -> None:
        if seconds > 0:
            self._aborted.wait(seconds)
        self.check()

    def wait_for(self, work: Background[T], timeout: float) -> T:
        """Raises TimeoutError or Cancelled, and leaves the work to end by itself."""
        with self._lock:
            self.check()
            self._interruption = Future()
        either = (work.outcome, self._interruption)
        wait(either, min(timeout, threading.TIMEOUT_MAX), FIRST_COMPLETED)
        self.check()
        return work.outcome.result(timeout=0)

    def end(self) -> None:
        self.let_go()
        for withdraw in self._links:
            withdraw()
