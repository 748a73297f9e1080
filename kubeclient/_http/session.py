"""What a client and its forks share: credentials, the pool, and single attempts over it."""

import contextlib
import ssl
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from http.client import HTTPException
from typing import Any, Generic, Protocol, TypeVar

import msgspec
import urllib3

from kubeclient._cancel import Cancellation
from kubeclient._config.endpoint import root_cause
from kubeclient._config.source import Headers, Settings
from kubeclient._errors import (
    ApiError,
    Cancelled,
    ConfigError,
    KubeError,
    TransportError,
    error_from,
)
from kubeclient._http.call import Background, Call
from kubeclient._http.gzip import body_of
from kubeclient._http.pool import Pool, Vetoed
from kubeclient._http.warnings import WarningLog, warnings_in
from kubeclient._log import logger

T = TypeVar("T")

_RELOAD_RETRY_SECONDS = 10.0
_AWAITED_AT_ONCE = 64
# OpenSSL's codes for the checks that only X509_V_FLAG_X509_STRICT makes.
_STRICT_X509_CODES = range(78, 95)
NETWORK_ERRORS = (urllib3.exceptions.HTTPError, HTTPException, OSError)


class Request(msgspec.Struct, frozen=True):
    method: str
    target: str
    verb: str
    timeout: float
    body: bytes | None = None
    content_type: str = "application/json"
    accept: str = "application/json"
    streamed: bool = False
    #: The headers that ask for another protocol.
    upgrade: Headers = ()

    @property
    def is_write(self) -> bool:
        return self.method not in ("GET", "HEAD")


class Source(Protocol):
    """Where the server and the credentials come from. `str()` names it in messages."""

    def load(self) -> Settings: ...


