import socket
import sys
from contextlib import ExitStack

import pytest

from kubeclient import Client, TransportError
from kuberuntime import Manager, ManagerError
from tests.support.runtime import OURS, Calls, config_map, fetch, scrape
from tests.support.scripted import ScriptedServer, answer, hang_up, item
from tests.support.waiting import eventually
from workqueue import FakeClock


def manager_for(client, namespace, reconcile=lambda _: None, **options):
    manager = Manager(client, listen="127.0.0.1:0", namespace=namespace, **options)
    manager.control("v1", "ConfigMap", reconcile, label_selector=OURS, owns=[("v1", "Secret")])
    return manager


def test_unreachable_server_fails_readiness_but_not_liveness(kube_proxy, kube_namespace):
    kube_proxy.refuse()
    with (
        Client.from_config(kube_proxy.kubeconfig) as client,
        manager_for(client, kube_namespace) as manager,
    ):
        status, text = fetch(manager, "/healthz")
        assert status == 503
        assert "[-]ConfigMap_cache_sync failed: not synced" in text
        eventually(lambda: "cannot reach the API server" in fetch(manager, "/readyz")[1])
        assert fetch(manager, "/livez")[0] == 200
        kube_proxy.heal()
        eventually(lambda: fetch(manager, "/readyz")[0] == 200)
        assert fetch(manager, "/healthz?verbose") == (
            200,
            "[+]ConfigMap_cache_sync ok\n[+]Secret_cache_sync ok\nhealthz check passed\n",
        )
        assert fetch(manager, "/other")[0] == 404


def test_cache_that_has_long_been_failing_is_not_ready(kube_proxy, kube_namespace):
    clock = FakeClock()
    with (
        Client.from_config(kube_proxy.kubeconfig) as client,
        manager_for(client, kube_namespace, clock=clock) as manager,
    ):
        manager.wait_for_sync(60)
        kube_proxy.refuse()
        clock.wait_for_waiters(2)
        assert fetch(manager, "/readyz")[0] == 200
        clock.advance(121)
        status, text = fetch(manager, "/readyz")
        assert status == 503
        assert "failing for 121 s" in text
        assert fetch(manager, "/livez")[0] == 200


def test_dead_worker_fails_liveness(client, config_maps):
    with manager_for(client, client.namespace, lambda _: sys.exit()) as manager:
        assert fetch(manager, "/livez")[0] == 200
        config_maps.create(config_map("a"))
        eventually(lambda: fetch(manager, "/livez")[0] == 503)
        assert "died: configmap-worker-0" in fetch(manager, "/livez")[1]


def test_dead_informer_thread_fails_liveness(client, config_maps):
    manager = manager_for(client, client.namespace)
    manager.informers.informers[0].add_handler(on_add=lambda _: sys.exit())
    with manager:
        config_maps.create(config_map("a"))
        eventually(lambda: fetch(manager, "/livez")[0] == 503)
        assert "informers failed: died: ConfigMap" in fetch(manager, "/livez")[1]


def test_metrics_cover_queue_reconciles_requests_and_caches(client, config_maps):
    clock, seen = FakeClock(), Calls()

    def reconcile(obj):
        seen(obj)
        manager.stopping.wait(60)

    with (manager := manager_for(client, client.namespace, reconcile, clock=clock)):
        config_maps.create(config_map("private-name"))
        seen.next()
        config_maps.create(config_map("b"))
        eventually(lambda: scrape(manager)["workqueue_adds_total", "configmap"] == 2)
        clock.advance(7)
        expected = {
            ("workqueue_depth", "configmap"): 1,
            ("workqueue_retries_total", "configmap"): 0,
            ("workqueue_queue_duration_seconds_count", "configmap"): 1,
            ("workqueue_work_duration_seconds_count", "configmap"): 0,
            ("workqueue_unfinished_work_seconds", "configmap"): 7,
            ("workqueue_longest_running_processor_seconds", "configmap"): 7,
            ("rest_client_requests_total", "201", "POST"): 2,
            ("controller_runtime_active_workers", "configmap"): 1,
            ("controller_runtime_max_concurrent_reconciles", "configmap"): 1,
            ("controller_runtime_reconcile_errors_total", "configmap"): 0,
            ("informer_unreadable_objects", "ConfigMap"): 0,
            ("informer_cache_objects", "ConfigMap"): 2,
            ("informer_relists_total", "ConfigMap"): 0,
        }
        metrics = scrape(manager)
        assert {key: metrics.get(key) for key in expected} == expected
        assert "private-name" not in str(metrics)
    seconds = "controller_runtime_reconcile_time_seconds_sum"
    assert manager.registry.get_sample_value(seconds, {"controller": "configmap"}) == 7
    assert (
        manager.registry.get_sample_value(
            "controller_runtime_active_workers", {"controller": "configmap"}
        )
        == 0
    )


def test_requests_are_counted_and_timed_under_the_labels_of_client_go(tmp_path):
    with ScriptedServer(tmp_path) as server, Manager(client := server.client()) as manager:
        server.default = answer({"items": [], **item("a")})
        maps, body = client.resource("v1", "ConfigMap"), {"metadata": {"name": "a"}}
        maps.list()
        maps.watch().close()
        maps.create(body)
        maps.update(body)
        maps.apply(body, field_manager="test")
        maps.patch("a", {})
        maps.delete("a")
        maps.delete_collection(everything=True)
        client.request("PUT", "/other")
        server.default = hang_up
        with pytest.raises(TransportError):
            maps.create(body)
    host = server.requests[0].headers["Host"]
    samples = [each for family in manager.registry.collect() for each in family.samples]

    def values(name, *labels):
        found = [each for each in samples if each.name == name]
        assert all(each.labels.keys() == {*labels, "host"} for each in found)
        assert all(each.labels["host"] == host for each in found)
        return {" ".join(map(each.labels.get, labels)): each.value for each in found}

    # The first GET is discovery's, and the watch is counted but not timed.
    answered = {"200 GET": 3, "200 POST": 1, "200 PUT": 2, "200 PATCH": 2, "200 DELETE": 2}
    assert values("rest_client_requests_total", "code", "method") == answered | {"<error> POST": 1}
    timed = dict.fromkeys(["GET", "POST", "PUT", "PATCH", "DELETE"], 2)
    assert values("rest_client_request_duration_seconds_count", "verb") == timed


def test_idle_connections_neither_block_probes_nor_outlive_the_manager(client):
    with ExitStack() as stack:
        with Manager(client, listen="127.0.0.1:0") as manager:
            address = ("127.0.0.1", manager.port)
            idle = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(70)]
            assert fetch(manager, "/livez")[0] == 200
        assert {connection.recv(1) for connection in idle} == {b""}


def test_port_in_use_is_one_clear_error(client):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(ManagerError, match=f"^cannot listen on {listen}: Address already in"):
            Manager(client, listen=listen).run()


@pytest.mark.parametrize("listen", ["8080", "localhost", "localhost:http", "localhost:70000"])
def test_malformed_address_is_refused(kube_client, listen):
    with pytest.raises(ManagerError, match="expected HOST:PORT"):
        Manager(kube_client, listen=listen)
