import random
import threading
import time

import pytest

from informers import InformerFactory, NotSynced
from kubeclient import Client, Selector
from tests.support.informing import Recorder, informer_threads, sockets_to
from tests.support.waiting import eventually


def test_users_of_the_same_options_share_one_informer(factory):
    first = factory.informer("v1", "Pod", label_selector="a=1,b=2")
    same = factory.informer("v1", "Pod", label_selector=Selector.parse("b = 2, a = 1"), resync=5)
    others = [
        factory.informer("v1", "Pod"),
        factory.informer("v1", "Pod", label_selector="a=1,b=2", transform=str),
        factory.informer("v1", "Pod", label_selector="a=1,b=2", metadata_only=True),
    ]
    assert same is first
    assert factory.informers == [first, *others]


def test_nothing_is_asked_before_start_and_later_informers_start_at_once(
    factory, kube_client, maps
):
    requests = []
    kube_client.add_observer(lambda *request: requests.append(request))
    maps.informer(factory)
    with pytest.raises(NotSynced, match="not started"):
        factory.wait_for_sync(0.05)
    assert requests == []

    factory.start()
    late = factory.informer("v1", "Namespace")
    factory.wait_for_sync(60)
    assert late.get(maps.namespace)


def test_nothing_starts_after_a_stop(factory):
    before = informer_threads()
    factory.stop()
    Recorder(factory.informer("v1", "Pod", resync=1))
    factory.start()
    assert informer_threads() <= before
    with pytest.raises(NotSynced, match=r"Pod \(v1\) has not synced: the factory was stopped"):
        factory.wait_for_sync()


@pytest.mark.parametrize("network", ["heal", "blackhole", "refuse"])
def test_stop_at_any_instant_leaves_no_thread_and_no_socket(kube_proxy, maps, network):
    # With these timeouts, a thread that missed the stop would outlast the test.
    maps.put("a")
    getattr(kube_proxy, network)()
    threads = informer_threads()
    chance = random.Random(network)
    for _ in range(25):
        with Client.from_config(kube_proxy.kubeconfig, timeout=600) as client:
            with InformerFactory(client, idle_timeout=600) as factory:
                Recorder(maps.informer(factory, resync=0.01))
                paged = factory.informer("v1", "Secret", namespace=maps.namespace)
                factory.start()
                time.sleep(chance.random() ** 2 * 0.04)
                if chance.random() < 0.5:
                    paged.catch_up()
                    time.sleep(chance.random() * 0.005)
            assert informer_threads() <= threads
        assert sockets_to(kube_proxy.server) == set()


def test_stop_closes_an_idle_watch_while_the_client_stays_open(kube_proxy, proxied, maps):
    seen = Recorder(maps.informer(proxied))
    proxied.start()
    proxied.wait_for_sync(60)
    maps.put("a")
    eventually(lambda: seen.events and sockets_to(kube_proxy.server))
    proxied.stop()
    assert sockets_to(kube_proxy.server) == set()


def test_stop_does_not_wait_for_a_stuck_handler_and_never_calls_it_again(factory, maps):
    maps.put("a")
    maps.put("b")
    release, calls = threading.Event(), []
    maps.informer(factory).add_handler(
        on_add=lambda _: (calls.append(threading.current_thread()), release.wait(600))
    )
    factory.start()
    eventually(lambda: calls)

    factory.stop()

    release.set()
    calls[0].join(60)
    assert not calls[0].is_alive()
    assert len(calls) == 1


def test_handler_can_stop_the_factory(factory, maps):
    maps.put("a")
    before, returned = informer_threads(), threading.Event()
    maps.informer(factory).add_handler(on_add=lambda _: (factory.stop(), returned.set()))
    factory.start()
    assert returned.wait(60)
    eventually(lambda: informer_threads() <= before)
