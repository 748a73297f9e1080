"""Faults that the real API server produces."""

import contextlib

import msgspec
import pytest
from structlog.testing import capture_logs

from informers import InformerFactory, NotSynced
from kubeclient import ApiError, Client, NotFound, UnknownKind
from tests.support.informing import HurriedClock, Recorder, new_crd
from tests.support.waiting import eventually


def cut_off(proxy, informer):
    proxy.refuse()
    eventually(lambda: informer.health().last_error)


def test_reconnect_resumes_without_a_relist_or_a_replay(kube_proxy, proxied, maps):
    maps.put("a")
    maps.put("a", "2")
    informer = maps.informer(proxied)
    seen = Recorder(informer)
    proxied.start()
    proxied.wait_for_sync(60)
    maps.put("b")
    eventually(lambda: len(seen.events) == 2)

    cut_off(kube_proxy, informer)
    health = informer.health()
    assert (health.synced, health.alive, health.failing_for > 0) == (True, True, True)
    maps.put("c")
    kube_proxy.heal()

    eventually(lambda: len(seen.events) >= 3 and informer.health().last_error is None)
    assert seen.events == [("add", "a", "2"), ("add", "b", "1"), ("add", "c", "1")]
    assert (informer.health().relists, informer.health().failing_for) == (0, 0)


def test_expired_version_leads_to_a_relist_that_delivers_what_was_missed(
    kube_sandbox, kube_proxy, proxied, maps
):
    for name in ("same", "changed", "deleted", "remade"):
        maps.put(name)
    informer = maps.informer(proxied)
    seen = Recorder(informer, on_list=lambda _: None)
    proxied.start()
    proxied.wait_for_sync(60)
    same = informer.get(maps.key("same"))

    cut_off(kube_proxy, informer)
    maps.put("changed", "2")
    maps.delete("deleted")
    maps.delete("remade")
    maps.put("remade", "2")
    maps.put("added")
    kube_sandbox.compact()
    kube_proxy.heal()

    eventually(lambda: len(seen.events) == 5)
    assert sorted(seen.events, key=lambda event: event[1]) == [
        ("add", "added", "1"),
        ("update", "changed", "2"),
        ("delete", "deleted", "1"),
        ("delete", "remade", "1"),
        ("add", "remade", "2"),
    ]
    assert informer.health().relists == 1
    assert informer.get(maps.key("same")) is same


def test_only_a_deletion_that_a_relist_finds_repeats_the_object_last_seen(
    kube_sandbox, kube_proxy, proxied, maps
):
    added, repeated = {}, {}
    for name in ("watched", "missed"):
        maps.put(name)
    informer = maps.informer(proxied)
    informer.add_handler(
        on_add=lambda obj: added.update({obj.name: obj}),
        on_delete=lambda obj: repeated.update({obj.name: obj is added[obj.name]}),
    )
    proxied.start()
    proxied.wait_for_sync(60)
    maps.delete("watched")
    eventually(lambda: repeated)

    cut_off(kube_proxy, informer)
    maps.delete("missed")
    kube_sandbox.compact()
    kube_proxy.heal()
    eventually(lambda: len(repeated) == 2)
    assert repeated == {"watched": False, "missed": True}


def test_silently_dropped_connection_is_replaced_after_the_idle_timeout(kube_proxy, maps):
    with (
        Client.from_config(kube_proxy.kubeconfig, timeout=2) as client,
        InformerFactory(client, clock=HurriedClock(), idle_timeout=1) as factory,
    ):
        informer = maps.informer(factory)
        factory.start()
        factory.wait_for_sync(60)
        maps.put("before")
        eventually(lambda: len(informer) == 1)

        kube_proxy.blackhole()
        kube_proxy.heal()
        maps.put("after")

        eventually(lambda: len(informer) == 2)


def test_forbidden_list_is_named_once_and_recovers_when_granted(kube_sandbox, kube_client, maps):
    token = kube_sandbox.service_account_token(maps.namespace, "default")
    clock = HurriedClock()
    with (
        capture_logs() as logs,
        Client.from_config(kube_sandbox.write_kubeconfig(token=token)) as client,
        InformerFactory(client, clock=clock) as factory,
    ):
        informer = maps.informer(factory)
        factory.start()
        eventually(lambda: "forbidden" in (informer.health().last_error or ""))
        attempts = len(clock.waits)
        eventually(lambda: len(clock.waits) > attempts + 2)
        with pytest.raises(NotSynced, match=r'ConfigMap .* cannot list resource "configmaps"'):
            factory.wait_for_sync(0)
        assert sum("cannot list resource" in log.get("error", "") for log in logs) == 1

        rbac = "rbac.authorization.k8s.io/v1"
        rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"]}
        metadata = {"name": "reader", "namespace": maps.namespace}
        kube_client.resource(rbac, "Role").create({"metadata": metadata, "rules": [rule]})
        kube_client.resource(rbac, "RoleBinding").create(
            {
                "metadata": metadata,
                "roleRef": {"kind": "Role", "name": "reader"},
                "subjects": [{"kind": "ServiceAccount", "name": "default"}],
            }
        )
        factory.wait_for_sync(60)


