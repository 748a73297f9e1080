"""One call's hold on its socket, which lets another thread end it at any instant."""

import contextlib
import socket
import threading
from http.client import HTTPResponse
from typing import Any

from kubeclient._cancel import Cancellation
from kubeclient._errors import Cancelled


class Call:
    """A request with its retries, or a stream, from the first wait to the last byte.

    Invariant, under `_lock`: once `_aborted` is set, the held socket has been shut down and no
    other is ever held. So there is no gap in which an abort can be missed.
    """

    def __init__(self, *cancellations: Cancellation | None) -> None:
        self._lock = threading.Lock()
        self._aborted = threading.Event()
        self.socket: Any = None
        self.response: HTTPResponse | None = None
        self.sent = False
        self._links = [each.on_cancel(self.abort) for each in cancellations if each is not None]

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

    def end(self) -> None:
        self.let_go()
        for withdraw in self._links:
            withdraw()
