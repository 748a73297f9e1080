"""A load balancer with an idle timeout, in front of the sandbox's API server."""

import select
import socket
import threading
from contextlib import suppress
from socketserver import ThreadingTCPServer
from urllib.parse import urlsplit

# The timeout is counted in polls, so a machine that stalls does not bring it nearer.
_POLL_SECONDS = 0.05
_IDLE_POLLS = 20


class IdleProxy(ThreadingTCPServer):
    """Has no timeout until `cut_idle_connections`, so that a slow start is never cut."""

    def __init__(self, sandbox):
        super().__init__(("127.0.0.1", 0), None)
        self._upstream = ("127.0.0.1", urlsplit(sandbox.server).port)
        self._cutting = threading.Event()
        port = self.server_address[1]
        self.kubeconfig = sandbox.write_kubeconfig(server=f"https://127.0.0.1:{port}")
        threading.Thread(target=self.serve_forever, args=[0.01], name="idle-proxy").start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def cut_idle_connections(self):
        """Applies the timeout for twice its length."""
        self._cutting.set()
        for _ in range(2):
            with socket.create_connection(self.server_address, 60) as silent:
                assert silent.recv(1) == b""
        self._cutting.clear()

    def finish_request(self, request, client_address):
        with socket.create_connection(self._upstream) as upstream, suppress(OSError):
            other = {request: upstream, upstream: request}
            idle = 0
            while idle < _IDLE_POLLS:
                ready = select.select(list(other), [], [], _POLL_SECONDS)[0]
                idle = idle + 1 if self._cutting.is_set() and not ready else 0
                for source in ready:
                    if not (data := source.recv(1 << 16)):
                        return
                    other[source].sendall(data)
