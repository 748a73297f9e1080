"""How often to ask for what no watch shows."""

import math

from workqueue import Clock

_SHORTEST = 0.1


class Poll:
    """The longer something has been waited for, the less often it is asked after."""

    def __init__(self, clock: Clock, longest: float = 5.0) -> None:
        self._clock, self._longest = clock, longest
        self._began, self._due = clock.monotonic(), -math.inf

    def is_due(self) -> bool:
        """If so, the next wait begins."""
        now = self._clock.monotonic()
        if is_due := self._due <= now:
            self._due = now + min(max(_SHORTEST, (now - self._began) / 8), self._longest)
        return is_due

    @property
    def wait(self) -> float:
        return max(1e-3, self._due - self._clock.monotonic())
