"""How often to ask for what no watch shows."""

import math

from workqueue import Clock

_SHORTEST, _HURRIED = 0.1, 0.5


class Poll:
    """Asks the less often, the longer the answer has been waited for."""

    def __init__(self, clock: Clock, longest: float = 5.0) -> None:
        self._clock, self._longest = clock, longest
        self._began, self._due = clock.monotonic(), -math.inf
        #: On the monotonic clock, when it was last due.
        self.asked_at = -math.inf

    def is_due(self) -> bool:
        """Says whether to ask now, and if so begins the next wait."""
        now = self._clock.monotonic()
        if is_due := self._due <= now:
            self.asked_at = now
            self._due = now + min(max(_SHORTEST, (now - self._began) / 8), self._longest)
        return is_due

    def hurry(self) -> None:
        """Cuts the present wait short, since the answer may have changed."""
        self._due = min(self._due, self.asked_at + _HURRIED)

    @property
    def wait(self) -> float:
        return max(1e-3, self._due - self._clock.monotonic())
