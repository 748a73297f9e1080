"""The one route of a kubelet that the API server calls for `kubectl logs`."""

import socket
import ssl
from collections.abc import Callable, Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from ._net import Listener

LogReader = Callable[[str, bool], Iterator[str]]


def serve_logs(certificate: Path, key: Path, read: LogReader) -> Listener:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    def serve(connection: socket.socket) -> None:
        # Wrapping takes a socket over, and the listener needs its own to hang up with.
        with tls.wrap_socket(connection.dup(), server_side=True) as secured:
            _Handler(secured, read)

    return Listener("kubelet-logs", serve)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, connection: socket.socket, read: LogReader) -> None:
        self._read = read
        super().__init__(connection, connection.getpeername(), None)  # type: ignore[arg-type]

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        match address.path.split("/"):
            case ["", "containerLogs", namespace, pod, container]:
                self._send_log(namespace, pod, container, dict(parse_qsl(address.query)))
            case _:
                self._refuse(HTTPStatus.NOT_FOUND, "a simulated node serves only logs")

    def _send_log(self, namespace: str, pod: str, container: str, query: dict[str, str]) -> None:
        pieces = self._read(f"{namespace}/{pod}", query.get("follow") == "true")
        try:
            text = next(pieces)
        except LookupError as reason:
            message = f'container "{container}" in pod "{pod}" is waiting to start: {reason}'
            return self._refuse(HTTPStatus.BAD_REQUEST, message)
        except ConnectionError as error:
            return self._refuse(HTTPStatus.SERVICE_UNAVAILABLE, str(error))

        if "tailLines" in query:
            text = tail(text, int(query["tailLines"]))
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        room = int(query["limitBytes"]) if "limitBytes" in query else None
        for piece in chain([text], pieces):
            if data := piece.encode(errors="replace")[:room]:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
            if room is not None and (room := room - len(data)) == 0:
                break
        self.wfile.write(b"0\r\n\r\n")
        return None

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        body = message.encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The base class would print a line for each request."""


def tail(text: str, count: int) -> str:
    # Not `splitlines`: to a kubelet, only a line feed ends a line.
    kept = count + text.endswith("\n")
    return "\n".join(text.split("\n")[-kept:]) if count else ""
