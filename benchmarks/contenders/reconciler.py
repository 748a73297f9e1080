"""The work that every controller is given: to read an annotation of the Pod, and note the time."""

import time
from collections.abc import Mapping

#: When the change was sent, by the monotonic clock, which Linux's processes share.
SENT = "example.com/sent"
_POLL_SECONDS = 0.1


class Reconciler:
    """A subclass's constructor starts a controller that calls `note` for each reconcile."""

    def __init__(self) -> None:
        self._noted: list[tuple[float, str | None]] = []

    def note(self, annotations: Mapping[str, str]) -> None:
        self._noted.append((time.monotonic(), annotations.get(SENT)))

    def await_reconciles(self, count: int) -> float:
        """Returns the time of the last."""
        while len(self._noted) < count:
            time.sleep(_POLL_SECONDS)
        if len(self._noted) > count:
            raise RuntimeError(f"{len(self._noted)} reconciles for {count} changes")
        return self._noted[-1][0]

    def delays(self) -> list[float]:
        return [at - float(sent) for at, sent in self._noted if sent]
