"""Follows one DaemonSetJob through every state that it is stored in."""

import queue
import threading
from contextlib import suppress
from typing import Self

import structlog

from daemonsetjob.client.lookup import daemonset_jobs
from kubeclient import (
    Cancellation,
    Cancelled,
    Client,
    Gone,
    KubeError,
    Object,
    TooManyRequests,
    TransportError,
    field_equals,
)

log = structlog.get_logger("controller")

_RETRY_SECONDS = 1.0
_WATCH_SECONDS = 60
_STOP_SECONDS = 5.0


class Tracker:
    """Watches from the version of `start`, which an informer cannot do.

    So even a state that lasts an instant, as under a TTL of 0, is seen. It follows the UID: a
    later object of the same name is another object.
    """

    def __init__(self, client: Client, start: Object) -> None:
        self.latest = start
        #: `latest` is the last state that there will be.
        self.deleted = False
        self._api = daemonset_jobs(client)
        self._start = start
        self._version: str | None = start.resource_version
        self._states: queue.SimpleQueue[Object | BaseException | None] = queue.SimpleQueue()
        self._cancel = Cancellation()
        self._trouble = False
        self._thread = threading.Thread(target=self._run, name="tracker", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._cancel.cancel()
        self._thread.join(_STOP_SECONDS)

    def step(self, timeout: float) -> bool:
        """Moves on by one change, and says whether one came in time."""
        try:
            state = self._states.get(timeout=timeout)
        except queue.Empty:
            return False
        if isinstance(state, BaseException):
            raise state
        if state is None:
            self.deleted = True
        else:
            self.latest = state
        return True

    def _run(self) -> None:
        try:
            with suppress(Cancelled):
                while self._follow_or_pause():
                    pass
                self._states.put(None)
        except BaseException as error:
            self._states.put(error)

    def _follow_or_pause(self) -> bool:
        try:
            return self._follow()
        except Gone:
            self._version = None
        except KubeError as error:
            if self._cancel.cancelled or isinstance(error, Cancelled):
                raise Cancelled from None
            if not (self._trouble or isinstance(error, TooManyRequests)):
                log.warning("cannot watch the DaemonSetJob, retrying", error=str(error))
                self._trouble = True
            if not isinstance(error, TransportError):
                self._version = None  # Listing also serves a user who may not watch.
            self._cancel.wait(_RETRY_SECONDS)
        return True

    def _follow(self) -> bool:
        """One watch, from its start to its end. False once the object is gone."""
        namespace, uid = self._start.namespace, self._start.uid
        named = field_equals("metadata.name", self._start.name)
        if self._version is None:
            listed = self._api.list(namespace, field_selector=named, cancel=self._cancel)
            if not listed or listed[0].uid != uid:
                return False
            self._states.put(listed[0])
            self._version = listed.resource_version
        with self._api.watch(
            namespace,
            resource_version=self._version,
            field_selector=named,
            timeout_seconds=_WATCH_SECONDS,
            cancel=self._cancel,
        ) as watch:
            for event in watch:
                self._trouble, self._version = False, event.object.resource_version
                if event.type == "BOOKMARK":
                    continue
                if event.object.uid != uid:
                    return False
                self._states.put(event.object)
                if event.type == "DELETED":
                    return False
        return True
