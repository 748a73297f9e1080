"""A client's policy for sending: its rate limit, its write guards and its retries."""

import random
import time
from collections.abc import Callable, Mapping
from functools import partial
from urllib.parse import quote, urlencode

import urllib3

from kubeclient._cancel import Cancellation
from kubeclient._errors import ApiError, BadRequest, TransportError
from kubeclient._http.call import Call
from kubeclient._http.gzip import body_of
from kubeclient._http.session import Request, Session
from kubeclient._http.stream import Stream
from workqueue import BucketLimiter

_TRANSIENT_ATTEMPTS = 4
_THROTTLED_ATTEMPTS = 10
_LONGEST_RETRY_AFTER = 60.0

Query = Mapping[str, object]


def target(path: str, query: Query | None = None) -> str:
    """`path` with the parameters that are set. None, False and "" are not."""
    pairs = [
        (name, "true" if value is True else str(value))
        for name, value in (query or {}).items()
        if value is not None and value is not False and str(value)
    ]
    return f"{path}?{urlencode(pairs)}" if pairs else path


def segment(name: str, what: str = "name") -> str:
    """A user's name for something, as one segment of a path."""
    if name in ("", ".", "..") or "/" in name or "%" in name:
        raise BadRequest(f"{name!r} is not a valid {what}", code=400, reason="BadRequest")
    return quote(name, safe=":@", errors="replace")


class Transport:
    def __init__(
        self, session: Session, timeout: float, qps: float | None, burst: int, guarded: bool
    ) -> None:
        if qps is not None and not (qps > 0 and burst >= 1):
            raise ValueError("qps must be above 0 and burst at least 1")
        self.session = session
        self.timeout = timeout
        self._bucket = None if qps is None else BucketLimiter(qps, burst)
        self._guarded = guarded

    def timeout_for(self, given: float | None) -> float:
        return self.timeout if given is None else given

    def send(self, request: Request, cancel: Cancellation | None = None) -> bytes:
        call = Call(self.session.closed, cancel)
        give_up_at, attempts = time.monotonic() + request.timeout, 0
        try:
            while True:
                attempts += 1
                try:
                    return self._attempt(call, request)
                except (ApiError, TransportError) as error:
                    pause = _pause(error, attempts) if _may_retry(request, error) else None
                    # No retry begins later than the request's timeout after the first attempt did.
                    if pause is None or time.monotonic() + pause >= give_up_at:
                        raise
                call.sleep(pause)
        finally:
            call.end()

    def open(self, request: Request, idle_timeout: float, cancel: Cancellation | None) -> Stream:
        """Streams are long-lived, so they skip the rate limit. Their owner retries them."""
        call = Call(self.session.closed, cancel)
        try:
            call.check()
            response = self.session.attempt(call, request, _no_guard)
            explain = partial(self.session.explain, timeout=idle_timeout, sent=True)
            return Stream(call, response, idle_timeout, explain)
        except BaseException:
            call.end()
            raise

    def upgrade(self, call: Call, request: Request) -> urllib3.BaseHTTPResponse:
        """Opens a two-way stream. It can change things, so the guards have their say."""
        call.check()
        call.upgrading = True
        return self.session.attempt(call, request, self._guard if self._guarded else _no_guard)

    def _attempt(self, call: Call, request: Request) -> bytes:
        call.sleep(self._bucket.when(None) if self._bucket else 0)
        guard: Callable[[], None] = self._guard if request.is_write and self._guarded else _no_guard
        return body_of(self.session.attempt(call, request, guard))

    def _guard(self) -> None:
        for check in self.session.guards.all:
            check()


def _no_guard() -> None:
    pass


def _may_retry(request: Request, error: ApiError | TransportError) -> bool:
    if isinstance(error, TransportError):
        return not (request.is_write and error.sent)
    if any(cause.reason == "DisruptionBudget" for cause in error.causes):
        return False  # This 429 is the answer to an eviction, and no sign of overload.
    # A 429 was not processed. After a 5xx, even one with Retry-After, a write may have been.
    return error.code == 429 or (not request.is_write and error.code in (500, 502, 503, 504))


def _pause(error: ApiError | TransportError, attempts: int) -> float | None:
    """How long to wait for the next attempt. None if there have been enough."""
    if isinstance(error, ApiError) and error.retry_after is not None:
        asked = min(error.retry_after, _LONGEST_RETRY_AFTER)
        return asked if attempts < _THROTTLED_ATTEMPTS else None
    return 0.1 * 2.0**attempts * random.uniform(0.5, 1) if attempts < _TRANSIENT_ATTEMPTS else None
