"""`control(..., finalize=)`, and objects that must never be stuck."""

from datetime import timedelta
from functools import partial
from typing import Annotated

import msgspec
import pytest

from kubeclient import Forbidden, ObjectMeta, TypedObject, custom_resource
from kuberuntime import Denied, Manager, WebhookServer, generation_changed
from kubetypes.core.v1 import ConfigMap
from tests.support.apps import App, app, events, reconciles, writes
from tests.support.runtime import Calls
from tests.support.waiting import eventually

FINALIZER = "app.apps/finalize"


class SmallSpec(msgspec.Struct):
    size: Annotated[int, msgspec.Meta(le=5)] = 1
    colour: str = ""


@custom_resource(App.api_version, plural="apps", kind="App")
class SmallApp(TypedObject):
    spec: SmallSpec


def test_finalizer_comes_first_and_goes_once_the_function_has_returned(
    new_manager, proxy, apps, flavour
):
    manager, steps = new_manager(), Calls()
    outcomes = [ValueError(), timedelta(0), None]

    def finalize(obj):
        obj.status.count = (obj.status.count or 0) + 1
        steps(("finalize", obj.status.count, apps.get("a").metadata.finalizers))
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    def reconcile(obj):
        if not obj.status.observed_generation:
            steps(("reconcile", obj.metadata.finalizers))

    # The plain function runs off the loop, whatever the reconcile function is.
    manager.control(App, flavour(reconcile), finalize=finalize, on_gone=steps, workers=4)
    key = apps.create(app()).key
    manager.start()
    assert steps.next() == ("reconcile", [FINALIZER])
    apps.delete("a")
    assert [steps.next() for _ in range(3)] == [("finalize", n, [FINALIZER]) for n in (1, 2, 3)]
    assert steps.next() == key


@pytest.mark.parametrize("is_running", [True, False])
def test_object_that_leaves_the_selector_is_finalized(new_manager, apps, is_running):
    finalized = Calls()

    async def finalize(obj):
        finalized((obj.name, obj.spec.size))

    def start():
        manager = new_manager()
        options = {"label_selector": "ours", "predicate": generation_changed}
        manager.control(App, lambda _: None, finalize=finalize, **options)
        manager.start()
        return manager

    apps.create(app("never-selected"))
    apps.create(app(labels={"ours": ""}, size=3))
    manager = start()
    apps.wait_for("a", lambda obj: obj.status.observed_generation, timeout=60)
    if not is_running:
        manager.stop()
    apps.patch("a", {"metadata": {"labels": None}})
    manager = manager if is_running else start()
    apps.wait_for("a", lambda obj: not obj.metadata.finalizers, timeout=60)
    manager.stop()
    assert finalized.next() == ("a", 3)
    assert finalized.none_waiting()
    assert apps.get("never-selected").metadata.finalizers == []


def test_shards_of_one_operator_leave_each_others_objects_alone(new_manager, apps):
    finalized, managers = Calls(), {shard: new_manager() for shard in "ab"}
    for shard, manager in managers.items():
        finalize = partial(lambda shard, obj: finalized((shard, obj.name)), shard)
        manager.control(App, lambda _: None, finalize=finalize, label_selector=f"shard={shard}")
        manager.start()
    for name, shard in (("first", "a"), ("second", "b")):
        apps.create(app(name, {"shard": shard}))
        apps.wait_for(name, lambda obj: obj.status.observed_generation, timeout=60)
    apps.patch("second", {"metadata": {"labels": None}})
    left = apps.wait_for("second", lambda obj: not obj.metadata.finalizers, timeout=60)
    assert (finalized.next()[1], left.annotations) == ("second", {})
    assert apps.get("first").metadata.finalizers == [FINALIZER]


def test_finalize_can_take_children_down_in_order(new_manager, apps, client, config_maps):
    manager = new_manager()

    def keep(obj, names):
        manager.apply_children(obj, [ConfigMap(metadata=ObjectMeta(name=name)) for name in names])

    manager.control(
        App, partial(keep, names="ab"), finalize=partial(keep, names="a"), owns=[ConfigMap]
    )
    apps.create(app())
    manager.start()
    config_maps.wait_for("b", bool, timeout=60)
    apps.delete("a")
    apps.wait_for_deletion("a", timeout=60)
    assert "b" not in [each.name for each in config_maps.list(client.namespace)]


def test_finalizer_that_is_removed_comes_back_whatever_the_predicate(new_manager, apps):
    manager = new_manager()
    options = {"finalizer": "example.com/old", "predicate": lambda old, new: False}
    manager.control(App, lambda _: None, finalize=lambda _: None, **options)
    apps.create(app())
    manager.start()
    apps.wait_for("a", lambda obj: obj.status.observed_generation, timeout=60)
    apps.patch("a", {"metadata": {"finalizers": None}})
    apps.wait_for("a", lambda obj: obj.metadata.finalizers == ["example.com/old"], timeout=60)
    apps.delete("a")
    apps.wait_for_deletion("a", timeout=60)


def test_object_whose_deletion_began_first_is_left_alone(new_manager, proxy, apps):
    held, calls = app(), Calls()
    held.metadata.finalizers = ["example.com/other"]
    apps.create(held)
    apps.delete("a")
    manager = new_manager()
    manager.control(App, calls, finalize=calls)
    manager.start()
    eventually(lambda: reconciles(manager))
    assert calls.none_waiting()
    assert writes(proxy) == []


def test_object_that_no_longer_fits_gets_an_event_and_can_be_deleted(kube_sandbox, apps, client):
    def keep_colour(obj, old):
        if old and old.spec.colour != obj.spec.colour:
            raise Denied("the colour cannot change")

    for name in ("repaired", "released"):
        obj = app(name, size=9, colour="red")
        obj.metadata.finalizers = [FINALIZER]
        apps.create(obj)
        apps.delete(name)
    server, finalized = WebhookServer(listen="127.0.0.1:0", cert_dir=kube_sandbox.cert_dir), Calls()
    manager = Manager(client.fork(), "apps", namespace=client.namespace, webhooks=server)
    manager.control(SmallApp, lambda _: None, finalize=lambda obj: finalized(obj.name))
    manager.mutate(SmallApp, lambda obj: obj)
    manager.validate(SmallApp, keep_colour)
    with manager, kube_sandbox.webhooks(manager):
        messages = eventually(lambda: len(found := events(client, "Unreadable")) == 2 and found)
        assert all("$.spec.size" in each for each in messages)
        apps.patch("released", {"metadata": {"finalizers": None}})
        with pytest.raises(Forbidden, match="the colour cannot change"):
            apps.patch("repaired", {"spec": {"size": 1, "colour": "blue"}})
        apps.patch("repaired", {"spec": {"size": 1}})
        eventually(lambda: not apps.list(client.namespace))
    assert finalized.next() == "repaired"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"finalizer": "no slash"}, "must be a name like"),
        ({"transform": str}, "cannot have a transform"),
        ({"timeout": 0}, "timeout must be above 0"),
    ],
)
def test_wrong_option_is_refused_at_once(client, options, cause):
    with pytest.raises(ValueError, match=cause):
        Manager(client).control("v1", "ConfigMap", print, finalize=print, **options)
