"""The HTTP server for /healthz, /readyz, /livez and /metrics."""

import contextlib
import socket
import socketserver
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from informers import Informer
from kuberuntime._errors import ManagerError
from kuberuntime._log import log
from kuberuntime._threads import join_all, spawn

# Each check's name, with what is wrong, or None.
Checks = Mapping[str, str | None]

# Long enough to sit out an API server restart and the reconnect backoff that follows it.
_STALE_SECONDS = 120.0
_MAX_CONNECTIONS = 64
_TEXT = "text/plain; charset=utf-8"


def cache_checks(informers: Iterable[Informer[Any]]) -> Checks:
    """Readiness: every cache has synced, and is still being kept current."""
    checks: dict[str, str | None] = {}
    for informer in informers:
        health = informer.health()
        cause = f": {health.last_error}" if health.last_error else ""
        problem = None
        if not health.synced:
            problem = f"not synced{cause}"
        elif not health.alive:
            problem = f"a thread died{cause}"
        elif health.failing_for > _STALE_SECONDS:
            problem = f"failing for {health.failing_for:.0f} s{cause}"
        name = f"{informer.name}_cache_sync"
        checks[name] = checks.get(name) or problem
    return checks


def parse_address(listen: str) -> tuple[str, int]:
    """Reads HOST:PORT, [IPV6]:PORT, or :PORT for every interface."""
    host, colon, port = listen.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and int(port) <= 65535):
        raise ManagerError(f"cannot listen on {listen!r}: expected HOST:PORT, such as :8080")
    return host.removeprefix("[").removesuffix("]"), int(port)


class ProbeServer(socketserver.TCPServer):
    """Serves from construction until `stop`, each connection on a thread that `stop` ends."""

    allow_reuse_address = True
    request_queue_size = _MAX_CONNECTIONS

    def __init__(
        self,
        address: tuple[str, int],
        *,
        ready: Callable[[], Checks],
        live: Callable[[], Checks],
        registry: CollectorRegistry,
    ) -> None:
        self.probes = {"/healthz": ready, "/readyz": ready, "/livez": live}
        self.registry = registry
        self._connections: dict[threading.Thread, socket.socket] = {}
        host, port = address
        self._dual_stack = not host and socket.has_dualstack_ipv6()
        if self._dual_stack or ":" in host:
            self.address_family = socket.AF_INET6
        try:
            super().__init__(address, _Handler)
        except OSError as error:
            raise ManagerError(
                f"cannot listen on {host}:{port}: {error.strerror or error}"
            ) from None
        self.port: int = self.server_address[1]
        self._thread = spawn("probes", lambda: self.serve_forever(poll_interval=0.1))

    def stop(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in self._connections.values():
            _hang_up(connection)
        join_all([self._thread, *self._connections])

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

        self._connections = {t: c for t, c in self._connections.items() if t.is_alive()}
        # The oldest go, not the newest: idle connections must not lock the kubelet out.
        for connection in list(self._connections.values())[: 1 - _MAX_CONNECTIONS]:
            _hang_up(connection)
        self._connections[spawn("probes-request", serve)] = request


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    server: ProbeServer
    timeout = 10

    def do_GET(self) -> None:
        try:
            code, content_type, body = self._answer(self.path.partition("?")[0])
        except Exception:
            log.error("cannot answer a probe or a scrape", exception=traceback.format_exc())
            code, content_type, body = 500, _TEXT, b"internal error; see the log\n"
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def _answer(self, path: str) -> tuple[int, str, bytes]:
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            return 200, content_type, encode(self.server.registry)
        if (probe := self.server.probes.get(path)) is None:
            return 404, _TEXT, b"not found; try /healthz, /readyz, /livez or /metrics\n"
        checks = probe()
        failed = any(checks.values())
        lines = [
            f"[-]{name} failed: {problem}" if problem else f"[+]{name} ok"
            for name, problem in checks.items()
        ]
        lines.append(f"{path[1:]} check {'failed' if failed else 'passed'}\n")
        return 503 if failed else 200, _TEXT, "\n".join(lines).encode()

    def log_message(self, format: str, *args: Any) -> None:
        """Probes arrive every few seconds, and are not worth a line each."""
