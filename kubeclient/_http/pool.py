"""The connection pool: keepalive, and connections that a `Call` can abort."""

import contextlib
import http.client
import io
import queue
import socket
import ssl
import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

from kubeclient._config.endpoint import Endpoint
from kubeclient._http.call import Background, Call

_IDLE_CONNECTIONS = 64
# The kernel gives up on a silent peer after 30 + 3 * 5 seconds.
_TCP_OPTIONS = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3, "TCP_NODELAY": 1}
_SOCKET_OPTIONS = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), value)
    for name, value in _TCP_OPTIONS.items()
    if hasattr(socket, name)
]
_CONNECT_SECONDS = 10.0


class _Current(threading.local):
    """urllib3 has no way to hand a request's context to its connection."""

    call: Call
    before_send: Callable[[], None]
    timeout: float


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
    """Connects on a thread of its own, since nothing can interrupt a name lookup or urllib3's dial.

    A call that gives up leaves those two to end by themselves, and nothing is sent on the socket
    that they may yet make. It ends the handshakes that follow, with a proxy and of TLS, at once.
    """

    response_class = _Response
    _handshake: Call
    #: The TLS handshake detaches the plain socket, so `_handshake` holds this duplicate of it.
    _twin: socket.socket | None

    def connect(self) -> None:
        self._handshake, self._twin = Call(), None
        try:
            connecting = Background("connect", self._connect)
        except RuntimeError:  # Python 3.12 starts no thread for an `atexit` handler.
            self._connect()
            return
        try:
            _current.call.wait_for(connecting, _current.timeout)
        except BaseException:
            self._handshake.abort()
            if self._twin is not None:
                connecting.join()
            raise

    def _connect(self) -> None:
        try:
            super().connect()
        finally:
            self._handshake.end()
            if self._twin is not None:
                self._twin.close()

    @property
    def sock(self) -> Any:
        return self._socket

    @sock.setter
    def sock(self, sock: Any) -> None:
        """The first socket of a `connect` is the plain one, before any handshake."""
        if sock is not None and self._twin is None:
            try:
                self._twin = sock.dup()
                self._handshake.hold(self._twin)
            except BaseException:
                sock.close()
                raise
        self._socket = sock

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
        self._manager = endpoint.pool_manager(
            maxsize=_IDLE_CONNECTIONS, socket_options=_SOCKET_OPTIONS
        )
        self._pool = self._manager.connection_from_url(endpoint.server)
        self._pool.ConnectionCls = _TlsConnection if self._pool.scheme == "https" else _Connection
        # Plain HTTP through a proxy has no tunnel: the request names the whole address.
        forwarded = endpoint.proxy and not endpoint.secure
        self._prefix = endpoint.server if forwarded else urlsplit(endpoint.server).path

    def send(
        self,
        call: Call,
        before_send: Callable[[], None],
        method: str,
        target: str,
        timeout: float,
        **options: Any,
    ) -> urllib3.BaseHTTPResponse:
        """The caller gives the connection back, after `call.let_go()`."""
        outer = dict(vars(_current))  # A write guard may make a request of its own.
        _current.call, _current.before_send, _current.timeout = call, before_send, timeout
        call.sent = False
        try:
            return self._pool.urlopen(
                method,
                self._prefix + target,
                timeout=urllib3.Timeout(connect=min(_CONNECT_SECONDS, timeout), read=timeout),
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
