"""One controller, while objects and nodes come and go and its connections keep breaking."""

import itertools
import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from api import API_VERSION, KIND
from benchmarks.memory import resident_mb
from benchmarks.processes import Controller, allocator_settings
from benchmarks.rig import Rig, say
from benchmarks.section import Section, wrap
from benchmarks.targets import Target, at_most, ratio
from benchmarks.witness import Witness
from kubesandbox import FaultProxy

_OUTAGE_SECONDS = 2
_FEWEST_ROUNDS = 2
_WARM_UP = 0.2

_METHOD = """\
In each round a DaemonSetJob is created, completes and is deleted, and one node is replaced. A
proxy drops, refuses or stalls the controller's connections. The first fifth of the rounds is a
warm-up. Start and end are the lowest values in the first and last fifth of the rest, because
pools swell and shrink, while a leak raises the floor. The controller has the `MALLOC_` variables
of the [Dockerfile](../Dockerfile), without which glibc's heaps fragment and resident memory
rises."""


class Vitals(Struct, array_like=True):
    seconds: float
    memory_mb: float
    threads: int
    sockets: int


class Trend(NamedTuple):
    start: float
    end: float


class Churn(Section):
    nodes: int
    disconnects: int
    series: list[Vitals]

    def title(self) -> str:
        return "Churn"

    def paragraphs(self) -> Iterator[str]:
        memory = self._trend("memory_mb")
        yield wrap(
            f"The controller runs {len(self.series)} rounds on {self.nodes} nodes in "
            f"{self.series[-1].seconds / 60:.0f} minutes, with {self.disconnects} disconnects. "
            f"Its memory goes from {memory.start:.1f} to {memory.end:.1f} MB."
        )
        yield _METHOD

    def targets(self) -> Iterator[Target]:
        start, end = self._trend("memory_mb")
        yield at_most("Memory at the end over the start", 1.05, ratio(end, start))
        for field in ("threads", "sockets"):
            start, end = self._trend(field)
            yield Target(field.title(), "at most 1 more", f"{start} to {end}", end <= start + 1)

    def _trend(self, field: str) -> Trend:
        """After the warm-up. Each end is the lowest of a fifth of the samples."""
        series = self.series[int(len(self.series) * _WARM_UP) :]
        values: list[float] = [getattr(each, field) for each in series]
        fifth = max(1, len(values) // 5)
        return Trend(min(values[:fifth]), min(values[-fifth:]))


def measure(rig: Rig) -> Churn:
    rig.run_kubernetes_controllers(True)
    size, namespace = rig.size, rig.namespace()
    series: list[Vitals] = []
    disconnects = 0
    with (
        rig.nodes("churn") as nodes,
        FaultProxy(rig.sandbox) as proxy,
        Witness(rig, namespace) as seen,
        Controller(
            rig, "churn", namespace, kubeconfig=proxy.kubeconfig, env=allocator_settings()
        ) as ours,
    ):
        nodes.add(size.churn_nodes, realistic=True)
        outages = itertools.cycle([None, proxy.refuse, None, proxy.blackhole])
        began = fault_at = time.monotonic()
        while len(series) < _FEWEST_ROUNDS or series[-1].seconds < size.churn_seconds:
            name = f"round-{len(series)}"
            rig.create_daemonsetjob(namespace, name, nodes.labels)
            nodes.heartbeat()
            if faulty := time.monotonic() >= fault_at:
                ours.wait("a first Job", partial(seen.jobs.get, name))
                if outage := next(outages):
                    outage()
                    time.sleep(_OUTAGE_SECONDS)
                proxy.drop()
                proxy.heal()
                disconnects += 1
                fault_at = time.monotonic() + size.seconds_between_faults
            ours.wait(f"{name} to complete", partial(seen.is_complete, name), interval=0.1)
            series.append(_vitals(ours, time.monotonic() - began))
            if faulty:
                say(f"churn, {name}: {series[-1]}")
            rig.client.resource(API_VERSION, KIND).delete(name, namespace)
            nodes.remove(nodes.names[0])
            nodes.add(realistic=True)
    return Churn(rig.setting(repeats=1), size.churn_nodes, disconnects, series)


def _vitals(ours: Controller, seconds: float) -> Vitals:
    # Open descriptors, since a leaked socket whose peer has left is in no table of connections.
    others = 3 + sum(file.fd > 2 for file in ours.process.open_files())
    return Vitals(
        round(seconds, 1),
        round(resident_mb(ours.pid), 2),
        ours.process.num_threads(),
        ours.process.num_fds() - others,
    )
