"""Renews simulated nodes' Leases, where the node lifecycle controller would declare them dead."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime

from kubeclient import Client, KubeError

_INTERVAL_SECONDS = 4.0


class Leases:
    def __init__(self, client: Client, alive: Callable[[], Iterable[str]]) -> None:
        self._api = client.resource("coordination.k8s.io/v1", "Lease")
        self._alive = alive
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._renew, name="node-leases", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _renew(self) -> None:
        while not self._stopping.wait(_INTERVAL_SECONDS):
            for name in self._alive():
                if self._stopping.is_set():
                    return
                spec = {"holderIdentity": name, "renewTime": f"{datetime.now(UTC):%FT%T.%fZ}"}
                lease = {"metadata": {"name": name, "namespace": "kube-node-lease"}, "spec": spec}
                with suppress(KubeError):  # The next round tries again.
                    self._api.apply(lease, field_manager="kubelet")
