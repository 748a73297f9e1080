"""Requests to the addresses that an administrator has given the controller."""

import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException
from urllib.parse import urlsplit

TIMEOUT_SECONDS = 10
_MOST_BYTES = 4 << 20


class NoAnswer(Exception):
    """Says why a request got no answer, and never names the address, which may be a secret."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Keeps a token from going to another host, and a POST from becoming a GET."""

    def redirect_request(self, *_: object) -> None:
        return None


def check_url(url: str, flag: str) -> str:
    """Returns the address without the white space that a Secret's value often ends in."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if not (is_sound and url.isascii() and url.isprintable()) or " " in url:
        raise ValueError(f"{flag} must be an http or https address")
    if "@" in parts.netloc:
        raise ValueError(f"{flag} cannot hold a user or a password")
    return url


def post(
    url: str, body: bytes, headers: Mapping[str, str], tls: ssl.SSLContext | None = None
) -> tuple[int, bytes]:
    """Returns the status and the body. Raises `NoAnswer`."""
    opener = urllib.request.build_opener(_NoRedirects, urllib.request.HTTPSHandler(context=tls))
    request, data = urllib.request.Request(url, body, dict(headers)), b""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    try:
        try:
            response = opener.open(request, timeout=TIMEOUT_SECONDS)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            while piece := response.read1(1 << 16):
                data += piece
                if len(data) > _MOST_BYTES:
                    raise NoAnswer(f"its answer is larger than {_MOST_BYTES >> 20} MiB")
                if time.monotonic() > deadline:
                    raise TimeoutError
            return response.status, data
    except (OSError, HTTPException, ValueError) as error:
        raise NoAnswer(_cause_of(getattr(error, "__context__", None) or error)) from None


def _cause_of(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return f"it has not answered within {TIMEOUT_SECONDS} s"
    if isinstance(error, ssl.SSLError):
        return f"TLS has failed ({error.reason})"
    return getattr(error, "strerror", None) or type(error).__name__
