"""Follows one object until it is as the caller wants it."""

import contextlib
import threading
from collections.abc import Callable, Generator, Iterator
from typing import Any

from kubeclient._cancel import Cancellation
from kubeclient._errors import (
    Cancelled,
    Gone,
    KubeError,
    NotFound,
    ServerError,
    TimedOut,
    TooManyRequests,
    TransportError,
)
from kubeclient._objects.object import Object, ObjectList
from kubeclient._verbs.watch import Watch

_RELIST_SECONDS = 1.0
_States = Generator[Object | None, None, None]


@contextlib.contextmanager
def deadline(
    seconds: float | None, cancel: Cancellation | None, describe: Callable[[], str]
) -> Iterator[Cancellation]:
    """A cancellation that follows `cancel`, or else ends the block with `TimedOut`."""
    if seconds is not None and not seconds > 0:
        raise ValueError(f"timeout must be above 0 or None, got {seconds}")
    either = Cancellation()
    with contextlib.ExitStack() as stack:
        if cancel is not None:
            stack.callback(cancel.on_cancel(either.cancel))
        if seconds is not None:
            timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), either.cancel)
            timer.name, timer.daemon = "kubeclient-deadline", True
            timer.start()
            stack.callback(timer.cancel)
        try:
            yield either
        except Cancelled:
            if not either.cancelled or (cancel is not None and cancel.cancelled):
                raise
            raise TimedOut(f"gave up after {seconds:g} s on {describe()}") from None


class Waiter:
    """For one wait. Both functions select the one object, which `subject` names in errors."""

    def __init__(
        self, subject: str, list: Callable[..., ObjectList], watch: Callable[..., Watch]
    ) -> None:
        self._subject = subject
        self._list = list
        self._watch = watch
        self._latest: Object | None = None
        self._failure: KubeError | None = None

    def until(
        self,
        condition: str | Callable[[Object], object],
        timeout: float | None,
        cancel: Cancellation | None,
    ) -> Object:
        def describe() -> str:
            if not isinstance(condition, str):
                return f"{self._subject}{self._obstacle()}"
            entry = _entry(self._latest, condition) if self._latest else {}
            state = ", ".join(str(entry[name]) for name in ("status", "reason") if entry.get(name))
            obstacle = self._obstacle() or f": it is {state or 'not reported'}"
            return f"the condition {condition} of {self._subject}{obstacle}"

        uid = None
        with deadline(timeout, cancel, describe) as either, self._states(either) as states:
            while True:
                obj = next(states)
                if uid is not None and (obj is None or obj.uid != uid):
                    raise NotFound(f"{self._subject} was deleted", code=404, reason="NotFound")
                if obj is None:
                    continue
                if _is_true(obj, condition) if isinstance(condition, str) else condition(obj):
                    return obj
                uid = obj.uid

    def until_deleted(
        self, uid: str | None, timeout: float | None, cancel: Cancellation | None
    ) -> None:
        def describe() -> str:
            held = self._latest["metadata"].get("finalizers") if self._latest else None
            finalizers = f": it has the finalizers {', '.join(held)}" if held else ""
            return f"the deletion of {self._subject}{self._obstacle() or finalizers}"

        with deadline(timeout, cancel, describe) as either, self._states(either) as states:
            while (obj := next(states)) is not None and obj.uid == (uid or obj.uid):
                uid = obj.uid

    def _obstacle(self) -> str:
        if self._failure:
            return f": {self._failure}"
        return "" if self._latest else ": it was not seen"

    def _states(self, cancel: Cancellation) -> contextlib.AbstractContextManager[_States]:
        return contextlib.closing(self._follow(cancel))

    def _follow(self, cancel: Cancellation) -> _States:
        """Yields each state of the object, and None for its absence, through any outage."""
        while True:
            try:
                found = self._list(cancel=cancel)
                self._latest, self._failure = next(iter(found), None), None
                yield self._latest
                with self._watch(resource_version=found.resource_version, cancel=cancel) as watch:
                    for event in watch:
                        if event.type != "BOOKMARK":
                            self._latest = None if event.type == "DELETED" else event.object
                            yield self._latest
            except (Gone, ServerError, TooManyRequests, TransportError) as error:
                self._failure = error
            cancel.wait(_RELIST_SECONDS)


def _entry(obj: Object, type: str) -> dict[str, Any]:
    conditions = (obj.get("status") or {}).get("conditions") or ()
    return next((entry for entry in conditions if entry.get("type") == type), {})


def _is_true(obj: Object, type: str) -> bool:
    """As for `kubectl wait`, a condition that describes an older generation does not count."""
    entry = _entry(obj, type)
    if entry.get("status") != "True":
        return False
    observed = entry.get("observedGeneration", obj["status"].get("observedGeneration"))
    return not isinstance(observed, int) or observed >= obj.generation
