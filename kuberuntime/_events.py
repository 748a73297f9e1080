"""Recording Events without making the caller wait."""

import queue
import socket
import threading
from typing import Any

from kubeclient import (
    AlreadyExists,
    Cancellation,
    Cancelled,
    Client,
    KubeError,
    NotFound,
    Object,
    ServerError,
    TooManyRequests,
    TransportError,
    TypedObject,
)
from kuberuntime._correlator import Correlator, Occurrence, Series, Subject
from kuberuntime._errors import NotLeader
from kuberuntime._log import log
from kuberuntime._threads import join_all, spawn
from workqueue import Clock, SystemClock

_BACKLOG = 1000
_MESSAGE_BYTES = 1024
_REQUEST_SECONDS = 10.0
_RETRY_SECONDS = (1.0, 2.0, 4.0, 8.0, 16.0, 30.0)


class EventRecorder:
    """Writes Events from a thread of its own. A manager starts and stops its `recorder`.

    Repeats raise one Event's count, if the first comes within 10 minutes. From the tenth similar
    message, with no pause of 10 minutes, they are combined. An object gets a burst of 25 writes of
    each type, then one every 5 minutes. Events are best effort: past a backlog of 1,000 they are
    dropped. Messages are cut at 1,024 bytes.
    """

    def __init__(self, client: Client, component: str, *, clock: Clock | None = None) -> None:
        self._client = client
        self._component = component
        self._host = socket.gethostname()
        self._clock = clock or SystemClock()
        self._correlator = Correlator(self._clock)
        self._backlog: queue.SimpleQueue[Occurrence | None] = queue.SimpleQueue()
        self._overflowing = False
        self._closing = threading.Event()
        self._cancel = Cancellation()
        self._thread: threading.Thread | None = None

    def normal(self, obj: Object | TypedObject, reason: str, message: str) -> None:
        """Records that something expected happened to `obj`. `reason` is one CamelCase word."""
        self._record(obj, "Normal", reason, message)

    def warning(self, obj: Object | TypedObject, reason: str, message: str) -> None:
        """Records that something went wrong for `obj`."""
        self._record(obj, "Warning", reason, message)

    def start(self) -> None:
        """Starts writing, beginning with what was recorded so far."""
        if self._thread is None:
            self._thread = spawn(f"{self._component}-events", self._run)

    def stop(self, flush_seconds: float = 5.0) -> None:
        """Writes the backlog for at most `flush_seconds`, and drops the rest."""
        self._closing.set()
        self._backlog.put(None)
        if self._thread is not None:
            self._thread.join(flush_seconds)
            self._cancel.cancel()
            join_all([self._thread])

    def _record(self, obj: Object | TypedObject, type: str, reason: str, message: str) -> None:
        if self._closing.is_set():
            return
        if self._backlog.qsize() >= _BACKLOG:
            if not self._overflowing:
                log.warning("dropping Events: the backlog is full", backlog=_BACKLOG)
            self._overflowing = True
            return
        self._overflowing = False
        subject = Subject(obj.api_version, obj.kind, obj.namespace, obj.name, obj.uid)
        message = message.encode(errors="replace")[:_MESSAGE_BYTES].decode(errors="ignore")
        self._backlog.put(
            Occurrence(subject, obj.resource_version, type, reason, message, self._clock.now())
        )

    def _run(self) -> None:
        while (occurrence := self._backlog.get()) is not None:
            if (series := self._correlator.correlate(occurrence)) is None:
                continue
            try:
                self._write_patiently(occurrence, series)
            except Cancelled:
                return
            except NotLeader:
                continue
            except KubeError as error:
                log.warning("dropped an Event", reason=occurrence.reason, error=str(error))

    def _write_patiently(self, occurrence: Occurrence, series: Series) -> None:
        # Repeating is safe even if the last try landed: the name is fixed and the count absolute.
        for delay in _RETRY_SECONDS:
            try:
                return self._write(occurrence, series)
            except (TransportError, ServerError, TooManyRequests):
                if self._clock.wait(self._closing, delay):
                    break
        return self._write(occurrence, series)

    def _write(self, occurrence: Occurrence, series: Series) -> None:
        events = self._client.resource("v1", "Event", cancel=self._cancel)
        subject = occurrence.subject
        namespace = subject.namespace or "default"
        options: dict[str, Any] = {"timeout": _REQUEST_SECONDS, "cancel": self._cancel}
        latest = {
            "count": series.count,
            "message": series.message,
            "lastTimestamp": f"{occurrence.time:%Y-%m-%dT%H:%M:%SZ}",
        }
        if series.stored:
            try:
                events.patch(series.name, latest, namespace, **options)
                return
            except NotFound:
                series.stored = False  # the server expires Events after an hour
        body = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": series.name, "namespace": namespace},
            "involvedObject": {
                "apiVersion": subject.api_version,
                "kind": subject.kind,
                "namespace": subject.namespace,
                "name": subject.name,
                "uid": subject.uid,
                "resourceVersion": occurrence.resource_version,
            },
            "type": occurrence.type,
            "reason": occurrence.reason,
            "source": {"component": self._component},
            "reportingComponent": self._component,
            "reportingInstance": self._host,
            "firstTimestamp": f"{series.first_time:%Y-%m-%dT%H:%M:%SZ}",
            **latest,
        }
        try:
            events.create(body, namespace, **options)
        except AlreadyExists:
            events.patch(series.name, latest, namespace, **options)
        series.stored = True
