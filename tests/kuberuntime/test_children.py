"""`manager.apply_children`."""

import base64
import secrets

import pytest
from structlog.testing import capture_logs

from kubeclient import AlreadyExists, Object, ObjectMeta
from kuberuntime import owner_reference
from kuberuntime._reconciling.drift import still_owns
from kubetypes.apps.v1 import Deployment
from kubetypes.core.v1 import ConfigMap, Secret, Service, ServicePort, ServiceSpec
from kubetypes.rbac.v1 import ClusterRole
from tests.support.apps import App, app, events, reconciles, writes
from tests.support.gadgets import Gadget, install
from tests.support.runtime import Calls, deployment
from tests.support.waiting import eventually


def settings(name, **data):
    return ConfigMap(metadata=ObjectMeta(name=name), data=data)


def names(config_maps, client):
    return sorted(each.name for each in config_maps.list(client.namespace))


def start(manager, children, **options):
    """Keeps the ConfigMaps that `children(app)` returns."""

    def reconcile(obj):
        manager.apply_children(obj, children(obj))

    controller = manager.control(App, reconcile, **{"owns": [ConfigMap], **options})
    manager.start()
    return controller


def settle(manager, controller, key):
    """Returns after a whole reconcile that began with current caches."""
    for informer in manager.informers.informers:
        assert informer.catch_up().wait(60)
    for _ in range(2):
        before = reconciles(manager)
        controller.enqueue(key)
        eventually(lambda n=before: reconciles(manager) > n, interval=0.005)


def respelt_children(obj):
    """The server defaults, respells or drops a part of each."""
    workload = deployment("web", "nginx")
    pod = workload["spec"]["template"]["spec"]
    pod |= {"hostNetwork": False, "volumes": [{"name": "v", "emptyDir": {}}], "tolerations": []}
    pod["containers"][0] |= {
        "args": ["a", "b"],
        "ports": [{"containerPort": 80}],
        "resources": {"requests": {"cpu": 0.5}},
        "env": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
    }
    spec = ServiceSpec(selector={"a": "b"}, ports=[ServicePort(port=80)])
    free = {"spec": {"free": {"only": obj.spec.size}, "tags": ["x"]}}
    return [
        workload,
        Service(metadata=ObjectMeta(name="web"), spec=spec),
        Secret(metadata=ObjectMeta(name="web"), string_data={"key": f"key-{obj.spec.size}"}),
        {"apiVersion": Gadget.api_version, "kind": "Gadget", "metadata": {"name": "web"}, **free},
    ]


def test_children_are_made_mended_and_then_cost_nothing_after_a_restart(
    new_manager, proxy, apps, client
):
    gadgets, results = install(client).untyped, Calls()
    owns = [Deployment, Service, Secret, (Gadget.api_version, "Gadget")]

    def password():
        return Secret(metadata=ObjectMeta(name="admin"), string_data={"a": secrets.token_hex()})

    first = new_manager()

    async def reconcile(obj):
        results(await first.aio.apply_children(obj, respelt_children(obj), [password()]))

    owner = apps.create(app())
    controller = first.control(App, reconcile, owns=owns)
    first.start()
    made = results.next()
    assert [type(each) for each in made] == [Object, Service, Secret, Object]
    assert {(each.namespace, each.owner_references[0].uid) for each in made} == {
        (client.namespace, owner.uid)
    }
    admin = client.resource(Secret).get("admin").data
    settle(first, controller, owner.key)
    assert len([each for each in writes(proxy) if each[0] == "apply"]) == 5

    deployments, stored = client.resource(Deployment), client.resource(Secret)
    image = {"containers": [{"name": "main", "image": "other", "args": ["a", "b", "c"]}]}
    deployments.patch("web", {"spec": {"template": {"spec": image}}}, strategy="strategic")
    deployments.patch("web", {"metadata": {"labels": {"theirs": "kept"}}})
    stored.patch("web", {"data": {"key": base64.b64encode(b"theirs").decode()}})
    gadgets.patch("web", {"spec": {"free": {"only": 9}}})
    client.resource(Service).delete("web")
    settle(first, controller, owner.key)
    mended = deployments.get("web")
    [container] = mended.spec.template.spec.containers
    assert (container.image, container.args, mended.labels) == (
        "nginx",
        ["a", "b"],
        {"theirs": "kept"},
    )
    assert stored.get("web").data == {"key": b"key-1"}
    assert gadgets.get("web")["spec"]["free"] == {"only": 1}
    assert client.resource(Service).get("web").uid != made[1].uid

    apps.patch("a", {"spec": {"size": 2}})
    settle(first, controller, owner.key)
    assert (stored.get("web").data, stored.get("admin").data) == ({"key": b"key-2"}, admin)
    first.stop()

    second = new_manager()
    second.control(
        App,
        lambda obj: results(second.apply_children(obj, respelt_children(obj), [password()])),
        owns=owns,
    )
    proxy.requests.clear()
    second.start()
    eventually(lambda: reconciles(second))
    assert {each.verb for each in proxy.requests} <= {"list", "watch"}


