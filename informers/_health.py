"""How an informer is doing."""

from dataclasses import dataclass


class NotSynced(TimeoutError):
    """A wait for the first list gave up. The message names each informer that lacks it, and why."""


@dataclass(frozen=True)
class InformerHealth:
    """What probes and metrics need to know."""

    synced: bool
    """The cache has held a whole list."""
    alive: bool
    """None of the informer's threads has died. An unreachable server does not change it."""
    failing_for: float
    """Seconds since the informer began to fail, or 0 while it works."""
    last_error: str | None
    """Why it is failing, or None while it works."""
    relists: int
    """Lists after the first."""
    unreadable: int = 0
    """Objects that readers do not see, because the transform fails on them."""
    no_such_kind: bool = False
    """The kind is missing from a built-in API group, so no CRD can bring it."""
