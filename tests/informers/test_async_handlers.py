"""Handlers that are coroutines, with no manager."""

import asyncio

import pytest
from structlog.testing import capture_logs

from informers import follow
from kubeclient import Cancellation
from tests.support.waiting import eventually


async def nothing(*_):
    pass


def test_calls_run_in_order_on_the_loop_that_added_the_handler(factory, maps):
    async def main():
        loop, steps = asyncio.get_running_loop(), asyncio.Queue()

        async def note(obj):
            steps.put_nowait(("began", obj["data"]["v"], asyncio.get_running_loop() is loop))
            await asyncio.to_thread(maps.put, "a", "2")
            steps.put_nowait("ended")

        maps.informer(factory).add_handler(on_add=note, on_update=lambda old, new: note(new))
        factory.start()
        return [await steps.get() for _ in range(4)]

    maps.put("a", "1")
    assert asyncio.run(main()) == [("began", "1", True), "ended", ("began", "2", True), "ended"]


def test_stop_cancels_a_handler_and_a_blocking_wait_for_it_is_refused(factory, maps):
    async def main():
        began, cancelled = asyncio.Event(), asyncio.Event()

        async def forever(_):
            began.set()
            try:
                await asyncio.Future()
            finally:
                cancelled.set()

        maps.informer(factory).add_handler(on_add=forever)
        factory.start()
        await began.wait()
        with pytest.raises(RuntimeError, match="would block the loop"):
            factory.wait_for_sync()
        factory.stop()
        return await cancelled.wait()

    maps.put("a")
    assert asyncio.run(main())


def test_coroutine_with_no_loop_is_refused_or_if_hidden_logged(factory, maps):
    informer = maps.informer(factory)
    with pytest.raises(TypeError, match="needs an event loop"):
        informer.add_handler(on_add=nothing)
    informer.add_handler(on_add=lambda obj: nothing(obj))
    maps.put("a")
    with capture_logs() as logs:
        factory.start()
        eventually(lambda: "needs an event loop" in str(logs))


def test_functions_that_run_on_the_watchs_thread_cannot_be_async(factory, kube_client, maps):
    with pytest.raises(TypeError, match=r"transform .* cannot be an async def"):
        maps.informer(factory, transform=nothing)
    with pytest.raises(TypeError, match="cannot be an async def"):
        maps.informer(factory).add_index("name", nothing)
    callbacks = dict.fromkeys(("on_update", "on_delete", "on_error"), nothing)
    followed = maps.put("a")
    maps.delete("a")
    with pytest.raises(TypeError, match="takes no async def"):
        follow(kube_client, [followed], cancel=Cancellation(), **callbacks)
