"""A TCP proxy in front of the API server that fails on command."""

import contextlib
import socket
import threading
from typing import Self

from ._net import LOOPBACK, Listener, Port, hang_up
from ._sandbox import Sandbox


class FaultProxy:
    """Clients that use `kubeconfig` suffer its faults. TLS passes through, and still verifies."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._upstream = (LOOPBACK, sandbox._plane.port)
        self._port = Port()
        self.server = f"https://{LOOPBACK}:{self._port.number}"
        self.kubeconfig = sandbox.write_kubeconfig(server=self.server)
        self._commands = threading.RLock()
        self._listener: Listener | None = None
        self._passable = threading.Event()
        # Each blackhole begins an era. A connection carries bytes only in the era of its start.
        self._era = 0
        self.heal()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def drop(self) -> None:
        """Closes every open connection. New ones are not affected."""
        with self._commands:
            if self._listener is not None:
                self._listener.drop_connections()

    def blackhole(self) -> None:
        """Goes silent, as a load balancer that has forgotten its connections does.

        Open connections stay open and never carry another byte, even after `heal`; `drop` ends
        them. New ones get no answer until `heal`.
        """
        with self._commands:
            self._passable.clear()
            self._era += 1
            self._listen()

    def refuse(self) -> None:
        """Closes every connection and refuses new ones, as a host whose server is down does."""
        with self._commands:
            if self._listener is not None:
                self._listener.drop_connections()
                self._passable.set()  # Connections that wait for it then find that they are shut.
                self._listener.close()
                self._listener = None

    def heal(self) -> None:
        """Lets new connections through again."""
        with self._commands:
            self._passable.set()
            self._listen()

    def close(self) -> None:
        self.refuse()
        self._port.release()

    def _listen(self) -> None:
        if self._listener is None:
            self._listener = Listener("fault-proxy", self._serve, self._port.number)

    def _serve(self, client: socket.socket) -> None:
        self._passable.wait()
        era = self._era
        if not self._passable.is_set():  # A blackhole began between the two lines above.
            era = -1
        with socket.create_connection(self._upstream, timeout=30) as server:
            server.settimeout(None)
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(
                target=self._reply, args=[server, client, era], name="fault-proxy-pump", daemon=True
            )
            replies.start()
            self._pump(client, server, era)
            hang_up(server)
            hang_up(client)
            replies.join()

    def _reply(self, server: socket.socket, client: socket.socket, era: int) -> None:
        self._pump(server, client, era)
        if era == self._era:  # A silenced client must not even learn that the server has left.
            hang_up(client)

    def _pump(self, source: socket.socket, sink: socket.socket, era: int) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if era == self._era:
                    sink.sendall(data)
