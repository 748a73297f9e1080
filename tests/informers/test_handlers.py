import sys
import threading
from datetime import timedelta

import pytest
from structlog.testing import capture_logs

from informers import InformerFactory, NotSynced
from tests.support.informing import Recorder, informer_threads
from tests.support.waiting import eventually
from workqueue import FakeClock


def test_late_handler_gets_the_current_contents_and_then_changes(factory, maps):
    maps.put("a")
    informer = maps.informer(factory)
    factory.start()
    maps.put("a", "2")
    assert informer.catch_up().wait(60)

    seen = Recorder(informer)
    maps.put("a", "3")

    eventually(lambda: seen.events == [("add", "a", "2"), ("update", "a", "3")])
    assert seen.registration.has_synced


def test_on_list_takes_the_first_list_in_place_of_on_add(factory, maps):
    maps.put("old")
    listed = []
    seen = Recorder(maps.informer(factory), on_list=lambda obj: listed.append(obj.name))
    factory.start()
    factory.wait_for_sync(60)
    maps.put("new")
    eventually(lambda: seen.events == [("add", "new", "1")])
    assert listed == ["old"]


def test_wait_for_sync_waits_for_handlers_to_see_the_first_list(factory, maps):
    maps.put("a")
    release = threading.Event()
    informer = maps.informer(factory)
    registration = informer.add_handler(on_add=lambda _: release.wait(60))
    factory.start()
    eventually(lambda: informer.has_synced)

    with pytest.raises(NotSynced, match=r"ConfigMap .* a handler is still working"):
        factory.wait_for_sync(0.05)
    assert not registration.has_synced

    release.set()
    factory.wait_for_sync(60)
    assert registration.has_synced


def test_slow_and_failing_handlers_hold_up_nobody(factory, maps):
    release = threading.Event()
    calls = []

    def fail(obj):
        calls.append(obj.name)
        raise RuntimeError("broken")

    informer = maps.informer(factory)
    informer.add_handler(on_add=lambda _: release.wait(60))
    informer.add_handler(on_add=fail)
    seen = Recorder(informer)
    with capture_logs() as logs:
        factory.start()
        for name in "abc":
            maps.put(name)
        eventually(lambda: len(seen.events) == len(calls) == 3)
    release.set()

    assert "RuntimeError: broken" in next(log["exception"] for log in logs if "exception" in log)
    assert informer.health().alive


def test_stuck_handler_gets_the_net_effect_past_its_backlog(factory, maps):
    maps.put("a", "0")
    release = threading.Event()
    informer = maps.informer(factory)
    stuck = Recorder(informer, on_list=lambda _: release.wait(60), backlog=2)
    prompt = Recorder(informer)
    factory.start()
    eventually(lambda: prompt.events)

    for value in "123456":
        maps.put("a", value)
    maps.put("brief")
    maps.delete("brief")
    maps.put("last")
    eventually(lambda: prompt.events[-1][1] == "last")
    release.set()

    eventually(lambda: len(stuck.events) == 4)
    assert stuck.events == [*(("update", "a", value) for value in "126"), ("add", "last", "1")]
    assert len(prompt.events) == 10


def test_removed_handler_hears_no_more_and_its_thread_ends(factory, maps):
    informer = maps.informer(factory)
    kept = Recorder(informer)
    factory.start()
    factory.wait_for_sync(60)
    before = informer_threads()

    removed = Recorder(informer)
    removed.registration.remove()
    removed.registration.remove()
    maps.put("a")

    eventually(lambda: kept.events and informer_threads() <= before)
    assert removed.events == []


def test_handler_can_remove_itself(factory, maps):
    maps.put("a")
    maps.put("b")
    calls = []
    informer = maps.informer(factory)
    registration = informer.add_handler(on_add=lambda obj: calls.append(registration.remove()))
    before = informer_threads()
    factory.start()
    factory.wait_for_sync(60)
    eventually(lambda: len(informer_threads() - before) == 1)
    assert len(calls) == 1


def test_resync_replays_the_cache_without_a_request(kube_client, maps):
    maps.put("a")
    clock = FakeClock()
    with InformerFactory(kube_client, clock=clock) as factory:
        seen = Recorder(maps.informer(factory, resync=timedelta(hours=1)))
        maps.informer(factory, resync=30)
        factory.start()
        factory.wait_for_sync(60)
        maps.put("a", "2")
        eventually(lambda: len(seen.events) == 2)
        requests = []
        kube_client.add_observer(lambda *request: requests.append(request))

        for count in (3, 4):
            clock.wait_for_waiters(1)
            clock.advance(30)
            eventually(lambda count=count: len(seen.events) == count)

        assert seen.events[2:] == [("resync", "a", "2")] * 2
        assert requests == []


@pytest.mark.parametrize("where", ["transform", "handler"])
def test_dead_thread_shows_in_the_health(factory, maps, where):
    maps.put("a")
    informer = maps.informer(factory, transform=sys.exit if where == "transform" else None)
    informer.add_handler(on_add=sys.exit)
    factory.start()
    with pytest.raises(NotSynced, match="threads died"):
        factory.wait_for_sync(60)
    assert not informer.health().alive
