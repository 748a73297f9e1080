"""What the effects of one DaemonSetJob share: its stored object, its timer and their feedback."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from api.reasons import Reason
from api.types import UnreadableStatus
from controller.cache.cluster import ANY_NODE, Children
from controller.decision import Event, Feedback
from controller.effects.stored_object import StoredObject
from kubeclient import Cancelled, KubeError, NotFound
from kuberuntime import NotLeader, OwnerGone, TerminalError
from workqueue import Clock, ExponentialLimiter


class Scope:
    """Carries what an effect has learnt to the next pass. `note` is the only way there."""

    def __init__(
        self,
        stored: StoredObject,
        feedback: Feedback,
        clock: Clock,
        enqueue: Callable[[str, float], None],
    ) -> None:
        self.stored, self.feedback, self.clock, self._enqueue = stored, feedback, clock, enqueue
        # The queue's own backoff will not do: any event brings a pass before it has run out.
        self._backoff, self._retry_at = ExponentialLimiter(0.25, 30), -math.inf
        self._errors: list[Exception] = []

    @property
    def now(self) -> float:
        return self.clock.now().timestamp()

    @property
    def may_retry(self) -> bool:
        return self._retry_at <= self.clock.monotonic()

    def note(self, **fields: object) -> None:
        self.feedback = replace(self.feedback, **fields)

    def latest_feedback(self, children: Children) -> Feedback:
        """Adds the fields that change with time or with the cache."""
        now = self.clock.monotonic()
        self.note(retry_in=self._retry_at - now, write_in=self.stored.write_at - now)
        self.note(stored=self.stored.status, caught_up=ANY_NODE not in children.unconfirmed)
        return self.feedback

    def look_again(self, seconds: float) -> None:
        """Queues another pass. That comes even if the present one fails, so deadlines fire."""
        self._enqueue(self.stored.obj.key, max(0, seconds))

    def wake(self) -> None:
        """Queues a pass, from any thread."""
        self.look_again(0)

    def report(self, reason: Reason, errors: Sequence[Exception]) -> None:
        """Emits one Event for them, and fails the pass at its end, or now in a shutdown."""
        for error in errors:
            is_ending = isinstance(error, Cancelled | NotLeader | OwnerGone)
            if is_ending or not isinstance(error, KubeError):
                raise error
        if errors:
            more = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
            self.stored.emit(Event(reason, f"{errors[0]}{more}", warning=True))
            self._errors += errors

    def back_off(self, reason: Reason, errors: Sequence[Exception]) -> None:
        """Reports these errors, and holds further creates back. With none, that hold ends."""
        self.report(reason, errors)
        self.note(error=str(errors[0]) if errors else "")
        if errors:
            delay = self._backoff.when("")
            self._retry_at = self.clock.monotonic() + delay
            self.look_again(delay)
        else:
            self._backoff.forget("")

    @contextmanager
    def one_pass(self) -> Iterator[None]:
        """Raises the first error that was reported, so that the queue repeats the pass."""
        self._errors = []
        try:
            yield
        except UnreadableStatus as error:
            self.stored.emit(Event(Reason.UNREADABLE_STATUS, str(error), warning=True))
            raise TerminalError(str(error)) from None
        except (NotFound, OwnerGone):
            return  # The watch will say so.
        if self._errors:
            raise self._errors[0]
