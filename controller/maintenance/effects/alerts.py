"""Asks Prometheus the query of `pauseWhile`, and never holds a worker up for the answer."""

import ssl
import threading
import time
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

import msgspec

from controller.effects.http import NoAnswer, check_url, post
from controller.nodes.totals import listing

# An answer is reused for the first of these, and lets no node begin after the second.
_REUSE_SECONDS, _FRESH_SECONDS = 1, 10
# A worker waits this long for a new request, which is mostly enough.
_PATIENCE_SECONDS = 0.3
_FORGET_SECONDS = 3600
_LONGEST_NAME = 200


class Answer(NamedTuple):
    #: Why no node may begin. Empty if the query returns nothing.
    why: str = ""
    #: What is wrong with the query itself: "" if nothing is, and None if that is not known.
    problem: str | None = ""


class _Body(msgspec.Struct, rename="camel"):
    status: str
    data: dict[str, Any] = {}
    error_type: str = ""
    error: str = ""


class Prometheus:
    """Makes one request at a time for each query, whichever objects ask. Thread-safe."""

    def __init__(self, url: str, token_file: str | None, ca_file: str | None) -> None:
        self._url = check_url(url, "--prometheus-url").rstrip("/") + "/api/v1/query"
        self._token_file, self._lock = token_file, threading.Lock()
        try:
            flag = "--prometheus-ca-file"
            self._tls = ssl.create_default_context(cafile=ca_file)
            flag = "--prometheus-token-file"
            self._headers()
        except (OSError, ValueError) as error:
            why = getattr(error, "strerror", None) or "it is not text"
            raise ValueError(f"{flag} cannot be read: {why}") from None
        self._answers: dict[str, tuple[float, Answer]] = {}
        self._requests: dict[str, Future[None]] = {}

    def ask(self, query: str) -> Answer | None:
        """Returns the latest answer, or None while one that could let a node begin is awaited."""
        request, now = None, time.monotonic()
        with self._lock:
            self._answers = {q: a for q, a in self._answers.items() if now - a[0] < _FORGET_SECONDS}
            is_recent = query in self._answers and now - self._answers[query][0] < _REUSE_SECONDS
            if not is_recent and query not in self._requests:
                request = self._requests[query] = Future()
                name = "prometheus-query"
                threading.Thread(target=self._request, args=[query], name=name, daemon=True).start()
        if request:
            wait([request], _PATIENCE_SECONDS)
        with self._lock:
            if query not in self._answers:
                return None
            at, answer = self._answers[query]
        return answer if answer.why or now - at < _FRESH_SECONDS else None

    def _request(self, query: str) -> None:
        answer = _unanswered("its answer was not understood")
        try:
            # Thanos would otherwise answer without a store that is down.
            body = urlencode({"query": query, "partial_response": "false"}).encode()
            answer = read_answer(*post(self._url, body, self._headers(), self._tls))
        except NoAnswer as error:
            answer = _unanswered(str(error))
        except (OSError, ValueError):
            answer = _unanswered("the token's file cannot be read")
        finally:
            with self._lock:
                self._answers[query] = time.monotonic(), answer
                self._requests.pop(query).set_result(None)

    def _headers(self) -> dict[str, str]:
        """Reads the token each time, since a Secret's file changes when it is rotated."""
        if not self._token_file:
            return {}
        return {"Authorization": f"Bearer {Path(self._token_file).read_text('utf-8-sig').strip()}"}


def read_answer(code: int, data: bytes) -> Answer:
    try:
        body = msgspec.json.decode(data, type=_Body)
    except msgspec.DecodeError:
        return _unanswered(f"it has answered with {code}, and not as Prometheus does")
    if body.error_type == "bad_data":
        return Answer(f"The query of pauseWhile is wrong: {body.error}", body.error)
    if body.status != "success":
        return _unanswered(body.error or f"it has answered with {code}")
    if (kind := body.data.get("resultType")) not in ("vector", "matrix"):
        problem = f"returns a {kind}, and must return series"
        return Answer(f"The query of pauseWhile {problem}", problem)
    names = sorted(_name_of(each.get("metric", {})) for each in body.data.get("result") or ())
    return Answer(f"pauseWhile returns {listing(names, len(names))}" if names else "")


def _name_of(labels: dict[str, str]) -> str:
    name = labels.get("alertname") or labels.get("__name__", "")
    rest = sorted(labels.keys() - {"__name__", "alertname", "alertstate"})
    pairs = ",".join(f"{key}={labels[key]}" for key in rest)
    return (f"{name}{{{pairs}}}" if pairs or not name else name)[:_LONGEST_NAME]


def _unanswered(why: str) -> Answer:
    return Answer(f"Prometheus cannot answer pauseWhile: {why}", None)
