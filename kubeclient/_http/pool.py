"""The connection pool: keepalive, and connections that a `Call` can abort."""

import contextlib
import http.client
import io
import math
import queue
import socket
import ssl
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

from kubeclient._config.endpoint import Endpoint
from kubeclient._http.call import Background, Call

_IDLE_CONNECTIONS = 64
# The kernel gives up on a silent peer after 30 + 3 * 5 seconds.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3, "TCP_NODELAY": 1}


class _Current(threading.local):
    """urllib3 has no way to hand a request's context to its connection."""

    call: Call
    before_send: Callable[[], None]


_current = _Current()


class Vetoed(Exception):
    """Carries a write guard's error past the handlers that would take an OSError for their own."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class _Response(http.client.HTTPResponse):
    def begin(self) -> None:
        _current.call.response = self
        if not _current.call.upgrading:
            return super().begin()
        # What follows the headers belongs to the next protocol, so none of it may be buffered.
        unbuffered: Any = self.fp.detach()
        self.fp = unbuffered
        super().begin()
        self.fp = io.BufferedReader(unbuffered)
        return None


class _Connection(HTTPConnection):
    response_class = _Response
    _twin: socket.socket | None = None

    def connect(self) -> None:
        try:
            super().connect()
        finally:
            self._drop_twin()

    def _new_conn(self) -> socket.socket:
        """Connects like urllib3, but lets the call hold the socket before it blocks."""
        failure = OSError(f"{self.host} has no address")
        for family, kind, protocol, _, address in self._addresses():
            try:
                return self._connect_to(socket.socket(family, kind, protocol), address)
            except OSError as error:
                failure = error
        raise failure

    def _addresses(self) -> Sequence[tuple[Any, ...]]:
        look_up = partial(
            socket.getaddrinfo, self.host.strip("[]"), self.port, type=socket.SOCK_STREAM
        )
        try:
            return look_up(flags=socket.AI_NUMERICHOST)
        except socket.gaierror:
            return _current.call.wait_for(Background("lookup", look_up), self.timeout or math.inf)

    def _connect_to(self, sock: socket.socket, address: Any) -> socket.socket:
        try:
            self._drop_twin()
            # The TLS handshake detaches `sock`, so the call holds a duplicate until it is over.
            self._twin = sock.dup()
            _current.call.hold(self._twin)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _KEEPALIVE.items():
                if hasattr(socket, name):
                    sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
            sock.settimeout(self.timeout)
            sock.connect(address)
            _current.call.check()  # A shutdown before the connect began had no effect.
        except BaseException:
            sock.close()
            raise
        return sock

    def _drop_twin(self) -> None:
        if self._twin is not None:
            _current.call.let_go()
            self._twin.close()
            self._twin = None

    def request(self, *args: Any, **kwargs: Any) -> None:
        if self.sock is None:
            self.connect()
        _current.call.hold(self.sock)
        try:
            _current.before_send()
        except Exception as error:
            raise Vetoed(error) from None
        _current.call.sent = True
        # The server refuses a large body by answering and hanging up. Its answer says why.
        with contextlib.suppress(ssl.SSLEOFError):
            super().request(*args, **kwargs)


class _TlsConnection(_Connection, HTTPSConnection):
    pass


class Pool:
    """The connections to one endpoint."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._manager = endpoint.pool_manager(maxsize=_IDLE_CONNECTIONS)
        self._pool = self._manager.connection_from_url(endpoint.server)
        self._pool.ConnectionCls = _TlsConnection if self._pool.scheme == "https" else _Connection
        # Plain HTTP through a proxy has no tunnel: the request names the whole address.
        forwarded = endpoint.proxy and not endpoint.secure
        self._prefix = endpoint.server if forwarded else urlsplit(endpoint.server).path

    def send(
        self, call: Call, before_send: Callable[[], None], method: str, target: str, **options: Any
    ) -> urllib3.BaseHTTPResponse:
        """The caller gives the connection back, after `call.let_go()`."""
        outer = dict(vars(_current))  # A write guard may make a request of its own.
        _current.call, _current.before_send = call, before_send
        call.sent = False
        try:
            return self._pool.urlopen(
                method,
                self._prefix + target,
                retries=False,
                redirect=False,
                assert_same_host=False,
                release_conn=False,
                **options,
            )
        finally:
            vars(_current).clear()
            vars(_current).update(outer)

    def close_idle(self) -> None:
        """The pool makes a new connection whenever it finds itself empty."""
        idle = self._pool.pool
        with contextlib.suppress(queue.Empty):
            while idle is not None:
                if connection := idle.get_nowait():
                    connection.close()

    def close(self) -> None:
        self._pool.close()
