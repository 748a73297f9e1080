"""An informer that lists again, in a process that holds a Lease and keeps reading the cache."""

import itertools
import os
import time

from benchmarks import pods
from benchmarks.contenders.ours import Informer
from benchmarks.memory import peak_mb, reset_peak
from kubeclient import Client
from kuberuntime import LeaderElection, Manager

_READ_EVERY_SECONDS = 0.005


class Leader(Informer):
    def __init__(
        self, kubeconfig: str, lease_kubeconfig: str, namespace: str, lease: list[float]
    ) -> None:
        super().__init__(kubeconfig, namespace, index=True)
        self._key = f"{namespace}/{pods.name(0)}"
        self._renewals: list[float] = []
        client = Client.from_config(lease_kubeconfig)
        client.add_observer(self._observe)
        duration, deadline, retry = lease
        election = LeaderElection(
            namespace,
            f"scale-{os.getpid()}",
            lease_duration=duration,
            renew_deadline=deadline,
            retry_period=retry,
        )
        Manager(client, leader_election=election).start()
        self._await_renewal()

    def expire(self) -> None:
        """Does what a 410 does. The server gives one only after minutes of changes."""
        self._pods._runner.reflectors.of("").list_again()

    def relist(self) -> dict[str, float]:
        reset_peak()
        del self._renewals[:-1]
        cpu, reads = time.process_time(), time.monotonic()
        reader_cpu, longest = time.thread_time(), 0.0
        done = self._handler.catch_up()
        while not done.wait(_READ_EVERY_SECONDS):
            if self._pods.get(self._key) is None:
                raise RuntimeError("a reader missed a Pod during the relist")
            previous, reads = reads, time.monotonic()
            longest = max(longest, reads - previous - _READ_EVERY_SECONDS)
        cpu = time.process_time() - cpu - (time.thread_time() - reader_cpu)
        self._await_renewal()
        return {
            "changed": self.updated,
            "cpu": cpu,
            "peak_mb": peak_mb(os.getpid()) - self.import_mb,
            "longest_read": longest,
            "longest_renewal": max(b - a for a, b in itertools.pairwise(self._renewals)),
        }

    def _observe(self, verb: str, code: int, seconds: float) -> None:
        if verb in ("create", "update") and code in (200, 201):
            self._renewals.append(time.monotonic())

    def _await_renewal(self) -> None:
        seen = len(self._renewals)
        while len(self._renewals) == seen:
            self._pause()
