"""One informer over several namespaces."""

import pytest

from informers import InformerFactory, NotSynced
from kubeclient import Client
from tests.support.informing import ConfigMaps, HurriedClock, Recorder, informer_threads
from tests.support.waiting import eventually


@pytest.fixture
def other(kube_sandbox, kube_client, kube_namespace):
    name = kube_sandbox.create_namespace(f"{kube_namespace}-other")
    yield ConfigMaps(kube_client, name)
    kube_sandbox.delete_namespace(name)


def over_both(factory, maps, other):
    return maps.informer(factory, namespace=[other.namespace, maps.namespace])


def test_reads_indexes_and_handlers_cover_those_namespaces_and_no_other(
    factory, kube_client, maps, other
):
    maps.put("a")
    other.put("b")
    before = informer_threads()
    informer = over_both(factory, maps, other)
    informer.add_index("value", lambda obj: [obj["data"]["v"]])
    recorder = Recorder(informer)
    factory.start()
    factory.wait_for_sync(60)
    assert sorted(recorder.events) == [("add", "a", "1"), ("add", "b", "1")]

    outside = ConfigMaps(kube_client, "default")
    outside.put(maps.namespace)
    other.put("b", "2")
    maps.delete("a")
    assert informer.catch_up().wait(60)
    outside.delete(maps.namespace)
    assert informer.keys() == [other.key("b")]
    assert informer.by_index("value", "2") == informer.list(other.namespace) != []
    eventually(lambda: sorted(recorder.events[2:]) == [("delete", "a", "1"), ("update", "b", "2")])
    assert maps.informer(factory, namespace={maps.namespace, other.namespace}) is informer
    factory.stop()
    assert informer_threads() == before


def test_relist_of_one_namespace_deletes_nothing_of_another(
    proxied, kube_proxy, kube_sandbox, maps, other
):
    maps.put("stays")
    other.put("goes")
    informer = over_both(proxied, maps, other)
    recorder = Recorder(informer)
    proxied.start()
    proxied.wait_for_sync(60)
    kube_proxy.refuse()
    other.delete("goes")
    kube_sandbox.compact()
    kube_proxy.heal()
    eventually(lambda: informer.health().relists >= 2)
    eventually(lambda: recorder.events[2:] == [("delete", "goes", "1")])
    assert informer.keys() == [maps.key("stays")]


def test_cache_is_empty_until_the_role_of_every_namespace_allows_its_list(
    kube_sandbox, maps, other
):
    def allow(namespace):
        account = f"--serviceaccount={maps.namespace}:default"
        role = ("reader", "--resource=configmaps", "--verb=list,watch")
        kube_sandbox.kubectl("create", "-n", namespace, "role", *role)
        kube_sandbox.kubectl(
            "create", "-n", namespace, "rolebinding", "r", "--role=reader", account
        )

    maps.put("a")
    other.put("b")
    allow(maps.namespace)
    token = kube_sandbox.service_account_token(maps.namespace, "default")
    with (
        Client.from_config(kube_sandbox.write_kubeconfig(token=token)) as client,
        InformerFactory(client, clock=HurriedClock()) as factory,
    ):
        informer = over_both(factory, maps, other)
        factory.start()
        eventually(lambda: other.namespace in (informer.health().last_error or ""))
        with pytest.raises(NotSynced, match=f"in {maps.namespace}, {other.namespace}.*forbidden"):
            factory.wait_for_sync(0)
        assert informer.keys() == []
        allow(other.namespace)
        factory.wait_for_sync(60)
        assert sorted(informer.keys()) == sorted([maps.key("a"), other.key("b")])


def test_cluster_scoped_kind_is_watched_once(factory):
    before = informer_threads()
    informer = factory.informer("v1", "Namespace", namespace=["a", "b", "c"])
    factory.start()
    assert informer.catch_up().wait(60)
    assert informer.get("default").name == "default"
    assert [thread.name for thread in informer_threads() - before] == ["informer-Namespace-watch"]


@pytest.mark.parametrize("namespace", [[], ["a", ""], ["a", None]])
def test_list_that_could_mean_all_namespaces_is_refused(factory, namespace):
    with pytest.raises(ValueError, match="a name, several names, or None"):
        factory.informer("v1", "ConfigMap", namespace=namespace)
