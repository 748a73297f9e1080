"""The proxy as its users see it."""

import http.client
import re
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import Self

from .._net import LOOPBACK, Listener
from .._sandbox import Sandbox
from ._http import (
    LAST_CHUNK,
    Answer,
    Message,
    Upstream,
    chunk,
    json_object,
    prefer_json,
    read_message,
    refusal,
)
from ._requests import WRITE_VERBS, ProxiedRequest, classify, is_set
from ._stream import Stream

_NO_UPGRADE = "RequestProxy does not carry exec, attach, port-forward or any other Upgrade request"


class RequestProxy:
    """Records the requests of clients that use `kubeconfig`, and holds their watches on command.

    It passes each client's Authorization header on, and has no credentials of its own.

    It speaks HTTP/1.1, answers exec, attach and port forwarding with a 501, and does not record
    discovery. For another identity, call `sandbox.write_kubeconfig(server=proxy.server,
    token=...)`.
    """

    def __init__(self, sandbox: Sandbox) -> None:
        self._upstream_port = sandbox._plane.port
        self._client_tls = ssl.create_default_context(cafile=sandbox.ca_file)
        self._server_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._server_tls.load_cert_chain(sandbox.cert_dir / "tls.crt", sandbox.cert_dir / "tls.key")
        #: Each request for a resource, added before its client has the answer. It may be cleared.
        self.requests: list[ProxiedRequest] = []
        self._lock = threading.Lock()
        self._holds: list[tuple[str, ...]] = []
        self._streams: set[Stream] = set()
        self._upstreams: set[Upstream] = set()
        self._closed = False
        self._listener = Listener("request-proxy", self._serve)
        self.server = f"https://{LOOPBACK}:{self._listener.port}"
        self.kubeconfig = sandbox.write_kubeconfig(server=self.server)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends every connection and thread. Calling it again does nothing."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
            for upstream in self._upstreams:
                upstream.interrupt()
        self._listener.close()

    @contextmanager
    def watches_held(self, *resources: str) -> Iterator[None]:
        """Buffers the events of open and new watches, and delivers them in order afterwards.

        `resources` are plurals, such as "configmaps". With none, every watch is held.
        """
        for resource in resources:
            if not re.fullmatch(r"[a-z0-9-]+", resource):
                raise ValueError(f'name a resource by its plural, such as "pods", not {resource!r}')
        with self._lock:
            self._holds.append(resources)
        try:
            yield
        finally:
            with self._lock:
                self._holds.remove(resources)
                for stream in self._streams:
                    stream.wake()

    def _is_held(self, request: ProxiedRequest) -> bool:
        with self._lock:
            held = any(not plurals or request.plural in plurals for plurals in self._holds)
        return held and request.verb == "watch"

    def _serve(self, connection: socket.socket) -> None:
        upstream = Upstream(self._upstream_port, self._client_tls)
        with self._lock:
            if self._closed:
                return
            self._upstreams.add(upstream)
        try:
            # Wrapping takes a socket over, and the listener needs its own to hang up on.
            with (
                self._server_tls.wrap_socket(connection.dup(), server_side=True) as client,
                client.makefile("rb") as reader,
                suppress(http.client.HTTPException),
            ):
                while True:
                    try:
                        message = read_message(reader, client)
                    except ValueError:
                        client.sendall(refusal(HTTPStatus.BAD_REQUEST, "malformed HTTP").whole())
                        return
                    if message is None or not self._answer(message, upstream, client):
                        return
        finally:
            with self._lock:
                self._upstreams.remove(upstream)
            upstream.close()

    def _answer(self, message: Message, upstream: Upstream, client: socket.socket) -> bool:
        """Returns whether the connection can carry another request."""
        request = classify(message)
        answer: Answer | None
        if "Upgrade" in message.headers:
            answer = refusal(HTTPStatus.NOT_IMPLEMENTED, _NO_UPGRADE)
            if request is not None:
                self._record(request._replace(code=answer.code))
        elif request is None:
            answer = _read_all(upstream.send(message))
        elif request.verb == "watch" or is_set(message, "follow"):
            self._relay(request, message, upstream, client)
            return False
        else:
            answer = self._intercept(request, partial(self._forward, request, message, upstream))
        if answer is None:
            return False
        client.sendall(answer.whole())
        return message.headers.get("Connection", "").lower() != "close"

    def _forward(
        self, request: ProxiedRequest, message: Message, upstream: Upstream
    ) -> tuple[ProxiedRequest, Answer]:
        if request.verb in WRITE_VERBS:
            prefer_json(message)  # A generated name is only in the answer.
        try:
            answer = _read_all(upstream.send(message))
            request = request._replace(code=answer.code)
            if request.verb == "create" and not request.name:
                name = _name_in(answer.object()) or _name_in(json_object(message.body))
                request = request._replace(name=name)
        finally:
            self._record(request)
        return request, answer

    def _relay(
        self, request: ProxiedRequest, message: Message, upstream: Upstream, client: socket.socket
    ) -> None:
        del message.headers["Accept-Encoding"]  # Events are to be readable on their way.
        with closing(self._new_stream(request, message)) as stream:
            try:
                response = upstream.send(message)
                request = request._replace(code=response.status)
            finally:
                self._record(request)
            with response:
                start = Answer(response.status, response.getheaders()).start_of_stream()
                if response.status != HTTPStatus.OK:  # A refusal is no event, and is never held.
                    client.sendall(start + chunk(response.read()) + LAST_CHUNK)
                    return
                with self._lock:
                    self._streams.add(stream)
                try:
                    client.sendall(start)
                    stream.relay(upstream, response, client)
                finally:
                    with self._lock:
                        self._streams.remove(stream)

    # Crash tests override the three methods below.

    def _record(self, request: ProxiedRequest) -> None:
        self.requests.append(request)

    def _intercept(
        self, request: ProxiedRequest, forward: Callable[[], tuple[ProxiedRequest, Answer]]
    ) -> Answer | None:
        """Returns the client's answer, or None to close its connection without one."""
        return forward()[1]

    def _new_stream(self, request: ProxiedRequest, message: Message) -> Stream:
        """Runs before the message is sent on."""
        return Stream(partial(self._is_held, request))


def _read_all(response: http.client.HTTPResponse) -> Answer:
    with response:
        return Answer(response.status, response.getheaders(), response.read())


def _name_in(body: dict[str, object]) -> str:
    match body:
        case {"metadata": {"name": str(name)}} | {"details": {"name": str(name)}}:
            return name
    return ""
