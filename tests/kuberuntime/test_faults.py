"""Reconcile functions and wiring that go wrong."""

import asyncio
from datetime import timedelta
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from informers import NotSynced
from kuberuntime import Manager, ManagerError
from tests.support.runtime import OURS, Calls, config_map
from tests.support.waiting import eventually
from workqueue import ExponentialLimiter, FakeClock


@pytest.fixture
def manager(client):
    return Manager(client, namespace=client.namespace)


def control(manager, reconcile, **options):
    return manager.control("v1", "ConfigMap", reconcile, label_selector=OURS, **options)


@pytest.mark.parametrize("seconds", [0, -30, 1e-6])
def test_asking_again_at_once_slows_down_until_it_stops(client, config_maps, seconds):
    clock, times = FakeClock(), Calls()
    manager = Manager(client, namespace=client.namespace, clock=clock)
    asked = [seconds] * 10 + [7, seconds, 60]

    def reconcile(_):
        times(clock.monotonic())
        return timedelta(seconds=asked.pop(0))

    control(manager, reconcile)
    config_maps.create(config_map("a"))
    with manager:
        assert times.next() == 0
        for delay in (0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1, 1, 7, 0.005):
            clock.wait_for_waiters()
            clock.advance(delay * 0.9)
            clock.wait_for_waiters()
            clock.advance(delay * 0.2)
            assert times.next() == clock.monotonic()


@pytest.mark.parametrize(
    "error", [asyncio.CancelledError(), BaseExceptionGroup("tasks", [asyncio.CancelledError()])]
)
def test_error_that_is_no_exception_is_retried_by_the_only_worker(manager, config_maps, error):
    seen = Calls()

    def reconcile(obj):
        seen(obj.name)
        raise error

    control(manager, reconcile)
    config_maps.create(config_map("a"))
    with manager:
        assert [seen.next(), seen.next()] == ["a", "a"]


def test_conflict_that_does_not_clear_becomes_a_warning(client, config_maps):
    stale = config_maps.create(config_map("a")).to_dict()
    config_maps.patch("a", {"data": {"n": "2"}})
    with capture_logs() as logs:
        manager = Manager(client, namespace=client.namespace)
        control(manager, lambda _: config_maps.update(stale), limiter=ExponentialLimiter(0.001))
        with manager:
            first, *_ = eventually(lambda: [x for x in logs if x["log_level"] == "warning"])
    assert (first["key"], first["retries"]) == (f"{client.namespace}/a", 7)
    assert "has been modified" in first["error"]


def test_informer_first_asked_for_in_a_reconcile_answers_from_a_whole_list(
    manager, client, config_maps
):
    seen = Calls()

    def reconcile(obj):
        secrets = manager.informers.informer("v1", "Secret", namespace=obj.namespace)
        seen(secrets.get(obj.key))
        try:
            seen(manager.informers.informer("absent.test/v1", "Widget").list())
        except NotSynced as error:
            seen(error)

    control(manager, reconcile)
    client.resource("v1", "Secret").create({"metadata": {"name": "a"}})
    config_maps.create(config_map("a"))
    with manager:
        assert seen.next().name == "a"
        assert "is its CRD installed?" in str(seen.next())
        assert manager.informers.informer("absent.test/v1", "Widget").list() == []


def test_misspelt_kind_ends_the_manager_with_a_suggestion(manager):
    control(manager, print, owns=[("apps/v1", "Statefulset")])
    with pytest.raises(ManagerError, match="did you mean 'StatefulSet' in 'apps/v1'"):
        manager.run()


def test_unreadable_object_is_not_reconciled_and_is_gone_only_once_deleted(manager, config_maps):
    seen, gone = Calls(), Calls()
    controller = control(
        manager,
        lambda slim: seen(slim.n),
        transform=lambda obj: SimpleNamespace(key=obj.key, n=int(obj["data"]["n"])),
        on_gone=gone,
    )
    key = config_maps.create(config_map("a", {"n": "1"})).key
    with manager:
        assert seen.next() == 1
        config_maps.patch("a", {"data": {"n": "x"}})
        sample = manager.registry.get_sample_value
        eventually(lambda: sample("informer_unreadable_objects", {"kind": "ConfigMap"}) == 1)
        controller.enqueue(key)
        config_maps.create(config_map("marker", {"n": "2"}))
        assert seen.next() == 2
        assert gone.none_waiting()
        config_maps.delete("a")
        assert gone.next() == key
