"""A local port that leads to a Pod's."""

import contextlib
import socket
import threading
from typing import Any, Self

from kubernetes.stream import ws_client

from kubeclient._cancel import Cancellation
from kubeclient._errors import Cancelled, KubeError, TransportError
from kubeclient._http.transport import Transport, target
from kubeclient._log import logger
from kubeclient._streams.websocket import websocket

_LOOPBACK = "127.0.0.1"
# Only on Linux does shutting a listener down end a wait in accept().
_POLL_SECONDS = 0.5


class _Local(socket.socket):
    """To the relay, a local program that hangs up rudely has simply left."""

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        try:
            return super().recv(size, flags)
        except ConnectionError:
            return b""

    def send(self, data: Any, flags: int = 0, /) -> int:
        try:
            return super().send(data, flags)
        except ConnectionError:
            return len(data)


class _Relay(ws_client.PortForward):  # type: ignore[misc]
    """The official relay, for a local connection and on the caller's thread."""

    def __init__(self, connection: Any, port: int, local: socket.socket) -> None:
        self.websocket = connection
        self.local_ports = {port: self._Port(0, port)}
        self.close()
        self.local_ports[port].python.close()
        self.local_ports[port].python = local

    def run(self) -> None:
        try:
            self._proxy()
        except (RuntimeError, ValueError) as error:  # A bad frame, or a limit of select().
            raise TransportError(f"the relay failed: {error}") from None


class PortForward:
    """Listens on 127.0.0.1 at `local_port`, until it, its cancellation or its client is closed.

    A connection that cannot be forwarded is closed, and the cause is logged and kept in `error`.
    """

    def __init__(
        self,
        transport: Transport,
        pod_path: str,
        port: int,
        local_port: int,
        cancel: Cancellation | None,
    ) -> None:
        self._transport = transport
        self._target = target(f"{pod_path}/portforward", {"ports": port})
        self._port = port
        self._closed = Cancellation()
        self._listener = socket.create_server((_LOOPBACK, local_port))
        self.local_port: int = self._listener.getsockname()[1]
        self.error: KubeError | None = None
        self._listener.settimeout(_POLL_SECONDS)
        self._closed.on_cancel(lambda: _shut_down(self._listener))
        for parent in filter(None, (transport.session.closed, cancel)):
            self._closed.on_cancel(parent.on_cancel(self._closed.cancel))
        self._thread = threading.Thread(target=self._accept, name="kubeclient-forward", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the open connections too."""
        self._closed.cancel()
        self._thread.join()

    def _accept(self) -> None:
        with self._listener:
            while not self._closed.cancelled:
                try:
                    local = _Local(fileno=self._listener.accept()[0].detach())
                except TimeoutError:
                    continue
                except OSError:  # Closed, or out of descriptors for now.
                    self._closed.wait(_POLL_SECONDS)
                    continue
                threading.Thread(
                    target=self._forward, args=[local], name="kubeclient-relay", daemon=True
                ).start()

    def _forward(self, local: socket.socket) -> None:
        protocols = [ws_client.V4_CHANNEL_PROTOCOL]
        withdraw = self._closed.on_cancel(lambda: _shut_down(local))
        try:
            with websocket(self._transport, self._target, protocols, self._closed) as connection:
                relay = _Relay(connection, self._port, local)
                relay.run()
            if problem := relay.error(self._port):
                raise TransportError(problem)
        except Cancelled:
            pass
        except KubeError as error:
            self.error = error
            logger().warning("could not forward a connection", port=self._port, error=str(error))
        finally:
            withdraw()
            local.close()


def _shut_down(sock: socket.socket) -> None:
    """Unlike closing, this wakes the thread that waits on it."""
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
