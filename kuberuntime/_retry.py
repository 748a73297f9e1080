"""Optimistic concurrency."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import tenacity

from kubeclient import Conflict
from kuberuntime._loop import is_async

R = TypeVar("R")


def retry_on_conflict(change: Callable[[], R], *, attempts: int = 8) -> R:
    """Calls `change` until it does not raise Conflict, at most `attempts` times.

    `change` must read the object from the server, not from a cache, each time before it writes.
    If it is an `async def`, await the result.
    """
    flavour: Any = tenacity.AsyncRetrying if is_async(change) else tenacity.Retrying
    retrying = flavour(
        retry=tenacity.retry_if_exception_type(Conflict),
        wait=tenacity.wait_random_exponential(multiplier=0.01, max=0.5),
        stop=tenacity.stop_after_attempt(attempts),
        reraise=True,
    )
    return cast(R, retrying(change))
