"""Kubernetes' channel protocol: the first byte of each WebSocket message names its channel."""

import selectors
import socket
import ssl
from collections.abc import Iterator, Mapping
from time import monotonic

from wsproto.connection import CLIENT, Connection, ConnectionState
from wsproto.events import BytesMessage, CloseConnection, Event, Ping, Pong
from wsproto.frame_protocol import CloseReason

V4 = "v4.channel.k8s.io"
#: Adds a way to close one channel.
V5 = "v5.channel.k8s.io"
#: The most that is read or sent at once.
CHUNK_BYTES = 32 * 1024

_CLOSE_CHANNEL = 255
# client-go's period.
_PING_SECONDS = 5.0
_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Channels:
    """Both directions of an open WebSocket, for one thread. Only `wait` blocks.

    So a peer that takes no more until its own output is read cannot cause a deadlock. The owner
    calls `wait` and `receive` in turns, and sends only while it is `writable`.
    """

    def __init__(self, sock: socket.socket, timeout: float) -> None:
        sock.setblocking(False)
        self._socket = sock
        self._timeout = timeout
        self._protocol = Connection(CLIENT)
        self._unsent = bytearray()
        self._refused = False
        self._message = bytearray()
        self._ping_at = monotonic() + _PING_SECONDS
        self._pong_due: float | None = None
        # Each ping carries the number of messages sent before it, and its pong brings that back.
        self._messages_sent = 0
        self._messages_taken = 0
        #: Whether the server has closed the WebSocket.
        self.ended = False

    @property
    def writable(self) -> bool:
        """Whether it is time to send more."""
        return (
            not self._unsent and not self._refused and self._protocol.state is ConnectionState.OPEN
        )

    def send(self, channel: int, data: bytes) -> None:
        self._messages_sent += 1
        self._queue(BytesMessage(bytes([channel]) + data))

    def close_channel(self, channel: int) -> None:
        self.send(_CLOSE_CHANNEL, bytes([channel]))

    def close(self) -> None:
        """Asks the server to end, once it has taken all that was sent."""
        self._queue(CloseConnection(CloseReason.NORMAL_CLOSURE))

    def wait(self, others: Mapping[socket.socket, int], receiving: bool = True) -> None:
        """Blocks until there is something to do, here or for the selector events of `others`."""
        reading = selectors.EVENT_READ if receiving else 0
        writing = selectors.EVENT_WRITE if self._unsent else 0
        if not (receiving and isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()):
            with selectors.DefaultSelector() as selector:
                for sock, events in {self._socket: reading | writing, **others}.items():
                    if events:
                        selector.register(sock, events)
                selector.select(self._ping_at - monotonic() if receiving else None)
        self._flush()

    def receive(self) -> list[tuple[int, bytes]]:
        """The channel and data of each message that has arrived. Pings if all is quiet."""
        try:
            data = self._socket.recv(CHUNK_BYTES)
        except _NOT_READY:
            self._keep_alive()
            return []
        if not data:
            raise ConnectionError("it was closed in mid-stream")
        self._ping_at, self._pong_due = monotonic() + _PING_SECONDS, None
        self._protocol.receive_data(data)
        return list(self._messages())

    def _messages(self) -> Iterator[tuple[int, bytes]]:
        for event in self._protocol.events():
            match event:
                case BytesMessage():
                    self._message += event.data
                    if event.message_finished and self._message:
                        yield self._message[0], bytes(self._message[1:])
                        self._message.clear()
                case Ping():
                    self._queue(event.response())
                case Pong() if event.payload.isdigit():
                    self._messages_taken = int(event.payload)
                case CloseConnection() if self._protocol.state is ConnectionState.OPEN:
                    raise ConnectionError(f"it broke the WebSocket protocol: {event.reason}")
                case CloseConnection():
                    self.ended = True

    def _keep_alive(self) -> None:
        """Keeps a proxy from taking the connection for idle, and finds a peer that is gone.

        Only when nothing is left to read: a server that has closed its socket answers a ping with
        a reset, and drops the output that it has yet to send.
        """
        now = monotonic()
        if self._pong_due is not None and now >= self._pong_due:
            raise TimeoutError
        if now < self._ping_at:
            return
        self._ping_at = now + _PING_SECONDS
        if self.writable:
            self._queue(Ping(b"%d" % self._messages_sent))
            # A ping waits its turn behind input that the container has not read, however long.
            if self._pong_due is None and self._messages_taken == self._messages_sent:
                self._pong_due = now + self._timeout

    def _queue(self, event: Event) -> None:
        if self._protocol.state is ConnectionState.OPEN:
            self._unsent += self._protocol.send(event)

    def _flush(self) -> None:
        try:
            while self._unsent:
                del self._unsent[: self._socket.send(self._unsent)]
        except _NOT_READY:
            pass
        except (ConnectionError, ssl.SSLEOFError):
            # The server has left, and what is still to be read may say why.
            self._unsent.clear()
            self._refused = True
