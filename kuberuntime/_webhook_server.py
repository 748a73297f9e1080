"""The HTTPS server that the API server sends its AdmissionReviews to."""

import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from kubeclient import Cancellation
from kuberuntime._admission import Malformed, review
from kuberuntime._certificate import Certificate
from kuberuntime._metrics import WebhookMetrics
from kuberuntime._runtime import Runtime
from kuberuntime._server import TEXT, Handler, Server, parse_address
from kuberuntime._webhooks import Webhook, WebhookServer

_JSON = "application/json"
# Two objects of the 3 MiB that the API server accepts, and the rest. controller-runtime's limit.
_MAX_BODY_BYTES = 7 << 20
# Above the 90 s for which the API server keeps a connection, so that it is the one to hang up.
_IDLE_SECONDS = 120
_PATIENCE_SECONDS = 10
# Above the 200 writes that an API server has in flight by default.
_MAX_WAITING = 256


class AdmissionServer(Server):
    def __init__(
        self,
        config: WebhookServer,
        webhooks: Mapping[str, Webhook],
        runtime: Runtime,
        metrics: WebhookMetrics,
    ) -> None:
        self.webhooks = webhooks
        self.metrics = metrics
        self._runtime = runtime
        self._certificate = Certificate(Path(config.cert_dir), metrics)
        self._aborting = Cancellation()
        for path in webhooks:
            metrics.add(path)
        super().__init__("webhooks", parse_address(config.listen), _Handler, _MAX_WAITING)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """On the connection's own thread, so a handshake that stalls holds up no other."""
        self._runtime.enter()
        request.settimeout(_PATIENCE_SECONDS)
        # Wrapping takes a socket over, and the server needs its own to hang up with.
        with self._certificate.context().wrap_socket(request.dup(), server_side=True) as secured:
            super().finish_request(secured, client_address)

    def abort_answers(self) -> None:
        self._aborting.cancel()

    def review(self, webhook: Webhook, body: bytes) -> bytes:
        finish = partial(self._runtime.loop.finish, cancel=self._aborting, timeout=webhook.timeout)
        with self.metrics.in_flight.labels(webhook.path).track_inprogress():
            return review(webhook, body, finish, self.metrics.panics.labels(webhook.path).inc)


class _Handler(Handler):
    server: AdmissionServer
    protocol_version = "HTTP/1.1"
    timeout = _IDLE_SECONDS
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        webhook = self.server.webhooks.get(self.path.partition("?")[0])
        declared = self.headers.get("Content-Length", "")
        readable = declared.isascii() and declared.isdigit() and len(declared) < 20
        length = int(declared) if readable else 0
        if webhook is None:
            self._refuse(None, 404, f"not found; try {', '.join(self.server.webhooks)}")
        elif self.command != "POST":
            self._refuse(webhook, 405, "a review is sent with POST")
        elif not readable or "Transfer-Encoding" in self.headers:
            self._refuse(webhook, 411, "the request needs a Content-Length, and no chunks")
        elif length > _MAX_BODY_BYTES:
            self._refuse(webhook, 413, f"the body is over the limit of {_MAX_BODY_BYTES >> 20} MiB")
        elif self.headers.get_content_type() != _JSON:
            self._refuse(webhook, 415, "the Content-Type must be application/json")
        else:
            self._answer(webhook, self.rfile.read(length))

    do_GET = do_HEAD = do_POST

    def _answer(self, webhook: Webhook, body: bytes) -> None:
        metrics, started = self.server.metrics, time.monotonic()
        with self.server.answering():
            try:
                code, answer = 200, self.server.review(webhook, body)
            except Malformed as error:
                code, answer = 400, f"{error}\n".encode(errors="replace")
            metrics.requests.labels(webhook.path, code).inc()
            metrics.latency.labels(webhook.path).observe(time.monotonic() - started)
            self.reply(code, answer, _JSON if code == 200 else TEXT)

    def _refuse(self, webhook: Webhook | None, code: int, why: str) -> None:
        if webhook is not None:
            self.server.metrics.requests.labels(webhook.path, code).inc()
        self.close_connection = True
        self.reply(code, f"{why}\n".encode())
        # Closing with unread data resets the connection, and the client would lose the answer.
        self.connection.settimeout(_PATIENCE_SECONDS)
        while self.rfile.read1(1 << 16):
            pass
