"""A manager whose functions are coroutines."""

import asyncio
import sys
import threading
from datetime import timedelta

import pytest
import structlog

from informers import NotSynced
from kuberuntime import (
    LeaderElection,
    LeadershipLost,
    Manager,
    ManagerError,
    NotLeader,
    TerminalError,
    Watches,
    retry_on_conflict,
    slow_start,
)
from tests.support.runtime import OURS, Calls, config_map, fetch
from tests.support.waiting import eventually
from workqueue import FakeClock


@pytest.fixture
def manager(client):
    return Manager(client, namespace=client.namespace, listen="127.0.0.1:0")


def leading(client, **options):
    election = LeaderElection(client.namespace, "lock", "me", 3000, 2000, 1000)
    return Manager(client, namespace=client.namespace, leader_election=election, **options)


def control(manager, reconcile, **options):
    return manager.control("v1", "ConfigMap", reconcile, label_selector=OURS, **options)


def holder(client):
    return client.resource("coordination.k8s.io/v1", "Lease").get("lock")["spec"]["holderIdentity"]


class Forever:
    """A coroutine function that ends only when it is cancelled, and then needs the loop again."""

    def __init__(self):
        self.began, self.cleaned_up = threading.Event(), threading.Event()

    async def __call__(self, *_):
        self.began.set()
        try:
            await asyncio.Future()
        finally:
            await asyncio.sleep(0)
            self.cleaned_up.set()


@pytest.mark.parametrize("callers", [True, False], ids=["serve", "own loop"])
def test_every_kind_of_function_runs_on_one_loop(manager, client, config_maps, callers):
    loops = {}

    def noting(role, result=None):
        async def note(*_):
            loops[role] = asyncio.get_running_loop()
            return result

        return note

    def drive():
        eventually(lambda: loops.keys() >= {"reconcile", "hidden"})
        config_maps.patch("a", {"data": {"n": "2"}})
        config_maps.delete("a")
        assert fetch(manager, "/readyz")[0] == 200
        eventually(lambda: loops.keys() >= {"on_gone", "predicate", "handler", "task"})

    async def main():
        serving = asyncio.create_task(manager.serve())
        await asyncio.to_thread(drive)
        manager.stop()
        await serving
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert loops["reconcile"] is asyncio.get_running_loop()

    config_maps.create(config_map("a"))
    before = set(threading.enumerate())
    controller = control(
        manager,
        noting("reconcile"),
        on_gone=noting("on_gone"),
        predicate=noting("predicate", True),
        watches=[Watches(("v1", "ConfigMap"), noting("to_keys", []))],
    )
    control(manager, lambda obj: noting("hidden")(obj), name="hidden")
    controller.informer.add_handler(on_delete=noting("handler"))
    manager.add_task(noting("task"))
    manager.add_ready_check("mine", noting("check", True))
    manager.on_stop(noting("on_stop"))
    if callers:
        asyncio.run(main())
    else:
        with manager:
            drive()
    assert len(loops) == 9
    assert len(set(loops.values())) == 1
    assert set(threading.enumerate()) <= before


def test_program_without_coroutines_has_no_loop(manager, config_maps):
    seen = Calls()
    control(manager, seen)
    config_maps.create(config_map("a"))
    with manager:
        seen.next()
        assert "controller-loop" not in [thread.name for thread in threading.enumerate()]


def test_hundreds_of_workers_need_no_threads_and_are_the_most_that_run(manager):
    running, most, ended, release = set(), [0], [], asyncio.Event()

    async def work(key):
        running.add(key)
        most[0] = max(most[0], len(running))
        await release.wait()
        running.remove(key)
        ended.append(key)

    async def main():
        threads = threading.active_count()
        serving = asyncio.create_task(manager.serve())
        await asyncio.to_thread(eventually, lambda: len(running) == 300)
        assert threading.active_count() - threads < 20
        depth = {"name": "configmap", "controller": "configmap"}
        assert manager.registry.get_sample_value("workqueue_depth", depth) == 100
        release.set()
        await asyncio.to_thread(eventually, lambda: len(ended) == 400)
        manager.stop()
        await serving

    # Keys with no object go to on_gone, which spares the test 400 writes.
    controller = control(manager, work, on_gone=work, workers=300)
    for number in range(400):
        controller.enqueue(f"key-{number}")
    asyncio.run(main())
    assert most == [300]


def test_backlog_runs_in_order_each_key_in_a_context_of_its_own_until_the_stop(manager):
    keys, seen = [f"key-{number}" for number in range(3000)], []

    async def work(key):
        seen.append(structlog.contextvars.get_contextvars())
        structlog.contextvars.bind_contextvars(left_by=key)
        if key == keys[-2]:
            manager.stop()

    controller = control(manager, work, on_gone=work, workers=1)
    for key in keys:
        controller.enqueue(key)
    asyncio.run(manager.serve())
    assert seen == [
        {"controller": "configmap", "key": key, "cause": "enqueue"} for key in keys[:-1]
    ]


def test_key_that_is_added_while_it_runs_waits_for_its_own_turn(manager, config_maps):
    steps, marker_ran = Calls(), asyncio.Event()

    async def reconcile(obj):
        steps(f"{obj.name} began")
        if obj.name == "marker":
            marker_ran.set()
        else:
            await marker_ran.wait()
            steps("a ended")

    controller = control(manager, reconcile, workers=5)
    key = config_maps.create(config_map("a")).key
    with manager:
        assert steps.next() == "a began"
        controller.enqueue(key)
        config_maps.create(config_map("marker"))
        assert [steps.next() for _ in range(4)] == ["marker began", "a ended", "a began", "a ended"]


