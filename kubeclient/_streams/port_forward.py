"""A local port that leads to a Pod's."""

import contextlib
import socket
import threading
from selectors import EVENT_READ, EVENT_WRITE
from typing import Self

from kubeclient._cancel import Cancellation
from kubeclient._errors import Cancelled, KubeError, TransportError
from kubeclient._http.transport import Transport, target
from kubeclient._log import logger
from kubeclient._streams.channels import CHUNK_BYTES, V4, Channels
from kubeclient._streams.websocket import websocket

_LOOPBACK = "127.0.0.1"
# Only on Linux does shutting a listener down end a wait in accept().
_POLL_SECONDS = 0.5
_DATA, _ERROR = range(2)
# The server begins each channel with the number of its port.
_PORT_BYTES = 2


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
                    local = self._listener.accept()[0]
                except TimeoutError:
                    continue
                except OSError:  # Closed, or out of descriptors for now.
                    self._closed.wait(_POLL_SECONDS)
                    continue
                threading.Thread(
                    target=self._forward, args=[local], name="kubeclient-relay", daemon=True
                ).start()

    def _forward(self, local: socket.socket) -> None:
        withdraw = self._closed.on_cancel(lambda: _shut_down(local))
        try:
            with websocket(self._transport, self._target, V4, self._closed) as channels:
                _relay(channels, local)
        except Cancelled:
            pass
        except KubeError as error:
            self.error = error
            logger().warning("could not forward a connection", port=self._port, error=str(error))
        finally:
            withdraw()
            local.close()


def _relay(channels: Channels, local: socket.socket) -> None:
    """Takes from each side only once the other has taken what came before, so nothing piles up."""
    local.setblocking(False)
    received = {_DATA: bytearray(), _ERROR: bytearray()}
    to_skip = dict.fromkeys(received, _PORT_BYTES)
    undelivered = received[_DATA]
    while undelivered or not channels.ended:
        events = (EVENT_WRITE if undelivered else 0) | (EVENT_READ if channels.writable else 0)
        channels.wait({local: events}, receiving=not undelivered)
        if not undelivered:
            for channel, data in channels.receive():
                if channel in received:
                    received[channel] += data[to_skip[channel] :]
                    to_skip[channel] = max(to_skip[channel] - len(data), 0)
        if undelivered:
            del undelivered[: _deliver(local, undelivered)]
        if channels.writable:
            _collect(local, channels)
    if problem := received[_ERROR]:
        raise TransportError(problem.decode(errors="replace"))


def _deliver(local: socket.socket, data: bytearray) -> int:
    """Returns how many bytes are done with. What is for a program that has left is dropped."""
    try:
        return local.send(data)
    except BlockingIOError:
        return 0
    except ConnectionError:
        return len(data)


def _collect(local: socket.socket, channels: Channels) -> None:
    """Passes on what the local program has sent, or that it has left."""
    try:
        data = local.recv(CHUNK_BYTES)
    except BlockingIOError:
        return
    except ConnectionError:
        data = b""
    if data:
        channels.send(_DATA, data)
    else:
        channels.close()


def _shut_down(sock: socket.socket) -> None:
    """Unlike closing, this wakes the thread that waits on it."""
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