def test_custom_resource_is_followed_through_its_crd_coming_and_going(
    factory, kube_client, kube_namespace
):
    api_version, crd = new_crd()
    crds = kube_client.resource("apiextensions.k8s.io/v1", "CustomResourceDefinition")
    informer = factory.informer(api_version, "Widget")
    factory.start()
    eventually(lambda: "is its CRD installed" in (informer.health().last_error or ""))

    def create(name, spec):
        widgets = kube_client.resource(api_version, "Widget")
        return widgets.create({"metadata": {"name": name}, "spec": spec}, kube_namespace)

    def create_once_served(name):
        # The server's view of a CRD lags: it may still miss it, or see the last one terminating.
        try:
            return create(name, {})
        except (UnknownKind, ApiError) as error:
            raise AssertionError(error) from error

    # Deeper than Python can decode. The server takes it, and so must the list and the watch.
    deep = msgspec.Raw(b'{"a":' * 1200 + b'"]}"' + b"}" * 1200)
    try:
        crds.create(crd)
        eventually(lambda: create_once_served("first"))
        eventually(lambda: informer.keys() == [f"{kube_namespace}/first"])
        create("deep", deep)
        late = factory.informer(api_version, "Widget", managed_fields=True)
        eventually(lambda: len(informer) == len(late) == 2)
        assert late.get(f"{kube_namespace}/deep").generation == 1

        crds.delete(crd["metadata"]["name"])
        eventually(lambda: informer.health().last_error)
        eventually(lambda: not crds.list(field_selector=f"metadata.name={crd['metadata']['name']}"))

        crds.create(crd)
        eventually(lambda: create_once_served("second"))
        eventually(lambda: informer.keys() == [f"{kube_namespace}/second"])
    finally:
        with contextlib.suppress(NotFound):
            crds.delete(crd["metadata"]["name"])


def test_catch_up_waits_for_the_server_and_then_holds_every_change(kube_proxy, proxied, maps):
    maps.put("deleted")
    maps.put("changed")
    informer = maps.informer(proxied)
    proxied.start()
    proxied.wait_for_sync(60)
    cut_off(kube_proxy, informer)
    maps.put("changed", "2")
    maps.put("added", "3")
    maps.delete("deleted")

    caught_up = informer.catch_up()
    assert not caught_up.wait(0.05)
    kube_proxy.heal()

    assert caught_up.wait(60)
    assert sorted(obj["data"]["v"] for obj in informer.list()) == ["2", "3"]


def test_catch_up_on_a_quiet_kind_neither_relists_nor_stops_the_watch(factory, kube_client, maps):
    informer = factory.informer("v1", "Secret", namespace=maps.namespace)
    factory.start()
    factory.wait_for_sync(60)
    maps.put("moves-the-server-on")

    assert informer.catch_up().wait(60)

    kube_client.resource("v1", "Secret").create({"metadata": {"name": "s"}}, maps.namespace)
    eventually(lambda: len(informer) == 1)
    assert informer.health().relists == 0


def test_expected_write_that_is_not_shown_reopens_every_watch(kube_proxy, maps):
    with (
        Client.from_config(kube_proxy.kubeconfig, timeout=3600) as client,
        InformerFactory(client, idle_timeout=3600) as factory,
    ):
        written, other = maps.informer(factory), maps.informer(factory, metadata_only=True)
        factory.start()
        factory.wait_for_sync(60)
        maps.put("before")
        eventually(lambda: len(written) == len(other) == 1)
        client.request("GET", "/version")  # Leaves a connection in the pool.
        kube_proxy.blackhole()
        kube_proxy.heal()

        written.expect(maps.put("after"))
        eventually(lambda: len(written) == len(other) == 2)
        assert written.health().relists == other.health().relists == 0


def test_handler_that_catches_up_sees_an_object_that_came_and_went(kube_proxy, proxied, maps):
    informer = maps.informer(proxied)
    seen = Recorder(informer)
    proxied.start()
    proxied.wait_for_sync(60)
    cut_off(kube_proxy, informer)
    maps.put("brief")
    maps.delete("brief")

    caught_up = seen.registration.catch_up()
    kube_proxy.heal()
    assert caught_up.wait(60)
    assert seen.events == [("add", "brief", "1"), ("delete", "brief", "1")]
