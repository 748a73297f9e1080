"""A key's turn on a worker."""

import sys
import traceback
from collections.abc import Coroutine
from contextvars import Context, ContextVar
from typing import Any

from kubeclient import Cancellation, Object, StatusEdits

#: The cause of a turn that a change to the reconciled object itself has queued.
OBJECT = "object"

_KEPT_RESULTS = 100

current_turn: ContextVar["Turn | None"] = ContextVar("kuberuntime_turn", default=None)


class Turn:
    #: The object as the reconcile got it, and as its own last write left it.
    read: Object | None = None
    written: Object | None = None
    status: StatusEdits | None = None
    #: The uids of the owners for which `apply_children` has been called.
    owners: tuple[str, ...] = ()
    is_finalizing = False
    #: The answers to its latest writes.
    results: tuple[Object, ...] = ()
    #: When it was found to be past its timeout.
    timed_out_at: float | None = None
    #: Where it runs: one of these two.
    thread: int | None = None
    coroutine: Coroutine[Any, Any, Any] | None = None

    def __init__(
        self, controller: object, key: str, cause: str, started: float, context: Context
    ) -> None:
        self.controller, self.key, self.cause, self.started = controller, key, cause, started
        self.context = context
        self.cancellation = Cancellation()

    def note_write(self, result: Object) -> None:
        self.results = (*self.results[1 - _KEPT_RESULTS :], result)
        read = self.read
        if read and result.uid == read.uid and result.api_version == read.api_version:
            self.written = result
            if self.status:
                self.status.note_write(result)

    def stack(self) -> str:
        if frame := sys._current_frames().get(self.thread or 0):
            return "".join(traceback.format_stack(frame))
        frames, awaited = [], self.coroutine
        while frame := getattr(awaited, "cr_frame", None):
            frames.append((frame, frame.f_lineno))
            awaited = getattr(awaited, "cr_await", None)
        return "".join(traceback.StackSummary.extract(frames).format())
