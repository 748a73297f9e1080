"""How often to ask for what no watch shows."""

import math

from workqueue import Clock

_SHORTEST = 0.1


class Poll:
    """Asks the less often, the longer the answer has been waited for."""

    def __init__(self, clock: Clock, longest: float = 5.0) -> None:
        self._clock, self._longest = clock, longest
        self._began, self._due = clock.monotonic(), -math.inf

    def is_due(self) -> bool:
        """Says whether to ask now, and if so begins the next wait."""
        now = self._clock.monotonic()
        if is_due := self._due <= now:
            self._due = now + min(max(_SHORTEST, (now - self._began) / 8), self._longest)
        return is_due

    @property
    def wait(self) -> float:
        return max(1e-3, self._due - self._clock.monotonic())