def test_only_its_own_children_that_are_left_out_are_deleted(
    new_manager, apps, client, config_maps
):
    owner, manager = apps.create(app(size=3)), new_manager()
    config_maps.create(
        {"metadata": {"name": "by-hand", "ownerReferences": [owner_reference(owner)]}}
    )
    controller = start(
        manager, lambda obj: [settings(f"c{n}", a="b") for n in range(obj.spec.size)]
    )
    eventually(lambda: names(config_maps, client) == ["by-hand", "c0", "c1", "c2"])
    apps.patch("a", {"spec": {"size": 0}})
    settle(manager, controller, owner.key)
    assert names(config_maps, client) == ["by-hand"]


def test_child_that_is_only_created_is_kept_when_it_is_left_out(new_manager, apps, config_maps):
    manager, owner = new_manager(), apps.create(app())

    def reconcile(obj):
        manager.apply_children(obj, [], [] if obj.status.id else [settings("password")])
        obj.status.id = "made"

    controller = manager.control(App, reconcile, owns=[ConfigMap])
    manager.start()
    made = config_maps.wait_for("password", bool, timeout=60)
    settle(manager, controller, owner.key)
    assert config_maps.get("password").uid == made.uid


def test_field_that_is_left_out_is_removed(new_manager, apps, config_maps):
    apps.create(app(colour="red"))
    start(new_manager(), lambda obj: [settings("c", a="b", **{obj.spec.colour: "yes"})])
    config_maps.wait_for("c", lambda obj: "red" in obj["data"], timeout=60)
    apps.patch("a", {"spec": {"colour": "blue"}})
    config_maps.wait_for("c", lambda obj: obj["data"] == {"a": "b", "blue": "yes"}, timeout=60)


@pytest.mark.parametrize("change", ["made", "orphaned"])
def test_object_of_another_is_never_touched_even_if_the_cache_lacks_it(
    new_manager, proxy, apps, client, config_maps, change
):
    manager, owner = new_manager(), apps.create(app(size=int(change == "orphaned")))
    controller = start(
        manager, lambda obj: [settings("c", size=str(obj.spec.size))][: obj.spec.size]
    )
    settle(manager, controller, owner.key)
    with proxy.watches_held("configmaps"):
        if change == "made":
            theirs = config_maps.create({"metadata": {"name": "c"}, "data": {"theirs": "yes"}})
        else:
            theirs = config_maps.patch("c", {"metadata": {"ownerReferences": None}})
        apps.patch("a", {"spec": {"size": 2}})
        [message] = eventually(lambda: events(client, "ChildNotOwned"))
        apps.patch("a", {"spec": {"size": 0}})
        apps.wait_for("a", lambda obj: obj.status.observed_generation == 3, timeout=60)
    assert message.startswith(
        f"ConfigMap {theirs.key}: it exists already, and it has no controller"
    )
    assert config_maps.get("c") == theirs


def test_refused_child_gives_an_event_and_a_retry_and_deletes_nothing(
    new_manager, apps, client, config_maps
):
    def children(obj):
        if obj.spec.size == 1:
            return [settings("old")]
        leaky = {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "s"},
            "data": {"a": 12345},
        }
        return [settings("new", **{"bad key": ""}), leaky, settings("other")]

    manager = new_manager()
    apps.create(app())
    with capture_logs() as logs:
        start(manager, children, owns=[ConfigMap, Secret])
        eventually(lambda: names(config_maps, client) == ["old"])
        apps.patch("a", {"spec": {"size": 2}})
        eventually(lambda: any(entry.get("retries", 0) >= 2 for entry in logs))
        messages = eventually(lambda: len(found := events(client, "ChildRefused")) >= 2 and found)
    assert names(config_maps, client) == ["old", "other"]
    assert any("bad key" in each for each in messages)
    assert "12345" not in f"{messages} {logs}"


