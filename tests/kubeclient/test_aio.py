import asyncio
import contextvars
import threading

import pytest

from kubeclient import Cancellation, Cancelled, NotFound, ObjectMeta
from tests.support.gadgets import Gadget, Spec
from tests.support.scripted import silence


def verbs(resource):
    return {name for name in dir(resource) if name[0] != "_" and callable(getattr(resource, name))}


def test_every_verb_has_its_awaitable(maps, gadgets):
    assert verbs(maps.aio) == verbs(maps) == verbs(gadgets) == verbs(gadgets.aio)


def test_verbs_run_at_once_and_raise_as_the_blocking_ones_do(client, maps):
    async def main():
        await asyncio.gather(*(maps.aio.create({"metadata": {"name": name}}) for name in "abc"))
        await maps.aio.delete("b")
        with pytest.raises(NotFound):
            await maps.aio.get("b")
        return [page[0].name async for page in maps.aio.pages(client.namespace, page_size=1)]

    assert asyncio.run(main()) == ["a", "c"]


def test_typed_watch_and_wait_see_a_write_from_the_same_loop(client, gadgets):
    async def main():
        first = await gadgets.aio.create(Gadget(metadata=ObjectMeta(name="g"), spec=Spec()))
        waiting = asyncio.create_task(gadgets.aio.wait_for("g", lambda g: g.spec.replicas == 2))
        since = first.resource_version
        async with gadgets.aio.watch(client.namespace, resource_version=since) as watch:
            first.spec.replicas = 2
            updated = await gadgets.aio.update(first)
            assert (await anext(watch)).object == updated == await waiting

    asyncio.run(main())


@pytest.mark.parametrize("verb", [lambda aio: aio.get("a"), lambda aio: anext(aio.watch())])
def test_cancelling_the_task_closes_its_connection(server, verb):
    arrived, closed = threading.Event(), threading.Event()

    def hold(request):
        arrived.set()
        silence(request)
        closed.set()

    async def main(aio):
        task = asyncio.create_task(verb(aio))
        assert await asyncio.to_thread(arrived.wait, 60)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    server.default = hold
    with server.client(timeout=600) as client:
        asyncio.run(main(client.resource("v1", "ConfigMap").aio))
        assert closed.wait(60)


def test_hooks_see_the_context_of_the_task(client, maps):
    task_name, seen = contextvars.ContextVar("task_name"), []
    client.add_write_guard(lambda: seen.append(task_name.get()))

    async def main():
        task_name.set("mine")
        await maps.aio.create({"metadata": {"name": "a"}})

    asyncio.run(main())
    assert seen == ["mine"]


def test_cancellation_and_a_closed_client_raise_cancelled(client, maps):
    cancel = Cancellation()
    asyncio.run(maps.aio.list(client.namespace, cancel=cancel))
    assert not cancel.cancelled
    cancel.cancel()
    with pytest.raises(Cancelled):
        asyncio.run(maps.aio.get("a", cancel=cancel))
    client.close()
    with pytest.raises(Cancelled):
        asyncio.run(maps.aio.get("a"))
