"""The client's errors, and the translation of the server's Status objects into them."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import NamedTuple

import msgspec


class KubeError(Exception):
    """The base of every error of this package. `str()` gives one line for a person."""


class ConfigError(KubeError):
    """The kubeconfig or the credentials cannot be used."""


class TransportError(KubeError):
    """No complete answer came. Unless `sent` is false, a write may have happened."""

    def __init__(self, message: str, *, sent: bool = True) -> None:
        super().__init__(message)
        self.sent = sent


class Cancelled(KubeError):
    """A `Cancellation` or `Client.close()` ended the request. A write may have happened."""


class TimedOut(KubeError):
    """What was waited for did not happen in time."""


class UnknownKind(KubeError):
    """The server does not serve this kind."""


class SelectorError(KubeError, ValueError):
    """A label selector is malformed."""


class Cause(NamedTuple):
    reason: str
    field: str
    message: str


class ApiError(KubeError):
    """The server refused or failed the request."""

    def __init__(
        self,
        message: str,
        *,
        code: int = 0,
        reason: str = "",
        causes: Sequence[Cause] = (),
        retry_after: float | None = None,
    ) -> None:
        super().__init__(" ".join(message.splitlines()))
        self.message = message
        self.code = code
        self.reason = reason
        self.causes = tuple(causes)
        self.retry_after = retry_after


class BadRequest(ApiError):
    """400."""


class Unauthorized(ApiError):
    """401."""


class Forbidden(ApiError):
    """403: RBAC, a quota or an admission rule."""


class NotFound(ApiError):
    """404."""


class Conflict(ApiError):
    """409: a stale resourceVersion, a failed precondition, or another manager's field."""


class AlreadyExists(ApiError):
    """409 on a create. Not a `Conflict`, because trying again cannot help."""


class Gone(ApiError):
    """410: the resourceVersion or the continue token has expired."""


class Invalid(ApiError):
    """422."""


class TooManyRequests(ApiError):
    """429."""


class ServerError(ApiError):
    """5xx."""


_BY_CODE: dict[int, type[ApiError]] = {
    400: BadRequest,
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Gone,
    422: Invalid,
    429: TooManyRequests,
}


class _Cause(msgspec.Struct):
    reason: str = ""
    field: str = ""
    message: str = ""


class _Details(msgspec.Struct, rename="camel"):
    causes: list[_Cause] = []
    retry_after_seconds: float | None = None


class _Status(msgspec.Struct):
    code: int = 500
    reason: str = ""
    message: str = ""
    details: _Details | None = None


def error_from(body: bytes, code: int | None = None, retry_after: str | None = None) -> ApiError:
    """Builds the error for a response's body, or for an ERROR event when `code` is None."""
    try:
        status = msgspec.json.decode(body, type=_Status)
    except (msgspec.DecodeError, UnicodeDecodeError):  # A proxy's page, or the server's own mux.
        status = _Status(message=" ".join(body[:200].decode(errors="replace").split()))
    code = code or status.code
    details = status.details or _Details()
    kind = _BY_CODE.get(code, ServerError if code >= 500 else ApiError)
    message = status.message or _describe(code)
    if status.reason == "AlreadyExists":
        kind = AlreadyExists
    elif kind is Unauthorized:
        message = f"the API server rejected the credentials: {message}"
    return kind(
        message,
        code=code,
        reason=status.reason,
        causes=[Cause(cause.reason, cause.field, cause.message) for cause in details.causes],
        retry_after=(
            float(retry_after)
            if retry_after and retry_after.isdecimal()
            else details.retry_after_seconds
        ),
    )


def _describe(code: int) -> str:
    try:
        return f"the server answered {code} {HTTPStatus(code).phrase}"
    except ValueError:
        return f"the server answered {code}"