def test_owner_that_is_being_deleted_gets_no_children_back(new_manager, apps, client, config_maps):
    held = app()
    held.metadata.finalizers = ["example.com/other"]
    owner, manager = apps.create(held), new_manager()
    controller = start(manager, lambda _: [settings("c")])
    settle(manager, controller, owner.key)
    apps.delete("a")
    settle(manager, controller, owner.key)
    config_maps.delete("c")
    settle(manager, controller, owner.key)
    assert names(config_maps, client) == []
    errors = "controller_runtime_reconcile_errors_total", {"controller": "app"}
    assert manager.registry.get_sample_value(*errors) == 0


def test_misuse_is_refused_with_its_cause_before_any_write(new_manager, proxy, apps, client):
    manager, owner, errors = new_manager(), apps.create(app()), Calls()
    elsewhere = ConfigMap(metadata=ObjectMeta(name="c", namespace="default"))

    def reconcile(obj):
        stray = {"metadata": {"name": "c", "ownerReferences": [owner_reference(obj)]}}
        manager.apply_children(obj, [])
        try:
            manager.apply_children(obj, [])
        except ValueError as error:
            errors(str(error))
        try:
            manager.client.resource("v1", "ConfigMap").create(stray, "default")
        except ValueError as error:
            errors(str(error))

    manager.control(App, reconcile, owns=[ConfigMap, ClusterRole])
    manager.start()
    assert "called twice" in errors.next()
    assert f"in the namespace default, where App {owner.key} cannot own it" in errors.next()
    for children, cause in [
        ([Secret(metadata=ObjectMeta(name="s"))], "must be in this controller's owns="),
        ([{"metadata": {"name": "c"}}], "needs an apiVersion, a kind and a metadata.name"),
        ([ConfigMap(metadata=ObjectMeta(generate_name="c-"))], "metadata.name"),
        ([settings("c"), settings("c")], "is given twice"),
        ([settings("c"), elsewhere], "cannot own the ConfigMap c, in default"),
        ([ClusterRole(metadata=ObjectMeta(name="c"))], "which is cluster-scoped"),
    ]:
        with pytest.raises(ValueError, match=cause):
            manager.apply_children(owner, children)
    assert {each[1] for each in writes(proxy)} <= {"apps/status"}


def test_object_of_another_raises_for_the_author_to_catch(new_manager, apps, config_maps):
    config_maps.create({"metadata": {"name": "c"}})
    manager, owner = new_manager(), apps.create(app())
    manager.control(App, lambda _: None, owns=[ConfigMap])
    manager.start()
    manager.wait_for_sync()
    with pytest.raises(AlreadyExists, match="left alone"):
        manager.apply_children(owner, [], create_only=[settings("c")])


PORT = {"f:ports": {'k:{"port":1,"protocol":"TCP"}': {".": {}, "f:port": {}, "f:name": {}}}}


@pytest.mark.parametrize(
    ("fields", "wanted", "live", "owns"),
    [
        ({"f:a": {}}, {"a": "0.5", "b": None, "c": []}, {"a": "500m"}, True),
        ({"f:a": {}}, {"a": 1, "ingress": []}, {"a": 1, "ingress": [{}]}, False),
        ({"f:a": {}}, {"a": 1, "selector": {}}, {"a": 1, "selector": {"b": "c"}}, False),
        ({"f:a": {}}, {"a": 1, "b": False}, {"a": 1}, False),
        ({"f:a": {}}, {"a": {"b": 1}}, {"a": {"b": 1, "defaulted": 2}}, True),
        ({"f:a": {}}, {"a": {"b": 1}}, {"a": {"b": 2}}, False),
        ({"f:a": {'v:"x"': {}}}, {"a": ["x", "y"]}, {"a": ["x"]}, False),
        (
            PORT,
            {"ports": [{"port": 1, "name": "a"}]},
            {"ports": [{"port": 1, "protocol": "TCP"}]},
            True,
        ),
        (
            PORT,
            {"ports": [{"port": 1, "other": "a"}]},
            {"ports": [{"port": 1, "protocol": "TCP"}]},
            False,
        ),
        (PORT, {"ports": [{"port": 2}]}, {"ports": [{"port": 1, "protocol": "TCP"}]}, False),
    ],
)
def test_drift_is_told_by_ownership(fields, wanted, live, owns):
    assert still_owns(fields, wanted, live) is owns
