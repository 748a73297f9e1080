import http.client
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest

from kubeclient import Client
from kubesandbox import FaultProxy


@pytest.fixture
def connect(kube_sandbox):
    """Returns a function that opens a bare connection, which nothing retries or reopens."""
    tls = ssl.create_default_context(cafile=kube_sandbox.ca_file)
    with ExitStack() as connections:

        def open_connection(proxy, timeout=60):
            address = urlsplit(proxy.server).netloc
            connection = http.client.HTTPSConnection(address, timeout=timeout, context=tls)
            connections.enter_context(closing(connection)).connect()
            return connection

        yield open_connection


def ping(connection):
    connection.request("GET", "/livez/ping")
    response = connection.getresponse()
    response.read()
    return response.status


def test_kubeconfig_leads_through_the_proxy(kube_proxy):
    with Client.from_config(kube_proxy.kubeconfig) as client:
        assert client.server == kube_proxy.server
        assert client.resource("v1", "Namespace").get("default").name == "default"


def test_drop_closes_open_connections_only(kube_proxy, connect):
    old = connect(kube_proxy)
    status = ping(old)
    kube_proxy.drop()

    with pytest.raises((ConnectionError, ssl.SSLError)):
        ping(old)
    assert ping(connect(kube_proxy)) == status


def test_blackhole_silences_old_connections_for_good_and_new_ones_until_healed(kube_proxy, connect):
    old = connect(kube_proxy)
    status = ping(old)
    kube_proxy.blackhole()
    with ThreadPoolExecutor(1) as pool:
        patient = pool.submit(connect, kube_proxy)
        with pytest.raises(TimeoutError):
            connect(kube_proxy, timeout=0.2)
        kube_proxy.heal()
        assert ping(patient.result()) == status

    old.sock.settimeout(0.2)
    with pytest.raises(TimeoutError):
        ping(old)


def test_refuse_lasts_until_healed_at_the_same_address(kube_proxy, connect):
    status = ping(connect(kube_proxy))
    kube_proxy.refuse()
    with pytest.raises(ConnectionRefusedError):
        connect(kube_proxy)

    kube_proxy.heal()
    assert ping(connect(kube_proxy)) == status


def test_close_ends_every_thread_even_in_a_blackhole(kube_sandbox, connect):
    before = set(threading.enumerate())
    with FaultProxy(kube_sandbox) as proxy:
        connect(proxy)
        proxy.blackhole()
        with pytest.raises(TimeoutError):
            connect(proxy, timeout=0.1)

    assert set(threading.enumerate()) <= before
