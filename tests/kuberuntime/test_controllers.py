import threading
from dataclasses import dataclass
from datetime import timedelta

import pytest
from structlog.testing import capture_logs

from informers import InformerFactory
from kuberuntime import (
    Manager,
    ManagerError,
    TerminalError,
    Watches,
    generation_changed,
    owner_reference,
)
from tests.support.runtime import OURS, Calls, config_map, deployment
from tests.support.waiting import eventually
from workqueue import ExponentialLimiter, FakeClock


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def manager(client, clock):
    return Manager(client, namespace=client.namespace, clock=clock)


def control(manager, reconcile, **options):
    return manager.control("v1", "ConfigMap", reconcile, label_selector=OURS, **options)


def sample(manager, name, **labels):
    if name.startswith("workqueue_"):
        labels["name"] = "configmap"
    return manager.registry.get_sample_value(name, {"controller": "configmap", **labels})


def results(manager, result):
    return sample(manager, "controller_runtime_reconcile_total", result=result)


def errors(manager):
    names = ("reconcile_errors_total", "terminal_reconcile_errors_total")
    return [sample(manager, f"controller_runtime_{name}") for name in names]


def secret(name, **metadata):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, **metadata}}


def test_reconcile_sees_each_state_and_on_gone_sees_the_end(manager, config_maps):
    seen, gone = Calls(), Calls()
    control(manager, seen, on_gone=gone)
    config_maps.create(config_map("a", {"n": "1"}))
    with manager:
        assert seen.next()["data"] == {"n": "1"}
        config_maps.patch("a", {"data": {"n": "2"}})
        assert seen.next()["data"] == {"n": "2"}
        config_maps.delete("a")
        assert gone.next() == f"{manager.client.namespace}/a"
    assert seen.none_waiting()


def test_failure_backs_off_and_a_timedelta_looks_again(manager, config_maps, clock):
    times = Calls()
    outcomes = [RuntimeError("one"), RuntimeError("two"), timedelta(seconds=50), KeyError(), None]

    def reconcile(_):
        times(clock.monotonic())
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    control(manager, reconcile, limiter=ExponentialLimiter(1, 100))
    config_maps.create(config_map("a"))
    with manager:
        assert times.next() == 0
        for delay in (1, 2, 50, 1):
            clock.wait_for_waiters()
            due = clock.monotonic() + delay
            clock.advance(delay - 0.5)
            clock.wait_for_waiters()
            clock.advance(0.5)
            assert times.next() == due
    assert [results(manager, each) for each in ("error", "requeue_after", "success")] == [3, 1, 1]
    assert errors(manager) == [3, 0]


@pytest.mark.parametrize("fault", ["hopeless", "must return None or a timedelta, not int"])
def test_terminal_error_waits_for_the_next_change(manager, config_maps, fault):
    def reconcile(_):
        if fault == "hopeless":
            raise TerminalError(fault)
        return 30

    config_maps.create(config_map("a"))
    with capture_logs() as logs:
        control(manager, reconcile)
        with manager:
            eventually(lambda: results(manager, "terminal_error") == 1)
            config_maps.patch("a", {"data": {"n": "2"}})
            eventually(lambda: results(manager, "terminal_error") == 2)
    assert sample(manager, "workqueue_retries_total") == 0
    assert errors(manager) == [2, 2]
    assert any(fault in entry.get("error", "") for entry in logs)


def test_real_change_overtakes_the_first_list(manager, config_maps):
    seen, proceed = Calls(), threading.Event()

    def reconcile(obj):
        seen(obj.name)
        proceed.wait(60)

    control(manager, reconcile)
    for name in "abcde":
        config_maps.create(config_map(name))
    with manager:
        seen.next()
        config_maps.create(config_map("new"))
        eventually(lambda: sample(manager, "workqueue_depth") == 5)
        proceed.set()
        assert seen.next() == "new"


def test_resync_passes_the_predicate_and_queues_behind_real_work(manager, config_maps, clock):
    seen, proceed = Calls(), threading.Event()

    def reconcile(obj):
        seen(obj.name)
        proceed.wait(60)

    control(manager, reconcile, resync=600, predicate=lambda old, new: False)
    config_maps.create(config_map("old"))
    with manager:
        assert seen.next() == "old"
        clock.wait_for_waiters()
        clock.advance(600)
        eventually(lambda: sample(manager, "workqueue_adds_total") == 2)
        config_maps.create(config_map("new"))
        eventually(lambda: sample(manager, "workqueue_adds_total") == 3)
        proceed.set()
        assert [seen.next(), seen.next()] == ["new", "old"]


def test_generation_changed_ignores_labels_but_not_spec_or_deletion(manager, client):
    seen, deployments = Calls(), client.resource("apps/v1", "Deployment")
    manager.control("apps/v1", "Deployment", seen, predicate=generation_changed)
    deployments.create(deployment("web", "one"))
    with manager:
        assert seen.next().generation == 1
        deployments.patch("web", {"metadata": {"labels": {"a": "b"}}})
        deployments.create(deployment("marker", "one"))
        assert seen.next().name == "marker"
        deployments.patch("web", {"spec": {"paused": True}})
        assert seen.next()["spec"]["paused"]
        deployments.patch("web", {"metadata": {"finalizers": ["example.com/hold"]}})
        deployments.delete("web")
        assert seen.next().deletion_timestamp
        deployments.patch("web", {"metadata": {"finalizers": None}})


