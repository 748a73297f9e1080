import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubeclient import Cancellation, Cancelled, Gone, TransportError
from kubeclient._http.stream import Dechunker
from tests.support.informing import sockets_to
from tests.support.scripted import (
    answer,
    end,
    hang_up,
    item,
    line,
    silence,
    status,
    stream,
    write_kubeconfig,
)
from tests.support.waiting import eventually

FIRST = line("ADDED", item("a"))
SECOND = line("ADDED", item("b", data={"v": "é😀"}))


@pytest.fixture
def maps(server):
    return server.client(timeout=600).resource("v1", "ConfigMap")


@pytest.fixture
def background():
    executor = ThreadPoolExecutor(1)
    yield executor.submit
    executor.shutdown(wait=False)


@given(st.lists(st.binary(min_size=1, max_size=40)), st.integers(1, 20))
def test_chunks_are_reassembled_wherever_reads_end(chunks, size):
    wire = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])
    dechunker = Dechunker()
    body = b"".join(dechunker.feed(wire[at : at + size]) for at in range(0, len(wire), size))
    assert (body, dechunker.finished) == (b"".join(chunks), True)


def test_read_that_ends_inside_a_character_loses_nothing(server, maps):
    cut, go_on = SECOND.index("😀".encode()) + 2, threading.Event()
    server.script.append(
        stream(FIRST + SECOND[:cut], lambda: go_on.wait(60), SECOND[cut:], then=end)
    )
    events = iter(maps.watch())
    assert next(events).object.name == "a"
    go_on.set()
    assert [event.object["data"]["v"] for event in events] == ["é😀"]


@pytest.mark.parametrize(
    ("rest", "error"),
    [
        (SECOND[:20], TransportError),
        (line("ERROR", {"code": 410, "message": "too old"}) + SECOND, Gone),
    ],
    ids=["torn line", "error event"],
)
def test_events_before_a_failure_are_delivered_and_nothing_after(server, maps, rest, error):
    server.script.append(stream(FIRST + rest, then=hang_up))
    events = iter(maps.watch())
    assert next(events).object.name == "a"
    with pytest.raises(error):
        next(events)


def test_garbled_stream_is_a_transport_error(server, maps):
    server.script.append(stream(b"<html>\n"))
    with pytest.raises(TransportError, match="garbled"):
        list(maps.watch())


def test_silent_watch_breaks_at_its_idle_timeout(server, maps):
    server.script.append(stream())
    with pytest.raises(TransportError, match=r"silent for 0\.5 s"):
        list(maps.watch(idle_timeout=0.5))


def test_isolated_event_is_not_held_back_by_gathering(server, maps):
    go_on = threading.Event()
    server.script.append(stream(FIRST, lambda: go_on.wait(60), SECOND))
    with maps.watch() as watch:
        batches = watch.batches(gather=3600)
        assert len(next(batches)) == 1
        go_on.set()
        assert len(next(batches)) == 1


def test_close_from_another_thread_ends_a_watch_quietly(server, maps, background):
    server.script.append(stream(FIRST))
    watch = maps.watch()
    events = iter(watch)
    next(events)
    rest = background(list, events)
    watch.close()
    assert rest.result(60) == []
    assert sockets_to(server.url) == set()


@pytest.mark.parametrize(
    ("respond", "call"),
    [
        (silence, lambda maps, cancel: maps.get("a", cancel=cancel)),
        (stream(b"{"), lambda maps, cancel: maps.list(cancel=cancel)),
        (status(429, retry_after=60), lambda maps, cancel: maps.create(item("a"), cancel=cancel)),
        (stream(), lambda maps, cancel: list(maps.watch(cancel=cancel))),
    ],
    ids=["before the headers", "in the body", "in a retry wait", "in a watch"],
)
def test_cancellation_ends_a_call_wherever_it_waits(server, maps, background, respond, call):
    server.default = respond
    cancel = Cancellation()
    outcome = background(call, maps, cancel)
    eventually(lambda: server.requests, interval=0.005)
    cancel.cancel()
    assert isinstance(outcome.exception(50), Cancelled)


def test_cancellation_ends_a_tls_handshake(server, tmp_path, background):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"https://127.0.0.1:{mute.getsockname()[1]}"
        client, cancel = server.client(write_kubeconfig(tmp_path / "mute", url)), Cancellation()
        outcome = background(client.request, "GET", "/", cancel=cancel)
        with mute.accept()[0] as peer:
            peer.recv(1)
            cancel.cancel()
            assert isinstance(outcome.exception(60), Cancelled)
            assert sockets_to(url) == set()


def test_cancellation_ends_a_name_lookup(server, tmp_path, background, monkeypatch):
    asked, release = threading.Event(), threading.Event()
    look_up = socket.getaddrinfo

    def hang(host, *args, **options):
        if host != "cluster.test" or options.get("flags"):
            return look_up(host, *args, **options)
        asked.set()
        release.wait(600)
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", hang)
    monkeypatch.setenv("NO_PROXY", "*")
    client = server.client(write_kubeconfig(tmp_path / "named", "http://cluster.test"))
    cancel = Cancellation()
    outcome = background(client.request, "GET", "/", cancel=cancel)
    try:
        assert asked.wait(60)
        cancel.cancel()
        assert isinstance(outcome.exception(60), Cancelled)
    finally:
        release.set()


def test_nothing_is_sent_after_a_cancellation(server, maps):
    cancel = Cancellation()
    cancel.cancel()
    with pytest.raises(Cancelled):
        maps.create(item("a"), cancel=cancel)
    with pytest.raises(Cancelled):
        maps.watch(cancel=cancel)
    assert server.requests == []


def test_closing_the_client_ends_its_calls_and_its_sockets(server, background):
    client = server.client(timeout=600)
    outcome = background(client.fork().request, "GET", "/a")
    eventually(lambda: server.requests, interval=0.005)
    server.script.append(answer({}))
    client.request("GET", "/b")

    client.close()

    assert isinstance(outcome.exception(60), Cancelled)
    assert sockets_to(server.url) == set()
    with pytest.raises(Cancelled):
        client.request("GET", "/c")


def test_pod_logs_are_whole_lines_whatever_the_bytes(server):
    server.script.append(stream(b"one\r\nt\xc3", b"\xa9\n\xff\n\nlast", then=end))
    lines = server.client().pod_logs("p", container="c", tail_lines=0)
    assert list(lines) == ["one", "té", "\ufffd", "", "last"]
    assert server.requests[0].path == "/api/v1/namespaces/home/pods/p/log?container=c&tailLines=0"
