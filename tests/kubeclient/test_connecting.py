"""Giving up on a connection that is still being made."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kubeclient import Cancellation, Cancelled, TransportError
from kubeclient._http.call import Background
from tests.support.scripted import answer, write_kubeconfig


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        yield listener


@pytest.fixture
def slow_lookup(monkeypatch):
    """Returns two events: a lookup has begun, and it may give the loopback address."""
    begun, release, look_up = threading.Event(), threading.Event(), socket.getaddrinfo

    def hang(host, *args, **options):
        begun.set()
        release.wait(600)
        return look_up("127.0.0.1", *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", hang)
    monkeypatch.setenv("NO_PROXY", "*")
    yield begun, release
    release.set()


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_connection_that_is_made_after_a_cancellation_is_closed_unused(
    server, tmp_path, listener, slow_lookup, scheme
):
    begun, release = slow_lookup
    url = f"{scheme}://cluster.test:{listener.getsockname()[1]}"
    client, cancel = server.client(write_kubeconfig(tmp_path / "slow", url)), Cancellation()
    with ThreadPoolExecutor(1) as threads:
        outcome = threads.submit(client.request, "POST", "/", cancel=cancel)
        assert begun.wait(60)
        cancel.cancel()
        assert isinstance(outcome.exception(60), Cancelled)
    release.set()
    with listener.accept()[0] as peer:
        peer.settimeout(60)
        assert peer.recv(1) == b""


def test_timeout_covers_a_name_lookup(server, tmp_path, listener, slow_lookup):
    url = f"http://cluster.test:{listener.getsockname()[1]}"
    client = server.client(write_kubeconfig(tmp_path / "slow", url))
    with pytest.raises(TransportError, match=r"cannot reach .*: timed out") as raised:
        client.request("POST", "/", timeout=0.05)
    assert not raised.value.sent


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_cancellation_hangs_up_on_a_proxy_that_does_not_answer(server, tmp_path, listener, scheme):
    proxy = {"proxy-url": f"{scheme}://127.0.0.1:{listener.getsockname()[1]}"}
    path = write_kubeconfig(tmp_path / "proxied", "https://cluster.test", cluster=proxy)
    client, cancel = server.client(path), Cancellation()
    with ThreadPoolExecutor(1) as threads:
        outcome = threads.submit(client.request, "GET", "/", cancel=cancel)
        with listener.accept()[0] as peer:
            assert peer.recv(65536)
            cancel.cancel()
            assert isinstance(outcome.exception(60), Cancelled)
            peer.settimeout(5)  # Left alone, the handshake would go on for 10 s.
            assert peer.recv(1) == b""


def test_exit_handler_can_connect_where_python_starts_no_more_threads(server, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(Background, "start", refuse)
    server.default = answer(b"hello")
    assert server.client().request("GET", "/hello") == b"hello"