def test_child_reconciles_its_controller_and_no_other_owner(manager, client, config_maps):
    seen, secrets = Calls(), client.resource("v1", "Secret")
    control(manager, lambda obj: seen(obj.name), owns=[("v1", "Secret")])
    first, second = (config_maps.create(config_map(name)) for name in ("first", "second"))
    namesake = secrets.create(secret("second"))
    with manager:
        assert {seen.next(), seen.next()} == {"first", "second"}
        secrets.create(secret("plain", ownerReferences=[owner_reference(second, controller=False)]))
        secrets.create(secret("other-kind", ownerReferences=[owner_reference(namesake)]))
        secrets.create(secret("child", ownerReferences=[owner_reference(first)]))
        assert seen.next() == "first"
        secrets.patch("child", {"metadata": {"ownerReferences": [owner_reference(second)]}})
        # In either order: a key that the worker has not handed back yet queues behind the other.
        assert {seen.next(), seen.next()} == {"first", "second"}
        secrets.delete("child")
        assert seen.next() == "second"


def test_owner_with_many_children_is_reconciled_once_at_the_start(manager, client, config_maps):
    seen = Calls()
    owner = config_maps.create(config_map("owner"))
    for index in range(5):
        client.resource("v1", "Secret").create(secret(f"child-{index}"))

    def slowly_to_owner(_):
        manager.stopping.wait(0.02)
        return [owner.key]

    control(manager, seen, watches=[Watches(("v1", "Secret"), slowly_to_owner)])
    with manager:
        seen.next()
        manager.wait_for_sync(60)
        assert sample(manager, "workqueue_adds_total") == 1


def test_child_reconciles_a_cluster_scoped_owner(manager, client, config_maps):
    seen = Calls()
    selector = f"kubernetes.io/metadata.name={client.namespace}"
    manager.control("v1", "Namespace", seen, label_selector=selector, owns=[("v1", "ConfigMap")])
    with manager:
        config_maps.create(config_map("a", ownerReferences=[owner_reference(seen.next())]))
        assert seen.next().key == client.namespace


def test_watches_maps_objects_of_a_shared_informer_to_keys(manager, client, config_maps):
    seen = Calls()
    secrets = manager.informers.informer("v1", "Secret", namespace=client.namespace)
    users = Watches(secrets, lambda obj: [f"{obj.namespace}/{obj.annotations['used-by']}"])
    control(manager, lambda obj: seen(obj.name), watches=[users])
    config_maps.create(config_map("a"))
    with manager:
        seen.next()
        client.resource("v1", "Secret").create(secret("s", annotations={"used-by": "a"}))
        assert seen.next() == "a"


def test_controllers_share_a_cache_and_do_not_hold_each_other_up(manager, config_maps):
    seen = Calls()
    slow = control(manager, lambda _: manager.stopping.wait(60) and None, name="slow")
    quick = control(manager, seen, name="quick")
    assert slow.informer is quick.informer
    with manager:
        for name in "ab":
            config_maps.create(config_map(name))
            assert seen.next().name == name


def test_workers_take_different_transformed_objects_at_once(manager, config_maps):
    @dataclass
    class Slim:
        key: str

    seen, together = Calls(), threading.Barrier(3, timeout=60)

    def reconcile(slim):
        together.wait()
        seen(slim)

    control(manager, reconcile, workers=3, transform=lambda obj: Slim(obj.key))
    keys = {config_maps.create(config_map(name)).key for name in "abc"}
    with manager:
        assert {seen.next().key for _ in keys} == keys
    assert sample(manager, "controller_runtime_max_concurrent_reconciles") == 3


def test_enqueue_reconciles_a_key_later(manager, config_maps, clock):
    seen = Calls()
    controller = control(manager, lambda _: seen(clock.monotonic()))
    key = config_maps.create(config_map("a")).key
    with manager:
        assert seen.next() == 0
        controller.enqueue(key, after=30)
        clock.advance(30)
        assert seen.next() == 30


def test_wiring_mistakes_are_reported_where_they_are_made(manager, client):
    foreign = InformerFactory(client).informer("v1", "Secret")
    for owns in (("v1", "Secret"), [foreign]):
        with pytest.raises(ValueError, match=r"expected \(api_version, kind\)"):
            control(manager, print, owns=owns)
    with pytest.raises(ValueError, match="workers must be at least 1"):
        control(manager, print, workers=0)
    control(manager, print)
    with pytest.raises(ValueError, match="pass another name"):
        control(manager, print)
    with manager, pytest.raises(ManagerError, match="before the manager starts"):
        control(manager, print, name="late")
    with pytest.raises(ManagerError, match="runs once"):
        manager.start()
