"""An answer that goes on, such as a watch, and that can be held back on its way."""

import contextlib
import http.client
import selectors
import socket
import threading
from collections import deque
from collections.abc import Callable

from ._http import LAST_CHUNK, Upstream, chunk


class Stream:
    """The server is read even while the stream is held, since it ends a watch that is slow."""

    def __init__(self, is_held: Callable[[], bool]) -> None:
        self._is_held = is_held
        # Pieces of the body. Then b"" if the server ended it, or None if the connection broke.
        self._waiting: deque[bytes | None] = deque()
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._waker_lock = threading.Lock()

    def wake(self) -> None:
        """Makes the stream ask again whether it is held."""
        with self._waker_lock, contextlib.suppress(OSError):  # It is awake already, or has ended.
            self._waker.send(b".")

    def close(self) -> None:
        with self._waker_lock:
            self._waker.close()
        self._woken.close()

    def relay(
        self, upstream: Upstream, response: http.client.HTTPResponse, client: socket.socket
    ) -> None:
        """Returns when either side has left."""
        reader = threading.Thread(
            target=self._read, args=[response], name="request-proxy-stream", daemon=True
        )
        reader.start()
        try:
            with selectors.DefaultSelector() as selector:
                selector.register(client, selectors.EVENT_READ)
                selector.register(self._woken, selectors.EVENT_READ)
                # A client has nothing more to say on this connection, except that it leaves.
                while all(key.fileobj is not client for key, _ in selector.select()):
                    self._woken.recv(1 << 12)
                    if not self._deliver(client):
                        return
        finally:
            upstream.interrupt()
            reader.join()

    def _deliver(self, client: socket.socket) -> bool:
        """Returns whether more is to come."""
        while self._waiting and not self._is_held():
            if (data := self._waiting.popleft()) is None:
                return False
            if not data:
                client.sendall(LAST_CHUNK)
                return False
            self._send(client, data)
        return True

    def _send(self, client: socket.socket, data: bytes) -> None:
        client.sendall(chunk(data))

    def _read(self, response: http.client.HTTPResponse) -> None:
        try:
            while data := response.read1(1 << 16):
                self._waiting.append(data)
                self.wake()
            self._waiting.append(b"")
        except (OSError, ValueError, http.client.HTTPException):
            self._waiting.append(None)
        self.wake()
