import socket
import threading
from contextlib import suppress

from kubesandbox._net import carry, hang_up


def test_relay_ends_with_its_client_though_the_server_reads_nothing():
    (program, client), (server, stuck) = socket.socketpair(), socket.socketpair()
    with program, client, server, stuck:
        with suppress(BlockingIOError):
            while True:
                server.send(bytes(4096), socket.MSG_DONTWAIT)
        program.sendall(b"more")
        relay = threading.Thread(target=carry, args=[client, server], daemon=True)
        relay.start()
        hang_up(client)
        relay.join(10)
        assert not relay.is_alive()
