"""A list with and without gzip, on loopback and through a slow link."""

import contextlib
import json
import socket
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from msgspec import Struct
from msgspec.structs import astuple

from benchmarks.processes import Contender
from benchmarks.rig import Rig, say
from benchmarks.section import Section, medians, table
from benchmarks.seeding import seeded_pods
from kubesandbox import FaultProxy, Sandbox

_METHOD = """\
The client lists pages of 500. The slow link is a proxy that limits the bandwidth. gzip costs
little on loopback and saves much on a slow link, so it is the default. This server compresses no
watch."""


class Transfer(Struct):
    wall: float
    cpu: float
    server_cpu: float


class Transfers(Struct):
    slow: bool
    gzip: bool
    samples: list[Transfer]


class Compression(Section):
    pods: int
    megabits: float
    plain_mb: float
    gzip_mb: float
    ways: list[Transfers]

    def title(self) -> str:
        return "Lists with gzip"

    def paragraphs(self) -> Iterator[str]:
        yield f"{self.pods:,} Pods are {self.plain_mb:.1f} MB, or {self.gzip_mb:.1f} MB with gzip."
        yield table(
            "Link | gzip | Time | The client's CPU | The server's CPU",
            [
                (
                    f"{self.megabits:g} Mbit/s" if way.slow else "Loopback",
                    "yes" if way.gzip else "no",
                    *(f"{seconds:.2f} s" for seconds in astuple(medians(way.samples))),
                )
                for way in self.ways
            ],
        )
        yield _METHOD


class _SlowLink(FaultProxy):
    """Limits the bandwidth, adds no latency, and counts the bytes."""

    def __init__(self, sandbox: Sandbox, megabits: float) -> None:
        self.carried = 0
        self._bytes_a_second = megabits * 1e6 / 8
        super().__init__(sandbox)

    def _pump(self, source: socket.socket, sink: socket.socket, era: int) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                self.carried += len(data)
                time.sleep(len(data) / self._bytes_a_second)
                sink.sendall(data)


def measure(rig: Rig) -> Compression:
    size = rig.size
    ways = [Transfers(slow, gzip, []) for slow in (False, True) for gzip in (False, True)]
    megabytes = {}
    with (
        seeded_pods(rig, size.compression_pods) as seeded,
        _SlowLink(rig.sandbox, size.slow_link_megabits) as link,
    ):
        for _ in range(rig.repeats):
            for way in ways:
                kubeconfig = _kubeconfig(rig, link.server if way.slow else None, way.gzip)
                where = {"kubeconfig": str(kubeconfig), "namespace": seeded.namespace}
                with Contender(rig, "list", "ours:Lister", **where) as ours:
                    link.carried, server_cpu = 0, _server_cpu(rig)
                    wall, cpu = ours.call("measure", pods=seeded.count)
                    way.samples.append(Transfer(wall, cpu, _server_cpu(rig) - server_cpu))
                if way.slow:
                    megabytes[way.gzip] = link.carried / 1e6
                say(f"slow link {way.slow}, gzip {way.gzip}: {way.samples[-1]}")
    return Compression(
        rig.setting(),
        seeded.count,
        size.slow_link_megabits,
        megabytes[False],
        megabytes[True],
        ways,
    )


def _kubeconfig(rig: Rig, server: str | None, gzip: bool) -> Path:
    path = rig.sandbox.write_kubeconfig(server=server)
    config = json.loads(path.read_text())
    config["clusters"][0]["cluster"]["disable-compression"] = not gzip
    path.write_text(json.dumps(config))
    return path


def _server_cpu(rig: Rig) -> float:
    (server,) = (
        child
        for child in psutil.Process().children(recursive=True)
        if child.name() == "kube-apiserver"
    )
    return sum(server.cpu_times()[:2])
