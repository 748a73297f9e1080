"""The HTTPS server that the API server sends its admission and conversion reviews to."""

import ssl
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from kubeclient import Cancellation
from kuberuntime._admission import Malformed, review
from kuberuntime._conversion import PATH, Conversions
from kuberuntime._metrics import WebhookMetrics
from kuberuntime._runtime import Runtime
from kuberuntime._server import TEXT, Handler, Server, parse_address
from kuberuntime._webhooks import Webhook

_JSON = "application/json"
# Two objects of the 3 MiB that the API server accepts, and the rest. controller-runtime's limit.
_MAX_BODY_BYTES = 7 << 20
# A list is converted in one request.
_MAX_CONVERSION_BYTES = 256 << 20
_CONVERSION_SECONDS = 30
# Above the 90 s for which the API server keeps a connection, so that it is the one to hang up.
_IDLE_SECONDS = 120
_PATIENCE_SECONDS = 10
# Above the 200 writes that an API server has in flight by default.
_MAX_WAITING = 256


class Route(NamedTuple):
    #: Takes the body, a way to await what a handler returns, and whom to tell of a failure.
    review: Callable[[bytes, Callable[[object], Any], Callable[[], None]], bytes]
    timeout: float
    max_bytes: int


def routes_for(webhooks: Mapping[str, Webhook], conversions: Conversions) -> dict[str, Route]:
    routes = {
        path: Route(partial(review, webhook), webhook.timeout, _MAX_BODY_BYTES)
        for path, webhook in webhooks.items()
    }
    if conversions:
        routes[PATH] = Route(conversions.review, _CONVERSION_SECONDS, _MAX_CONVERSION_BYTES)
    return routes


class ReviewServer(Server):
    def __init__(
        self,
        listen: str,
        routes: Mapping[str, Route],
        tls: Callable[[], ssl.SSLContext],
        runtime: Runtime,
        metrics: WebhookMetrics,
    ) -> None:
        self.routes = routes
        self.metrics = metrics
        self._runtime = runtime
        self._tls = tls
        self._aborting = Cancellation()
        for path in routes:
            metrics.add(path)
        super().__init__("webhooks", parse_address(listen), _Handler, _MAX_WAITING)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """On the connection's own thread, so a handshake that stalls holds up no other."""
        self._runtime.enter()
        request.settimeout(_PATIENCE_SECONDS)
        # Wrapping takes a socket over, and the server needs its own to hang up with.
        with self._tls().wrap_socket(request.dup(), server_side=True) as secured:
            super().finish_request(secured, client_address)

    def abort_answers(self) -> None:
        self._aborting.cancel()

    def review(self, path: str, body: bytes) -> bytes:
        route = self.routes[path]
        finish = partial(self._runtime.loop.finish, cancel=self._aborting, timeout=route.timeout)
        with self.metrics.in_flight.labels(path).track_inprogress():
            return route.review(body, finish, self.metrics.panics.labels(path).inc)


class _Handler(Handler):
    server: ReviewServer
    protocol_version = "HTTP/1.1"
    timeout = _IDLE_SECONDS
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        path = self.path.partition("?")[0]
        declared = self.headers.get("Content-Length", "")
        readable = declared.isascii() and declared.isdigit() and len(declared) < 20
        length = int(declared) if readable else 0
        if (route := self.server.routes.get(path)) is None:
            self._refuse(None, 404, f"not found; try {', '.join(self.server.routes)}")
        elif self.command != "POST":
            self._refuse(path, 405, "a review is sent with POST")
        elif not readable or "Transfer-Encoding" in self.headers:
            self._refuse(path, 411, "the request needs a Content-Length, and no chunks")
        elif length > route.max_bytes:
            self._refuse(path, 413, f"the body is over the limit of {route.max_bytes >> 20} MiB")
        elif self.headers.get_content_type() != _JSON:
            self._refuse(path, 415, "the Content-Type must be application/json")
        else:
            self._answer(path, self.rfile.read(length))

    do_GET = do_HEAD = do_POST

    def _answer(self, path: str, body: bytes) -> None:
        metrics, started = self.server.metrics, time.monotonic()
        with self.server.answering():
            try:
                code, answer = 200, self.server.review(path, body)
            except Malformed as error:
                code, answer = 400, f"{error}\n".encode(errors="replace")
            metrics.requests.labels(path, code).inc()
            metrics.latency.labels(path).observe(time.monotonic() - started)
            self.reply(code, answer, _JSON if code == 200 else TEXT)

    def _refuse(self, path: str | None, code: int, why: str) -> None:
        if path is not None:
            self.server.metrics.requests.labels(path, code).inc()
        self.close_connection = True
        self.reply(code, f"{why}\n".encode())
        # Closing with unread data resets the connection, and the client would lose the answer.
        self.connection.settimeout(_PATIENCE_SECONDS)
        while self.rfile.read1(1 << 16):
            pass
