"""How an `async def` handler gets from its informer's thread to an event loop."""

import inspect
import sys
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

# Starts a coroutine on an event loop, from another thread.
RunAsync = Callable[[Coroutine[Any, Any, Any]], Future[Any]]

NO_LOOP = (
    "an async handler needs an event loop: add it from a coroutine, "
    "give the factory run_async=, or use a manager's informers"
)


def is_async(function: object) -> bool:
    """Also for an object whose `__call__` is. A lambda's coroutine shows only in its result."""
    return inspect.iscoroutinefunction(function) or (
        callable(function) and inspect.iscoroutinefunction(type(function).__call__)
    )


def refuse_async(**functions: object) -> None:
    for role, function in functions.items():
        if is_async(function):
            raise TypeError(f"{role} runs on the watch's thread, so it cannot be an async def")


def running_loop() -> "AbstractEventLoop | None":
    if "asyncio" not in sys.modules:  # It is slow to import, and no loop runs without it.
        return None
    import asyncio

    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def on_callers_loop() -> RunAsync | None:
    if (loop := running_loop()) is None:
        return None
    import asyncio

    return partial(asyncio.run_coroutine_threadsafe, loop=loop)
