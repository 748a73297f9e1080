"""The proxy of one trial: it follows what the controller does, and injects the fault."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from http import HTTPStatus

from .._request_proxy import (
    WRITE_VERBS,
    Answer,
    Message,
    ProxiedRequest,
    RequestProxy,
    Stream,
    is_set,
    prefer_json,
)
from .._sandbox import Sandbox
from ._faults import Trial
from ._history import History
from ._resync import ResyncStream
from ._writes import WriteLog, is_event, is_expiring_lease, may_store


class TrialProxy(RequestProxy):
    """With no `trial` it only records. `kill` must end the controller before it returns."""

    def __init__(
        self, sandbox: Sandbox, writes: WriteLog, trial: Trial | None, kill: Callable[[], None]
    ) -> None:
        self.writes = writes
        self.history = History()
        #: Rises with each stored write, and with each request that this process makes anew.
        self.activity = 0
        self.in_flight: list[ProxiedRequest] = []
        self.injected = False
        self.holding = False
        self.created: list[ProxiedRequest] = []
        self._trial = trial
        self._kill = kill
        self._state = threading.Lock()
        self._made_before: set[ProxiedRequest] = set()
        self._leases: set[tuple[str, str]] = set()
        self._hold = ExitStack()
        super().__init__(sandbox)

    @property
    def is_in_use(self) -> bool:
        """Whether the present process has asked for any resource."""
        return bool(self._made_before)

    def is_unchanged_since(self, activity: int) -> bool:
        """A write that is still on its way may have been stored already."""
        with self._state:
            return activity == self.activity and not any(map(may_store, self.in_flight))

    def forget_process(self) -> set[tuple[str, str]]:
        """Returns the namespace and name of each expiring Lease that the process wrote."""
        with self._state:
            self._made_before.clear()
            leases, self._leases = self._leases, set()
        return leases

    def resync(self) -> None:
        self.history.note("each watch repeats the objects that it has delivered, as in a resync")
        with self._lock:
            for stream in self._streams:
                if isinstance(stream, ResyncStream):
                    stream.resync()

    def release(self) -> None:
        self.history.note("the watches catch up")
        self._hold.close()
        self.holding = False

    def _record(self, request: ProxiedRequest) -> None:
        super()._record(request)
        if is_event(request):
            return
        with self._state:
            # A request that is only repeated is polling, which a quiet controller may do too.
            is_new = request not in self._made_before
            self._made_before.add(request)
            if is_new:
                self.activity += 1
            if request.verb not in WRITE_VERBS and is_new:
                self.history.add(request)

    def _new_stream(self, request: ProxiedRequest, message: Message) -> Stream:
        needs_resync = self._trial is not None and self._trial.fault == "stale-cache"
        if needs_resync and request.verb == "watch" and prefer_json(message):
            bookmarks = is_set(message, "allowWatchBookmarks")
            return ResyncStream(partial(self._is_held, request), bookmarks)
        return super()._new_stream(request, message)

    def _intercept(
        self, request: ProxiedRequest, forward: Callable[[], tuple[ProxiedRequest, Answer]]
    ) -> Answer | None:
        with self._state:
            self.in_flight.append(request)
        try:
            if self._is_chosen_beforehand(request):
                self._kill()
                return None
            with ExitStack() as hold:
                # Only the answer shows whether this is the write, and its event may come first.
                if (trial := self._trial) and self._may_be_chosen(request, trial):
                    hold.enter_context(self.watches_held(trial.plural))
                answered, answer = forward()
                if may_store(request) and self._note_write(answered, answer) and trial:
                    return self._inject(trial, answer, hold)
                return answer
        finally:
            with self._state:
                self.in_flight.remove(request)

    def _is_chosen_beforehand(self, request: ProxiedRequest) -> bool:
        if self._trial is None or self._trial.fault != "kill-before":
            return False
        with self._state:
            key = request.namespace, request.name
            is_renewal = request.plural == "leases" and key in self._leases
            if self.injected or is_renewal:
                return False
            if self.writes.next_by_order(request) != self._trial.write:
                return False
            self.history.add(request)
            self.history.mark_fault(self._trial)
            self.injected = True
            return True

    def _may_be_chosen(self, request: ProxiedRequest, trial: Trial) -> bool:
        return not self.injected and (request.verb, request.resource) == trial.write[:2]

    def _note_write(self, request: ProxiedRequest, answer: Answer) -> bool:
        """Returns whether it is the trial's write."""
        body = answer.object()
        with self._state:
            if request.code == HTTPStatus.CREATED and request.resource == request.plural:
                self.created.append(request)
            if is_expiring_lease(request, body):
                self._leases.add((request.namespace, request.name))
            write = self.writes.add(request, body)
            if write or request.code >= HTTPStatus.BAD_REQUEST:
                self.history.add(request)
            if write is None:
                return False
            self.activity += 1
            if self.injected or self._trial is None or self._trial.write not in write:
                return False
            self.history.mark_fault(self._trial)
            self.injected = True
            return True

    def _inject(self, trial: Trial, answer: Answer, hold: ExitStack) -> Answer | None:
        match trial.fault:
            case "kill" | "kill-before":
                self._kill()
                return None
            case "lost-answer":
                return None
            case "stale-cache":
                self._hold = hold.pop_all()
                self.holding = True
                return answer
