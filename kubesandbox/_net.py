"""Loopback ports that stay ours, and a small server that stops at once."""

import contextlib
import errno
import secrets
import select
import selectors
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from ._errors import SandboxError

LOOPBACK = "127.0.0.1"

_LOWEST_PORT = 12000
_CONNECT_TIMEOUT = 5.0


class Port:
    """A port that one server after another can listen on, until `release`.

    It lies below the ephemeral range, where no outgoing connection lands. On Linux a bound socket
    that never listens also holds it against other sandboxes while its server is down.
    """

    def __init__(self) -> None:
        ports = range(_LOWEST_PORT, max(_first_ephemeral_port(), _LOWEST_PORT + 4000))
        for _ in range(200):
            # Not `random`: test runs seed it, and would all choose alike.
            self.number = secrets.choice(ports)
            self._holder = socket.socket()
            try:
                self._holder.bind((LOOPBACK, self.number))
            except OSError as error:
                self._holder.close()
                if error.errno != errno.EADDRINUSE:
                    raise SandboxError(f"cannot listen on {LOOPBACK}: {error}") from error
                continue
            # Set only after binding: our bind is exclusive, yet a server's may now join it.
            self._holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if sys.platform != "linux":
                self._holder.close()
            return
        raise SandboxError(f"no free port between {ports.start} and {ports.stop}")

    def release(self) -> None:
        self._holder.close()


def _first_ephemeral_port() -> int:
    try:
        return int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    except OSError:
        return 32768


def hang_up(connection: socket.socket) -> None:
    """Ends a connection and wakes every thread that is blocked on it."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def relay(
    new_socket: Callable[[], socket.socket], address: tuple[str, int], client: socket.socket
) -> None:
    """Carries bytes between a client and `address`, until either leaves."""
    with new_socket() as server:
        connect(server, address)
        carry(client, server)


def connect(server: socket.socket, address: tuple[str, int]) -> None:
    server.settimeout(_CONNECT_TIMEOUT)
    server.connect(address)
    server.settimeout(None)
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def carry(client: socket.socket, server: socket.socket) -> None:
    def pump(source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
        hang_up(source)
        hang_up(sink)

    pumps = [
        threading.Thread(target=pump, args=ends, name="relay", daemon=True)
        for ends in ((client, server), (server, client))
    ]
    for each in pumps:
        each.start()
    # If the server reads nothing, both pumps wait on it, and neither sees the client being shut.
    shut = select.poll()
    shut.register(client, select.POLLHUP)
    shut.poll()
    hang_up(server)
    for each in pumps:
        each.join()


class Listener:
    """Serves each connection in a thread. `serve` must return once its socket is shut."""

    def __init__(
        self, name: str, serve: Callable[[socket.socket], None], on: int | socket.socket = 0
    ) -> None:
        """`on` is a port of loopback, or a socket that listens already."""
        self._name = name
        self._serve = serve
        self._socket = (
            socket.create_server((LOOPBACK, on), backlog=512) if isinstance(on, int) else on
        )
        self._socket.setblocking(False)
        self.port: int = self._socket.getsockname()[1]
        self._wake, self._waker = socket.socketpair()
        self._lock = threading.Lock()
        self._connections: set[socket.socket] = set()
        self._threads: list[threading.Thread] = []
        self._acceptor = threading.Thread(target=self._accept, name=name, daemon=True)
        self._acceptor.start()

    def drop_connections(self) -> None:
        with self._lock:
            for connection in self._connections:
                hang_up(connection)

    def close(self) -> None:
        hang_up(self._waker)
        self._acceptor.join()
        # A child between fork and exec shares the socket: closing alone would not end listening.
        hang_up(self._socket)
        for own in (self._socket, self._wake, self._waker):
            own.close()
        self.drop_connections()
        for thread in self._threads:
            thread.join()

    def _accept(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            selector.register(self._wake, selectors.EVENT_READ)
            while all(key.fileobj is not self._wake for key, _ in selector.select()):
                try:
                    connection, _ = self._socket.accept()
                except OSError:
                    continue
                with self._lock:
                    self._connections.add(connection)
                thread = threading.Thread(
                    target=self._run, args=[connection], name=f"{self._name}-peer", daemon=True
                )
                thread.start()
                self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]

    def _run(self, connection: socket.socket) -> None:
        try:
            with contextlib.suppress(OSError):  # The peer may leave at any moment.
                connection.setblocking(True)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._serve(connection)
        finally:
            with self._lock:
                self._connections.discard(connection)
                connection.close()