class Hooks(Generic[T]):
    """Callbacks that any thread may add, remove or run."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.all: tuple[T, ...] = ()

    def add(self, hook: T) -> Callable[[], None]:
        def remove() -> None:
            with self._lock:
                self.all = tuple(each for each in self.all if each is not hook)

        with self._lock:
            self.all += (hook,)
        return remove


class Session:
    def __init__(self, source: Source, user_agent: str) -> None:
        self._source = source
        self._user_agent = user_agent
        self._lock = threading.Lock()
        self._loading: Background[None] | None = None
        self.settings = source.load()
        # Fixed here: a later `kubectl config set-context` must not redirect a running program.
        self.namespace = self.settings.namespace
        self._stale_at = time.monotonic() + self.settings.lifetime
        self._pool = Pool(self.settings.endpoint)
        self._threads = ThreadPoolExecutor(_AWAITED_AT_ONCE, "kubeclient-aio")
        self.closed = Cancellation()
        self.guards: Hooks[Callable[[], None]] = Hooks()
        self.observers: Hooks[Callable[[str, int, float], None]] = Hooks()
        self.write_observers: Hooks[Callable[[Any], Callable[[Any], None] | None]] = Hooks()
        self.error_observers: Hooks[Callable[[ApiError], None]] = Hooks()
        self.warning_handlers: Hooks[Callable[[str], None]] = Hooks()
        self._warning_log = WarningLog()
        #: The (API version, kind) of each metadata-only read so far.
        self.read_in_part: set[tuple[str, str]] = set()

    def close(self) -> None:
        self.closed.cancel()
        self._pool.close()
        self._threads.shutdown(wait=False)

    def submit(self, request: Callable[[], T]) -> Future[T]:
        """Runs a request for a coroutine. The threads start as they are needed."""
        try:
            return self._threads.submit(request)
        except RuntimeError:
            if self.closed.cancelled:
                raise Cancelled("the request was cancelled") from None
            raise

    def close_idle_connections(self) -> None:
        self._pool.close_idle()

    def attempt(
        self, call: Call, request: Request, before_send: Callable[[], None]
    ) -> urllib3.BaseHTTPResponse:
        """Sends the request, and once more after a 401 if the credentials have changed."""
        seen = self.settings
        if time.monotonic() >= self._stale_at:
            self._reload(seen, call, request.timeout)
        settings = self.settings
        response = self._exchange(call, request, before_send, settings)
        if response.status == 401:
            fresh = self._reload(settings, call, request.timeout)
            if (fresh.headers, fresh.endpoint) != (settings.headers, settings.endpoint):
                response = self._exchange(call, request, before_send, fresh)
        for text in warnings_in(response.headers.getlist("Warning")):
            self._warn(text)
        if response.status >= 300:
            retry_after = response.headers.get("Retry-After")
            error = error_from(body_of(response), response.status, retry_after)
            for observer in self.error_observers.all:
                observer(error)
            raise error
        return response

    def _reload(self, seen: Settings, call: Call, timeout: float) -> Settings:
        """Loads once for all the threads that found `seen` wanting. A plugin may hang."""
        with self._lock:
            if self.settings is not seen:
                return self.settings
            if self._loading is None or self._loading.outcome.done():
                self._loading = Background("credentials", self._load)
            loading = self._loading
        try:
            call.wait_for(loading, timeout)
        except TimeoutError:
            self._keep_credentials(f"{self._source} gave none within {timeout:g} s")
        return self.settings

    def _load(self) -> None:
        endpoint = self.settings.endpoint
        try:
            fresh = self._source.load()
            if fresh.endpoint.server != endpoint.server:
                raise ConfigError(f"{self._source} now names another server")
            if fresh.endpoint != endpoint:
                # The old pool closes its connections once its last request lets go of it.
                self._pool = Pool(fresh.endpoint)
        except ConfigError as error:
            self._keep_credentials(str(error))
        else:
            # In this order: whoever finds the credentials fresh must get the new ones.
            self.settings = fresh
            self._stale_at = time.monotonic() + fresh.lifetime

    def _keep_credentials(self, why: str) -> None:
        logger().warning("keeping the previous credentials", error=why)
        self._stale_at = time.monotonic() + _RELOAD_RETRY_SECONDS

    def _exchange(
        self, call: Call, request: Request, before_send: Callable[[], None], settings: Settings
    ) -> urllib3.BaseHTTPResponse:
        headers = urllib3.HTTPHeaderDict(settings.headers)
        headers["Accept"] = request.accept
        headers["User-Agent"] = self._user_agent
        if compressed := request.verb == "list" and settings.compression:
            headers["Accept-Encoding"] = "gzip"
        if request.body is not None:
            headers["Content-Type"] = request.content_type
        if request.upgrade:
            headers.update(request.upgrade)
        code, unanswered, began = 0, False, time.monotonic()
        try:
            response = self._pool.send(
                call,
                before_send,
                request.method,
                request.target,
                body=request.body,
                headers=headers,
                timeout=request.timeout,
                preload_content=not request.streamed,
                decode_content=not compressed,
            )
            code = response.status
            if not request.streamed:
                call.let_go()
                response.release_conn()
            elif code >= 300:
                with contextlib.closing(response):
                    response.read(cache_content=True)
                    call.let_go()
            return response
        except Vetoed as veto:
            raise veto.error from veto.error.__cause__
        except NETWORK_ERRORS as error:
            call.let_go()
            call.check()
            unanswered = True
            if isinstance(error, urllib3.exceptions.ReadTimeoutError):
                # The others may be as dead, and each would cost a timeout to find out.
                self.close_idle_connections()
            raise self.explain(error, request.timeout, call.sent) from None
        finally:
            # What a guard or a cancellation ended says nothing about the server.
            if code or unanswered:
                self._observe(request.verb, code, time.monotonic() - began)

    def _observe(self, verb: str, code: int, seconds: float) -> None:
        for observer in self.observers.all:
            try:
                observer(verb, code, seconds)
            except Exception as error:  # It must not make a write that succeeded look failed.
                logger().error("a request observer failed", error=repr(error))

    def _warn(self, text: str) -> None:
        for handler in self.warning_handlers.all or (self._warning_log,):
            try:
                handler(text)
            except Exception as error:
                logger().error("a warning handler failed", error=repr(error))

    def explain(self, error: BaseException, timeout: float, sent: bool) -> KubeError:
        server = self.settings.endpoint.server
        cause = root_cause(error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            proxy = "the proxy for " if isinstance(error, urllib3.exceptions.ProxyError) else ""
            message = f"cannot trust the certificate of {proxy}{server}: {cause.verify_message}"
            if cause.verify_code in _STRICT_X509_CODES:
                message += (
                    ". Python's strict X.509 checks reject the CAs of some older clusters; "
                    "set KUBECLIENT_STRICT_X509=false to turn off those checks alone"
                )
            return ConfigError(message)
        if isinstance(cause, TimeoutError | urllib3.exceptions.ReadTimeoutError):
            reason = f"silent for {timeout:g} s" if sent else "timed out"
        else:
            reason = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
        if sent:
            return TransportError(f"lost the connection to the API server at {server}: {reason}")
        route = " through its proxy" if self.settings.endpoint.proxy else ""
        return TransportError(
            f"cannot reach the API server at {server}{route}: {reason}", sent=False
        )
