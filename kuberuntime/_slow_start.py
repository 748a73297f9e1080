"""Many similar requests, without repeating one that is bound to fail."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from dataclasses import dataclass
from types import CoroutineType
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Attempt(Generic[T, R]):
    """What the action returned for one item, or what it raised."""

    item: T
    result: R | None = None
    error: Exception | None = None


def slow_start(
    items: Iterable[T],
    action: Callable[[T], R],
    *,
    executor: Executor | None = None,
    max_workers: int = 16,
) -> tuple[list[Attempt[T, R]], list[T]]:
    """Runs `action` on concurrent batches of 1, 2, 4... items, until a batch has an error.

    A quota that refuses everything thus costs one request. Returns the attempts, in the order of
    `items`, and the items that were not tried. Without an `executor`, up to `max_workers` threads
    live for the length of the call.
    """

    def attempt(item: T) -> Attempt[T, R]:
        try:
            result = action(item)
        except Exception as error:
            return Attempt(item, error=error)
        if isinstance(result, CoroutineType):
            result.close()
            raise TypeError("slow_start runs its action on threads, so it cannot be an async def")
        return Attempt(item, result=result)

    untried = list(items)
    attempts: list[Attempt[T, R]] = []
    with ExitStack() as stack:
        if executor is None:
            executor = stack.enter_context(ThreadPoolExecutor(max_workers, "slow-start"))
        size = 1
        while untried:
            batch, untried = untried[:size], untried[size:]
            # In the caller's context, so that a reconcile's timeout and logs cover the action.
            pairs = [(copy_context(), item) for item in batch]
            finished = list(executor.map(lambda pair: pair[0].run(attempt, pair[1]), pairs))
            attempts += finished
            if any(each.error is not None for each in finished):
                break
            size *= 2
    return attempts, untried
