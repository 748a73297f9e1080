"""HTTP/1.1 on the two sides of the proxy."""

import gzip
import http.client
import io
import json
import selectors
import socket
import ssl
from dataclasses import dataclass, field
from typing import Any

from .._net import LOOPBACK, hang_up

LAST_CHUNK = b"0\r\n\r\n"

_LONGEST_LINE = 1 << 20
_CONNECT_TIMEOUT = 30.0
# These describe one connection or its framing, so each side gets its own.
_NOT_PASSED_ON = {"connection", "content-length", "expect", "keep-alive", "transfer-encoding"}


@dataclass(frozen=True)
class Message:
    """A client's request."""

    method: str
    target: str
    headers: http.client.HTTPMessage = field(repr=False)
    body: bytes = field(default=b"", repr=False)


@dataclass(frozen=True)
class Answer:
    code: int
    headers: list[tuple[str, str]]
    body: bytes = field(default=b"", repr=False)

    def object(self) -> dict[str, Any]:
        """The body, or nothing if that is not a JSON object."""
        zipped = any((k.lower(), v) == ("content-encoding", "gzip") for k, v in self.headers)
        return json_object(gzip.decompress(self.body) if zipped and self.body else self.body)

    def whole(self) -> bytes:
        return self._head(f"Content-Length: {len(self.body)}") + self.body

    def start_of_stream(self) -> bytes:
        return self._head("Transfer-Encoding: chunked", "Connection: close")

    def _head(self, *framing: str) -> bytes:
        status = f"HTTP/1.1 {self.code} {http.client.responses.get(self.code, '')}"
        kept = [f"{k}: {v}" for k, v in self.headers if k.lower() not in _NOT_PASSED_ON]
        return "\r\n".join([status, *kept, *framing, "", ""]).encode("latin-1")


def refusal(code: int, text: str) -> Answer:
    """A Status, which every Kubernetes client knows how to show."""
    status = {"apiVersion": "v1", "kind": "Status", "status": "Failure"}
    body = json.dumps(status | {"code": code, "message": text}).encode()
    return Answer(code, [("Content-Type", "application/json")], body)


def json_object(text: bytes) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def prefer_json(message: Message) -> bool:
    """Stops asking for a binary encoding, and returns False if the client accepts no other."""
    accepted = message.headers.get("Accept", "").split(",")
    readable = [each.strip() for each in accepted if "protobuf" not in each and "cbor" not in each]
    if 0 < len(readable) < len(accepted):
        message.headers.replace_header("Accept", ",".join(readable))
    return bool(readable)


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


def read_message(reader: io.BufferedReader, client: socket.socket) -> Message | None:
    """Returns None once the client has left. Raises ValueError for what is not HTTP."""
    if not (line := reader.readline(_LONGEST_LINE)):
        return None
    method, target, _ = line.decode("ascii").split()
    headers = http.client.parse_headers(reader)
    if headers.get("Expect", "").lower() == "100-continue":
        client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
    if headers.get("Transfer-Encoding", "").lower() != "chunked":
        body = _read_exactly(reader, int(headers.get("Content-Length", 0)))
        return Message(method, target, headers, body)
    parts = []
    while size := int(reader.readline(_LONGEST_LINE).partition(b";")[0], 16):
        parts.append(_read_exactly(reader, size + 2)[:-2])
    http.client.parse_headers(reader)  # The trailer.
    return Message(method, target, headers, b"".join(parts))


def _read_exactly(reader: io.BufferedReader, size: int) -> bytes:
    if size < 0 or len(data := reader.read(size)) < size:
        raise ValueError("the body is not as long as was announced")
    return data


class Upstream:
    """One client connection's own connection to the API server."""

    def __init__(self, port: int, tls: ssl.SSLContext) -> None:
        self._connection = http.client.HTTPSConnection(
            LOOPBACK, port, timeout=_CONNECT_TIMEOUT, context=tls
        )
        # Shutting a TLS socket down from another thread is not safe. Doing so to a copy is.
        self._copy: socket.socket | None = None
        self._interrupted = False

    def send(self, message: Message) -> http.client.HTTPResponse:
        connection = self._connection
        if connection.sock is None or _is_readable(connection.sock):  # The server has left.
            self.close()
            connection.connect()
            connection.sock.settimeout(None)
            self._copy = socket.fromfd(connection.sock.fileno(), socket.AF_INET, socket.SOCK_STREAM)
        if self._interrupted:
            raise ConnectionAbortedError
        connection.putrequest(message.method, message.target, skip_accept_encoding=True)
        for name, value in message.headers.items():
            if name.lower() not in {*_NOT_PASSED_ON, "host"}:
                connection.putheader(name, value)
        if message.body or message.method in ("POST", "PUT", "PATCH"):
            connection.putheader("Content-Length", str(len(message.body)))
        connection.endheaders(message.body)
        return connection.getresponse()

    def interrupt(self) -> None:
        """Wakes the thread that waits for the server, and lets no further request out."""
        self._interrupted = True
        if (copy := self._copy) is not None:
            hang_up(copy)

    def close(self) -> None:
        self._connection.close()
        if self._copy is not None:
            self._copy.close()


def _is_readable(connection: socket.socket) -> bool:
    with selectors.DefaultSelector() as selector:
        selector.register(connection, selectors.EVENT_READ)
        return bool(selector.select(0))
