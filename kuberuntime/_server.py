"""The HTTP server under the probes and the webhooks."""

import contextlib
import socket
import socketserver
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from typing import Any

from kuberuntime._errors import ManagerError
from kuberuntime._threads import join_all, spawn

TEXT = "text/plain; charset=utf-8"

_DRAIN_SECONDS = 5.0


def parse_address(listen: str) -> tuple[str, int]:
    """Reads HOST:PORT, [IPV6]:PORT, or :PORT for every interface."""
    host, colon, port = listen.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and int(port) <= 65535):
        raise ManagerError(f"cannot listen on {listen!r}: expected HOST:PORT, such as :8080")
    return host.removeprefix("[").removesuffix("]"), int(port)


class Server(socketserver.TCPServer):
    """Serves from construction until `stop`, each connection on a thread that `stop` ends.

    At most `max_waiting` connections wait for their client. The one that has waited longest makes
    room for a new one, so that idle or slow clients cannot lock the others out.
    """

    allow_reuse_address = True

    def __init__(
        self, name: str, address: tuple[str, int], handler: type["Handler"], max_waiting: int
    ) -> None:
        self.request_queue_size = max_waiting
        self._name = name
        self._max_waiting = max_waiting
        self._changed = threading.Condition()
        self._connections: dict[threading.Thread, socket.socket] = {}
        self._answering: set[threading.Thread] = set()
        host, port = address
        self._dual_stack = not host and socket.has_dualstack_ipv6()
        if self._dual_stack or ":" in host:
            self.address_family = socket.AF_INET6
        try:
            super().__init__(address, handler)
        except OSError as error:
            raise ManagerError(
                f"cannot listen on {host}:{port}: {error.strerror or error}"
            ) from None
        self.port: int = self.server_address[1]
        self._thread = spawn(name, lambda: self.serve_forever(poll_interval=0.1))

    def stop(self) -> None:
        """Gives the answers under way a few seconds. Calling it again does no harm."""
        self.shutdown()
        self.server_close()
        with self._changed:
            self._changed.wait_for(lambda: not self._answering, _DRAIN_SECONDS)
            connections = dict(self._connections)
        self.abort_answers()
        for connection in connections.values():
            _hang_up(connection)
        join_all([self._thread, *connections])

    def abort_answers(self) -> None:
        """Called when their time is up."""

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        """In the block, this thread's connection is not waiting for its client."""
        thread = threading.current_thread()
        with self._changed:
            self._answering.add(thread)
        try:
            yield
        finally:
            with self._changed:
                self._answering.remove(thread)
                self._connections[thread] = self._connections.pop(thread)
                self._changed.notify_all()

    def server_bind(self) -> None:
        if self._dual_stack:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def process_request(self, request: Any, client_address: Any) -> None:
        def serve() -> None:
            try:
                with contextlib.suppress(OSError):  # the peer left
                    self.finish_request(request, client_address)
            finally:
                self.shutdown_request(request)

        with self._changed:
            self._connections = {t: c for t, c in self._connections.items() if t.is_alive()}
            waiting = [c for t, c in self._connections.items() if t not in self._answering]
            for connection in waiting[: 1 - self._max_waiting]:
                _hang_up(connection)
            self._connections[spawn(f"{self._name}-request", serve)] = request


class Handler(BaseHTTPRequestHandler):
    def reply(self, code: int, body: bytes, content_type: str = TEXT) -> None:
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests arrive all the time, and are not worth a line each."""


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
