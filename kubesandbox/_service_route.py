"""Leads the API server to Services on real nodes, so that it can call a webhook in a Pod.

The server runs outside the nodes' network. It is given this as its HTTPS proxy, which Go uses for
everything but loopback. It leads to the sandbox's own Services, and nowhere else.
"""

import re
import socket
from collections.abc import Callable
from contextlib import suppress

from kubeclient import Client, KubeError

from ._errors import SandboxError
from ._isolation import Isolation
from ._net import LOOPBACK, Listener, carry, connect

_CONNECT = re.compile(rb"CONNECT ([-a-z0-9]+)\.([-a-z0-9]+)\.svc:([0-9]{1,5}) ")


class ServiceRoute:
    def __init__(self, isolation: Isolation, client: Callable[[], Client]) -> None:
        self._isolation, self._client = isolation, client
        self._listener = Listener("service-route", self._serve)
        self.url = f"http://{LOOPBACK}:{self._listener.port}"

    def close(self) -> None:
        self._listener.close()

    def _serve(self, caller: socket.socket) -> None:
        with caller.makefile("rb") as lines:  # The caller sends no more until it has an answer.
            wanted = _CONNECT.match(lines.readline(1024))
            while lines.readline(1024).strip():
                pass
        if wanted and (address := self._cluster_ip(wanted[1].decode(), wanted[2].decode())):
            # From any node that is up, whose kube-proxy then picks the endpoint.
            for number in self._isolation.numbers():
                with suppress(OSError), self._isolation.new_socket(number) as server:
                    connect(server, (address, int(wanted[3])))
                    caller.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                    return carry(caller, server)
        return caller.sendall(b"HTTP/1.1 502 No endpoint of a Service answers there\r\n\r\n")

    def _cluster_ip(self, name: str, namespace: str) -> str | None:
        with suppress(KubeError, SandboxError):
            spec = self._client().resource("v1", "Service").get(name, namespace)["spec"]
            return None if spec.get("clusterIP") == "None" else spec.get("clusterIP")
        return None
