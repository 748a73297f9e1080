"""How long a whole crash test takes."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.rig import BenchmarkError, Rig, say
from benchmarks.section import Section, wrap
from benchmarks.targets import Target, under
from kubeclient import Client
from kubesandbox import crash_test

_COMMAND = [sys.executable, "-m", "benchmarks.contenders.secret_maker"]
_ROOT = Path(__file__).resolve().parents[2]


class Crashes(Section):
    writes: int
    faults: int
    seconds: list[float]

    def title(self) -> str:
        return "A crash test"

    def paragraphs(self) -> Iterator[str]:
        yield wrap(
            f"The operator makes {self.writes} writes, which gives {self.faults} trials with a "
            "fault. The time is that of one [`crash_test`](authors/crash-tests.md) with its "
            "default options, on a sandbox that is already running."
        )

    def targets(self) -> Iterator[Target]:
        yield under("Time", 90, median(self.seconds), " s")


def measure(rig: Rig) -> Crashes:
    children = rig.size.crash_writes
    rig.run_kubernetes_controllers(True)
    sandbox = rig.sandbox

    def scenario(client: Client, namespace: str) -> None:
        parent = {"metadata": {"name": "parent"}, "data": {"children": str(children)}}
        client.resource("v1", "ConfigMap").create(parent, namespace)

    def check(client: Client, namespace: str) -> bool:
        return len(client.resource("v1", "Secret").list(namespace)) == children

    seconds = []
    for _ in range(rig.repeats):
        began = time.monotonic()
        try:
            summary = crash_test(sandbox, _COMMAND, scenario, check, cwd=_ROOT)
        except AssertionError as error:
            raise BenchmarkError(str(error)) from error
        seconds.append(time.monotonic() - began)
        if summary.missed:
            raise BenchmarkError(f"{len(summary.missed)} trials injected no fault")
        say(f"{len(summary.trials)} faults in {seconds[-1]:.0f} s")
    return Crashes(rig.setting(), len(summary.writes), len(summary.trials), seconds)
