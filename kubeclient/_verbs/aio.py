"""The verbs as awaitables. Each runs the blocking verb on a thread, over the same connections."""

import contextlib
import contextvars
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future
from functools import partial, wraps
from typing import Any, Generic, ParamSpec, Self, TypeVar

from kubeclient._cancel import Cancellation
from kubeclient._http.call import Background
from kubeclient._verbs.reader import ListT, ObjectT, SubresourceT
from kubeclient._verbs.verbs import BodyT, Verbs

P = ParamSpec("P")
R = TypeVar("R")
EventT = TypeVar("EventT")

Submit = Callable[[Callable[[], Any]], Future[Any]]


class AsyncVerbs(Generic[ObjectT, ListT, EventT, BodyT, SubresourceT]):
    """A resource's `aio`. Cancelling the task that awaits a verb cancels its request."""

    def __init__(
        self, resource: Verbs[ObjectT, ListT, Iterable[EventT], BodyT, SubresourceT], submit: Submit
    ) -> None:
        self.get = _awaitable(resource.get, submit)
        self.list = _awaitable(resource.list, submit)
        self.create = _awaitable(resource.create, submit)
        self.update = _awaitable(resource.update, submit)
        self.apply = _awaitable(resource.apply, submit)
        self.patch = _awaitable(resource.patch, submit)
        self.patch_status = _awaitable(resource.patch_status, submit)
        self.delete = _awaitable(resource.delete, submit)
        self.delete_collection = _awaitable(resource.delete_collection, submit)
        self.wait_for = _awaitable(resource.wait_for, _on_own_thread)
        self.wait_for_deletion = _awaitable(resource.wait_for_deletion, _on_own_thread)
        self.pages = _iterable(resource.pages)
        self.watch = _iterable(resource.watch)


class AsyncStream(Generic[R]):
    """For `async for`, which sends the request. Leaving an `async with` block ends it."""

    def __init__(self, items: AsyncGenerator[R, None]) -> None:
        self._items = items

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> R:
        return await anext(self._items)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._items.aclose()


def _awaitable(verb: Callable[P, R], submit: Submit) -> Callable[P, Coroutine[Any, Any, R]]:
    @wraps(verb)
    async def call(*args: P.args, **options: P.kwargs) -> R:
        with _cancelled_on_exit(options):
            return await _run(partial(verb, *args, **options), submit)

    return call


def _iterable(verb: Callable[P, Iterable[R]]) -> Callable[P, AsyncStream[R]]:
    async def items(*args: P.args, **options: P.kwargs) -> AsyncGenerator[R, None]:
        def blocking() -> Iterator[R]:
            yield from verb(*args, **options)

        with _cancelled_on_exit(options):
            step = partial(next, blocking(), None)
            while (item := await _run(step, _on_own_thread)) is not None:
                yield item

    @wraps(verb)
    def call(*args: P.args, **options: P.kwargs) -> AsyncStream[R]:
        return AsyncStream(items(*args, **options))

    return call


@contextlib.contextmanager
def _cancelled_on_exit(options: dict[str, Any]) -> Iterator[None]:
    """Puts a cancellation into `options`, which also follows the one that the caller gave."""
    given, own = options.get("cancel"), Cancellation()
    options["cancel"] = own
    with contextlib.ExitStack() as stack:
        if given is not None:
            stack.callback(given.on_cancel(own.cancel))
        stack.callback(own.cancel)
        yield


def _run(work: Callable[[], R], submit: Submit) -> Awaitable[R]:
    """Hooks and logs see the caller's context variables, as they do in a blocking call."""
    import asyncio  # It is slow to import, and whoever awaits has done so already.

    return asyncio.wrap_future(submit(partial(contextvars.copy_context().run, work)))


def _on_own_thread(work: Callable[[], R]) -> Future[R]:
    """For what can last minutes, and must not keep a request from the shared threads."""
    return Background("stream", work).outcome
