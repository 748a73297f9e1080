"""The body of a long response, read in as few system calls and Python steps as possible."""

import io
import ssl
import threading
from collections.abc import Callable, Iterator
from time import monotonic

import urllib3

from kubeclient._errors import KubeError
from kubeclient._http.call import Call

# A TLS record, which is the most that a read gives: asking for more only fragments the heap. And at
# least the size of the buffer that the headers are read with, so that one read empties it.
_READ_BYTES = max(16 * 1024, io.DEFAULT_BUFFER_SIZE)
_BATCH_BYTES = 1024 * 1024
# A stream is busy once this many reads in a row each held data that came without a pause.
_BUSY_AFTER = 3


class Dechunker:
    """Undoes HTTP's chunked encoding over reads that end anywhere.

    http.client spends several Python calls on each chunk, and the server sends one an event.
    """

    def __init__(self) -> None:
        self._header = b""  # The unfinished line before a chunk.
        self._remaining = 0
        self.finished = False

    def feed(self, data: bytes) -> bytes:
        data, self._header = self._header + data, b""
        parts = []
        position = 0
        while position < len(data) and not self.finished:
            if self._remaining:
                part = data[position : position + self._remaining]
                parts.append(part)
                position += len(part)
                self._remaining -= len(part)
                continue
            # Skipping two bytes passes the line break that closes the previous chunk.
            end = data.find(b"\n", position + 2)
            if end < 0:
                self._header = data[position:]
                break
            self._remaining = int(data[position:end].partition(b";")[0], 16)
            if self._remaining < 0:
                raise ValueError("a chunk has a negative size")
            self.finished = not self._remaining
            position = end + 1
        return b"".join(parts)


class Stream:
    """Has one reader. Any thread may close it."""

    def __init__(
        self,
        call: Call,
        response: urllib3.BaseHTTPResponse,
        idle_timeout: float,
        explain: Callable[[BaseException], KubeError],
    ) -> None:
        assert call.response is not None
        self._call = call
        self._response = response
        self._explain = explain
        self._head = call.response
        self._socket = call.socket
        self._timeout = idle_timeout
        self._socket.settimeout(idle_timeout)
        # Held while the socket is in use, so that its descriptor is never closed under a read.
        self._reading = threading.Lock()
        self._closed = False

    def close(self) -> None:
        self._closed = True
        self._call.abort()
        with self._reading:
            self._call.end()
            self._response.close()

    def blocks(self, gather: float = 0.0) -> Iterator[bytes]:
        """Yields the body as it comes, and ends without an error if the stream is closed.

        Waking up costs more than decoding an event, so a busy stream rests for `gather` seconds
        after each read that emptied it. Isolated events are never held back.
        """
        try:
            yield from self._chunked(gather) if self._head.chunked else self._plain()
        except (OSError, ValueError, KubeError) as error:
            if not self._closed:
                self._call.check()
                raise self._explain(error) from None
        finally:
            self.close()

    def _plain(self) -> Iterator[bytes]:
        while True:
            with self._reading:
                data = self._head.read1(_READ_BYTES)
            self._call.check()
            if not data:
                return
            yield data

    def _chunked(self, gather: float) -> Iterator[bytes]:
        dechunker = Dechunker()
        streak = 0
        while not dechunker.finished:
            began = monotonic()
            with self._reading:
                self._call.check()
                data = self._receive()
            streak = streak + 1 if monotonic() - began < gather else 0
            if body := dechunker.feed(data):
                yield body
            if streak >= _BUSY_AFTER and len(data) < _BATCH_BYTES and not dechunker.finished:
                self._call.sleep(gather)

    def _receive(self) -> bytes:
        """Waits for some bytes, then takes all that have arrived."""
        # The first read goes through the buffer that the headers were read with, and empties it.
        parts = [self._head.fp.read1(_READ_BYTES)]
        if not parts[0]:
            raise ConnectionError("it was closed in mid-stream")
        size = len(parts[0])
        self._socket.settimeout(0)
        try:
            while size < _BATCH_BYTES and (part := self._socket.recv(_READ_BYTES)):
                parts.append(part)
                size += len(part)
        except (BlockingIOError, ssl.SSLError, ConnectionError):
            pass  # Empty for now. If it is broken, the next read says so.
        finally:
            self._socket.settimeout(self._timeout)
        return b"".join(parts)
