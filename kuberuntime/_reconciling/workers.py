"""The workers that drain a controller's queue: threads, or coroutines on the event loop."""

import asyncio
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from types import CoroutineType
from typing import Any

from kuberuntime._log import log
from kuberuntime._loop import blocking_work, is_async
from kuberuntime._reconciling.turn import Turn
from kuberuntime._reconciling.turns import Turns
from kuberuntime._runtime import Runtime
from kuberuntime._threads import spawn
from workqueue import ShutDown


class Workers:
    """The running side of a controller, which only its manager sees."""

    def __init__(self, turns: Turns, count: int, runtime: Runtime) -> None:
        self.name, self.turns = turns.name, turns
        self.threads: list[threading.Thread] = []
        self._reconciler = turns.reconciler
        self._count = count
        self._runtime = runtime
        self._stopping = runtime.stopping
        self._coroutine_exited = False
        self._log = log.bind(controller=self.name)

    def start(self) -> None:
        if is_async(self._reconciler.functions.reconcile):
            self.threads.append(spawn(f"{self.name}-dispatcher", self._dispatch))
        else:
            for index in range(self._count):
                self.threads.append(spawn(f"{self.name}-worker-{index}", self._work))
        self._log.info("workers started", workers=self._count)

    def dead(self) -> list[str]:
        """The workers that have ended. Before a shutdown, none should have."""
        names = [thread.name for thread in self.threads if not thread.is_alive()]
        return [*names, f"{self.name}-worker"] if self._coroutine_exited else names

    def _work(self) -> None:
        self._runtime.enter()
        while not self._stopping.cancelled:
            try:
                turn = self.turns.take()
            except ShutDown:
                return
            turn.thread = threading.get_ident()
            self.turns.end(turn, self._run_here)

    def _run_here(self, turn: Turn) -> Any:
        try:
            self._reconciler.run(turn, partial(self._call_here, turn)).send(None)
        except StopIteration as end:
            return end.value

    async def _call_here(
        self, turn: Turn, function: Callable[..., object], *arguments: object
    ) -> object:
        result = function(*arguments)
        if not isinstance(result, CoroutineType):
            return result
        # A lambda or a decorator can hide an `async def`.
        withdraw = self._runtime.aborting.on_cancel(turn.cancellation.cancel)
        try:
            return self._runtime.loop.finish(result, turn.cancellation)
        finally:
            withdraw()

    def _dispatch(self) -> None:
        """Keeps up to `count` coroutines on the loop, and ends when the last of them has."""
        runtime = self._runtime
        runtime.enter()
        # Taken before a key is, so that keys wait in the queue, where they merge and have priority.
        slots = threading.Semaphore(self._count)

        def begin(turn: Turn) -> None:
            turn.coroutine = self._reconciler.run(turn, self._call_on_loop)
            call = turn.context.run(runtime.loop.submit, turn.coroutine, runtime.aborting)
            turn.cancellation.on_cancel(call.interrupt)
            call.add_done_callback(partial(ended, turn))

        def ended(turn: Turn, call: Future[Any]) -> None:
            slot_reused = False
            try:
                self.turns.end(turn, lambda _: call.result())
                # Waking this thread for a key that already waits costs more than most reconciles.
                if runtime.loop.is_current and not self._stopping.cancelled:
                    with suppress(TimeoutError, ShutDown):
                        begin(self.turns.take(timeout=0))
                        slot_reused = True
            except SystemExit:
                self._log.error("reconcile exited", key=turn.key, exception=traceback.format_exc())
                self._coroutine_exited = True
            finally:
                if not slot_reused:
                    slots.release()

        while slots.acquire() and not self._stopping.cancelled:
            try:
                begin(self.turns.take())
            except ShutDown:
                break
        for _ in range(self._count - 1):
            slots.acquire()

    async def _call_on_loop(self, function: Callable[..., Any], *arguments: object) -> object:
        work: list[Future[Any]] = []
        blocking_work.set(work)
        try:
            if function is self._reconciler.functions.reconcile or is_async(function):
                return await function(*arguments)
            # A plain function may block, so it never runs on the loop.
            result = await self._runtime.loop.to_thread(function, *arguments)
            return await result if isinstance(result, CoroutineType) else result
        except asyncio.CancelledError:
            # A thread cannot be cancelled, and the key must not get its next turn beside it.
            if not self._runtime.aborting.cancelled:
                await asyncio.gather(*map(asyncio.wrap_future, work), return_exceptions=True)
            raise
