"""The one event loop on which a manager's coroutines run, and the way there from its threads."""

import asyncio
import contextlib
import inspect
import threading
from collections.abc import Callable, Coroutine
from concurrent import futures
from contextvars import ContextVar, copy_context
from types import CoroutineType
from typing import Any

from kubeclient import Cancellation, Cancelled
from kuberuntime._errors import ManagerError
from kuberuntime._threads import join_all, spawn

# For a coroutine that was cancelled, and has only its `finally` blocks to run.
UNWIND_SECONDS = 5.0


#: Collects the work that the present task gives to threads, which cancelling it does not end.
blocking_work: ContextVar[list[futures.Future[Any]] | None] = ContextVar("work", default=None)
_THREADS = 64


class _Threads(futures.ThreadPoolExecutor):
    def submit(self, *arguments: Any, **options: Any) -> futures.Future[Any]:
        future = super().submit(*arguments, **options)
        if (work := blocking_work.get()) is not None:
            work[:] = [*(each for each in work if not each.done()), future]
        return future


def is_async(function: object) -> bool:
    """Whether calling it is known to give a coroutine. A lambda's shows only in its result."""
    called = type(function).__call__ if callable(function) else None
    return any(map(inspect.iscoroutinefunction, (function, called)))


def _runs_on(loop: asyncio.AbstractEventLoop | None) -> bool:
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False


class Call(futures.Future[Any]):
    """A coroutine's outcome, which is `Cancelled` if it was cancelled.

    Unlike the future of `run_coroutine_threadsafe`, it is done only once the coroutine has ended.
    A shutdown relies on that, and so does the rule that a key never runs twice at once.
    """

    def __init__(
        self, loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, Any]
    ) -> None:
        super().__init__()
        self._loop, self._coroutine = loop, coroutine
        self._interrupted = False
        if _runs_on(loop):
            self._begin()
        else:
            loop.call_soon_threadsafe(self._begin)

    def cancel(self) -> bool:
        self.interrupt()
        return False

    def interrupt(self) -> None:
        """Cancels the task, from any thread."""
        with contextlib.suppress(RuntimeError):  # The loop is closed.
            self._loop.call_soon_threadsafe(self._cancel_task)

    def _begin(self) -> None:
        name = getattr(self._coroutine, "__qualname__", None)
        self._task = self._loop.create_task(self._run(), name=name)
        self._task.add_done_callback(self._ended)

    def _cancel_task(self) -> None:
        # Only once: a second cancellation would cut its cleanup short.
        if not self._interrupted:
            self._interrupted = True
            self._task.cancel()

    async def _run(self) -> tuple[Any, SystemExit | None]:
        try:
            return await self._coroutine, None
        except SystemExit as error:  # It would end the loop, which may be the application's.
            return None, error

    def _ended(self, task: asyncio.Task[tuple[Any, SystemExit | None]]) -> None:
        if task.cancelled():
            self._coroutine.close()  # It may never have begun.
            self.set_exception(Cancelled("the coroutine was cancelled"))
        elif (error := task.exception() or task.result()[1]) is not None:
            self.set_exception(error)
        else:
            self.set_result(task.result()[0])


class EventLoop:
    """The loop given to `use`, or else one on a thread that the first coroutine starts."""

    def __init__(self, name: str) -> None:
        self.used = False
        self._name = name
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread: threading.Thread | None = None
        self._calls: set[Call] = set()
        self._closed = False
        # Not the loop's default ones, which the user's own calls can use up.
        self._threads = _Threads(_THREADS, f"{name}-blocking")

    def use(self, loop: asyncio.AbstractEventLoop | None) -> None:
        with self._lock:
            if self._thread is None:
                self._loop = loop
            elif loop is not None:
                raise ManagerError("handlers already run on the manager's own event loop")

    @property
    def is_current(self) -> bool:
        """Whether the caller runs on it, and so must not wait for any coroutine."""
        return _runs_on(self._loop)

    def submit(
        self, coroutine: Coroutine[Any, Any, Any], cancel: Cancellation | None = None
    ) -> Call:
        """Starts `coroutine` in a copy of the caller's context variables."""
        with self._lock:
            if self._closed:
                coroutine.close()
                raise Cancelled("the manager has stopped")
            self.used = True
            call = Call(self._loop or self._start_own(), coroutine)
            self._calls.add(call)
        call.add_done_callback(lambda _: self._forget(call))
        if cancel is not None:
            withdraw = cancel.on_cancel(call.interrupt)
            call.add_done_callback(lambda _: withdraw())
        return call

    def finish(
        self, result: object, cancel: Cancellation | None = None, timeout: float | None = None
    ) -> Any:
        """What a function returned or, if that is a coroutine, what it returns on the loop."""
        if not isinstance(result, CoroutineType):
            return result
        call = self.submit(result, cancel)
        if timeout is not None and not futures.wait([call], timeout).done:
            call.cancel()
            raise TimeoutError(f"{result.__qualname__} did not end within {timeout:g} s")
        return call.result()

    async def to_thread(self, function: Callable[..., Any], *arguments: object) -> Any:
        running = self._threads.submit(copy_context().run, function, *arguments)
        return await asyncio.wrap_future(running)

    def close(self) -> bool:
        """Cancels what still runs, and ends a loop of its own. False if something would not end."""
        with self._lock:
            self._closed = True
            calls = list(self._calls)
        for call in calls:
            call.interrupt()
        ended = not futures.wait(calls, UNWIND_SECONDS).not_done
        self._threads.shutdown(wait=False)
        if self._loop is None or self._thread is None:
            return ended
        self._loop.call_soon_threadsafe(self._loop.stop)
        return not join_all([self._thread]) and ended

    def _forget(self, call: Call) -> None:
        with self._lock:
            self._calls.discard(call)

    def _start_own(self) -> asyncio.AbstractEventLoop:
        loop = self._loop = asyncio.new_event_loop()
        loop.set_default_executor(_Threads(thread_name_prefix="asyncio"))

        def run() -> None:
            # The runner cancels the tasks that user code left, and closes the default executor.
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.get_loop().run_forever()

        self._thread = spawn(f"{self._name}-loop", run)
        return loop