def test_results_and_errors_mean_what_they_do_on_a_thread(manager, config_maps):
    outcomes = [ValueError(), asyncio.CancelledError(), timedelta(0), TerminalError()]
    contexts = []

    async def reconcile(_):
        contexts.append(structlog.contextvars.get_contextvars())
        if isinstance(outcome := outcomes.pop(0), BaseException):
            raise outcome
        return outcome

    def count(result):
        labels = {"controller": "configmap", "result": result}
        return manager.registry.get_sample_value("controller_runtime_reconcile_total", labels)

    control(manager, reconcile)
    key = config_maps.create(config_map("a")).key
    with manager:
        eventually(lambda: count("terminal_error") == 1)
    assert [count("error"), count("requeue_after"), count("success")] == [2, 1, 0]
    causes = ("start", "retry", "retry", "timer")
    assert contexts == [{"controller": "configmap", "key": key, "cause": each} for each in causes]


def test_exit_fails_liveness_and_leaves_the_loop_running(manager, config_maps):
    seen = Calls()

    async def reconcile(obj):
        seen(obj.name)
        sys.exit()

    control(manager, reconcile)
    with manager:
        for name in "ab":
            config_maps.create(config_map(name))
            assert seen.next() == name
        eventually(lambda: "died: configmap-worker" in fetch(manager, "/livez")[1])


def test_plain_on_gone_does_not_run_on_the_loop(manager):
    threads = Calls()
    controller = control(manager, Forever(), on_gone=lambda _: threads(threading.current_thread()))
    controller.enqueue("gone")
    with manager:
        assert threads.next().name != "controller-loop"


def test_read_of_a_cache_that_has_not_synced_raises(manager, config_maps):
    errors = Calls()

    async def reconcile(_):
        with pytest.raises(NotSynced) as error:
            manager.informers.informer("absent.test/v1", "Widget").list()
        errors(error.value)

    control(manager, reconcile)
    config_maps.create(config_map("a"))
    with manager:
        assert "a coroutine cannot wait" in str(errors.next())


def test_cancelled_serve_lets_a_reconcile_finish_then_releases_the_lease(client, config_maps):
    manager, began, task = leading(client), threading.Event(), Forever()

    async def reconcile(_):
        began.set()
        await asyncio.to_thread(manager.stopping.wait)
        await config_maps.aio.create(config_map("last-write", labels={}))

    async def main():
        serving = asyncio.create_task(manager.serve())
        await asyncio.to_thread(lambda: began.wait() and task.began.wait())
        serving.cancel()
        await serving

    control(manager, reconcile)
    manager.add_task(task)
    config_maps.create(config_map("a"))
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert config_maps.get("last-write")
    assert (holder(client), task.cleaned_up.is_set(), manager.failure) == ("", True, None)


def test_second_cancellation_cancels_the_reconciles(client, config_maps):
    manager, reconcile = (
        Manager(client, namespace=client.namespace, shutdown_timeout=600),
        Forever(),
    )

    async def main():
        serving = asyncio.create_task(manager.serve())
        await asyncio.to_thread(reconcile.began.wait)
        serving.cancel()
        await asyncio.to_thread(manager.stopping.wait)
        assert not reconcile.cleaned_up.is_set()
        serving.cancel()
        await asyncio.wait([serving])
        assert (serving.cancelled(), reconcile.cleaned_up.is_set()) == (True, True)

    control(manager, reconcile)
    config_maps.create(config_map("a"))
    asyncio.run(main())


def test_application_that_ends_without_a_word_still_stops_the_manager(client, config_maps):
    manager, reconcile, handler = leading(client), Forever(), Forever()

    async def main():
        serving = asyncio.create_task(manager.serve())
        await asyncio.to_thread(reconcile.began.wait)
        config_maps.patch("a", {"data": {"n": "2"}})
        await asyncio.to_thread(handler.began.wait)
        return serving

    control(manager, reconcile, predicate=lambda *_: False).informer.add_handler(on_update=handler)
    config_maps.create(config_map("a"))
    assert asyncio.run(main()).cancelled()
    assert (holder(client), manager.failure, handler.cleaned_up.is_set()) == ("", None, True)


def test_reconcile_that_outlasts_the_shutdown_timeout_is_cancelled(client, config_maps):
    manager, reconcile = leading(client, shutdown_timeout=0.05), Forever()
    control(manager, reconcile)
    config_maps.create(config_map("a"))
    with pytest.raises(ManagerError, match=r"did not stop .* while reconciling .*/a"), manager:
        assert reconcile.began.wait(60)
    assert (reconcile.cleaned_up.is_set(), holder(client)) == (True, "me")


def test_lost_lease_cancels_reconciles_at_once_and_ends_serve(client, config_maps):
    clock, reconcile = FakeClock(), Forever()
    manager = leading(client, clock=clock, shutdown_timeout=600)

    async def main():
        serving = asyncio.create_task(manager.serve())
        await asyncio.to_thread(reconcile.began.wait)
        clock.advance(2000)
        with pytest.raises(LeadershipLost):
            await serving
        assert reconcile.cleaned_up.is_set()

    control(manager, reconcile)
    config_maps.create(config_map("a"))
    asyncio.run(main())
    with pytest.raises(NotLeader):
        config_maps.delete("a")


def test_retry_on_conflict_awaits_each_try(config_maps):
    stale = config_maps.create(config_map("a"))
    bodies = [stale, config_maps.patch("a", {"data": {"n": "2"}})]

    async def change():
        return await config_maps.aio.update({**bodies.pop(0), "data": {"n": "3"}})

    assert asyncio.run(retry_on_conflict(change))["data"] == {"n": "3"}


def test_slow_start_refuses_a_coroutine():
    with pytest.raises(TypeError, match="cannot be an async def"):
        slow_start([1], Forever())
