"""Steady HTTP requests to Services, which tell whether an application stays up."""

import http.client
import itertools
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Self

from informers import InformerFactory
from kubeclient import Client, Object

from ._real_nodes import RealNodes

_TIMEOUT_SECONDS = 2
_SYNC_SECONDS = 60


@dataclass(frozen=True)
class Requests:
    """Counts the requests to one Service."""

    served: int = 0
    failed: int = 0
    #: The most seconds that have passed without a served request.
    longest_gap: float = 0.0


class Traffic:
    """Asks for `/` at the ClusterIP and first port of each Service, for the length of a block.

    Each request is a new connection, and is never repeated. It comes from one of the nodes that are
    Ready and not cordoned, in turn, as it would from a client that moves with the drains.
    """

    def __init__(
        self, client: Client, nodes: RealNodes, services: Iterable[Object], interval: float = 0.1
    ) -> None:
        self._client, self._nodes, self._interval = client, nodes, interval
        self._services = list(services)
        self._counts = {each.name: Requests() for each in self._services}
        self._stopping, self._resources = threading.Event(), ExitStack()

    @property
    def counts(self) -> dict[str, Requests]:
        """Returns the figures so far, by the name of the Service."""
        return dict(self._counts)

    def __enter__(self) -> Self:
        with ExitStack() as resources:
            factory = resources.enter_context(InformerFactory(self._client))
            self._in_service = factory.informer("v1", "Node", transform=_is_in_service)
            factory.start()
            factory.wait_for_sync(_SYNC_SECONDS)
            for service in self._services:
                thread = threading.Thread(target=self._send, args=[service], name="traffic")
                thread.start()
                resources.callback(thread.join)
                resources.callback(self._stopping.set)
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def _send(self, service: Object) -> None:
        address = service["spec"]["clusterIP"], service["spec"]["ports"][0]["port"]
        last_served = time.monotonic()
        for turn in itertools.count():
            names = self._nodes.names
            names = [name for name in names if self._in_service.get(name)] or names
            is_served, now = self._is_served(names[turn % len(names)], address), time.monotonic()
            old = self._counts[service.name]
            new = replace(old, longest_gap=max(old.longest_gap, now - last_served))
            if is_served:
                self._counts[service.name], last_served = replace(new, served=old.served + 1), now
            else:
                self._counts[service.name] = replace(new, failed=old.failed + 1)
            if self._stopping.wait(self._interval):
                return

    def _is_served(self, node: str, address: tuple[str, int]) -> bool:
        try:
            with closing(http.client.HTTPConnection(*address)) as connection:
                connection.sock = self._nodes.connect(node, address, _TIMEOUT_SECONDS)
                connection.request("GET", "/")
                with connection.getresponse() as response:
                    response.read()
                    return response.status == http.HTTPStatus.OK
        except (OSError, http.client.HTTPException):
            return False


def _is_in_service(node: Object) -> bool:
    conditions = {each["type"]: each["status"] for each in node["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and not node["spec"].get("unschedulable")
