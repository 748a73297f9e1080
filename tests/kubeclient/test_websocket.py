"""What a node cannot be made to do to a WebSocket. tests/nodes/test_streams.py has the rest."""

import socket
from contextlib import suppress
from selectors import EVENT_WRITE

import pytest
from wsproto.connection import SERVER, Connection
from wsproto.events import BytesMessage, CloseConnection, Ping, Pong

from kubeclient import TransportError
from kubeclient._streams.channels import Channels
from tests.support.scripted import hang_up

SUCCESS = BytesMessage(b'\x03{"status": "Success"}')


def frames(*events):
    protocol = Connection(SERVER)
    return b"".join(protocol.send(event) for event in events)


def upgrade(data):
    """Sends `data` along with the headers, and leaves without reading."""

    def respond(request):
        request.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\n\r\n" + data)
        hang_up(request)

    return respond


def test_exec_joins_fragments_and_gets_the_status_of_a_server_that_takes_no_input(server):
    fragments = BytesMessage(b"\x01a", message_finished=False), BytesMessage(b"\x02b")
    server.script.append(upgrade(frames(*fragments, BytesMessage(b"\x03"), SUCCESS)))
    result = server.client().pod_exec("p", ["true"], input=bytes(1 << 20))
    assert (result.returncode, result.stdout, result.stderr) == (0, b"a\x02b", b"")


def test_exec_reads_output_while_its_input_is_held_up(server):
    large = bytes(16 << 20)  # More than the sockets' buffers hold.

    def write_then_read(request):
        upgrade(frames(BytesMessage(b"\x01" + large)))(request)
        request.rfile.read(len(large))
        request.wfile.write(frames(SUCCESS))
        request.rfile.read()

    server.script.append(write_then_read)
    assert server.client().pod_exec("p", ["cat"], input=large, timeout=60).stdout == large


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (frames(CloseConnection(1000)), "closed before the command ended"),
        (frames(SUCCESS)[:-1], "closed in mid-stream"),
        (b"<html>", "broke the WebSocket protocol"),
    ],
)
def test_exec_without_a_status_is_an_error(server, data, why):
    server.script.append(upgrade(data))
    with pytest.raises(TransportError, match=why):
        server.client().pod_exec("p", ["true"])


class Link:
    """Channels with a timeout of 60 s, the server's end of them, and their clock."""

    def __init__(self, near, far, monkeypatch):
        self._now = 0.0
        monkeypatch.setattr("kubeclient._streams.channels.monotonic", lambda: self._now)
        self.channels = Channels(near, timeout=60)
        self._far, self._protocol = far, Connection(SERVER)
        far.setblocking(False)

    def answer(self, event):
        self._far.sendall(frames(event))

    def after(self, seconds):
        """Lets time pass, and returns what the server gets then."""
        self._now += seconds
        self.channels.receive()
        self.channels.wait({self._far: EVENT_WRITE})
        with suppress(BlockingIOError):
            self._protocol.receive_data(self._far.recv(1 << 16))
        return list(self._protocol.events())


@pytest.fixture
def link(monkeypatch):
    near, far = socket.socketpair()
    with near, far:
        yield Link(near, far, monkeypatch)


def test_ping_is_sent_only_when_nothing_has_come_for_five_seconds(link):
    assert link.after(4) == []
    link.answer(BytesMessage(b"\x01output"))
    assert link.after(4) == []
    assert link.after(4) == []
    assert [type(event) for event in link.after(1)] == [Ping]


def test_ping_of_the_server_is_answered(link):
    link.answer(Ping(b"there?"))
    assert link.after(0) == [Pong(b"there?")]


def test_server_that_answers_no_ping_is_given_up_on(link):
    [ping] = link.after(5)
    link.answer(ping.response())
    link.after(59)
    link.after(5)
    link.after(59)
    with pytest.raises(TimeoutError):
        link.after(1)


def test_ping_behind_unread_input_may_go_unanswered_until_that_is_read(link):
    link.channels.send(0, b"input")
    link.after(0)
    link.after(5)
    [ping] = link.after(3600)
    link.answer(ping.response())
    link.after(0)
    link.after(5)
    with pytest.raises(TimeoutError):
        link.after(60)
