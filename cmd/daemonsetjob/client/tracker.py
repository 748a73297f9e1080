"""Follows one DaemonSetJob through every state that it is stored in."""

import queue
import threading
from typing import Self

import structlog

from informers import follow
from kubeclient import Cancellation, Client, KubeError, Object, TooManyRequests

log = structlog.get_logger("controller")

_STOP_SECONDS = 5.0


class Tracker:
    """Hands what `follow` reports to the main thread, one state at a time."""

    def __init__(self, client: Client, start: Object) -> None:
        self.latest = start
        #: `latest` is the last state that there will be.
        self.deleted = False
        self._client = client
        self._start = start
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
            follow(
                self._client,
                [self._start],
                on_update=self._states.put,
                on_delete=self._on_delete,
                on_error=self._on_error,
                cancel=self._cancel,
            )
        except BaseException as error:
            self._states.put(error)

    def _on_delete(self, obj: Object, final: bool) -> None:
        if final:
            self._states.put(obj)
        self._states.put(None)

    def _on_error(self, error: KubeError | None) -> None:
        if error is None:
            self._trouble = False
        elif not (self._trouble or isinstance(error, TooManyRequests)):
            log.warning("cannot watch the DaemonSetJob, retrying", error=str(error))
            self._trouble = True
