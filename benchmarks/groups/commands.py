"""`run` against the rollout alone, and what `status` and `history` take on the same fleet."""

import json
import re
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator
from statistics import median

from msgspec import Struct

from api import API_VERSION, KIND
from benchmarks.processes import Controller, environment
from benchmarks.rig import BenchmarkError, Rig, say
from benchmarks.section import Cost, Section, medians, table
from benchmarks.targets import Target, at_most, ratio, under
from kubeclient import Object
from kubesandbox import Outcome, SimulatedNodes

# The command's entry point. Linux forgets a process's peak memory when it exits.
_MEASURED = """
import atexit, pathlib, sys, time
from daemonsetjob.main import main
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(status.read_text(), time.process_time(), file=sys.stderr))
main()
"""
_RUN = "run", "--host", "--selector=benchmark=commands"
_NAME = "failures"

_METHOD = """\
Each command is a new process. `run` reads one line from every node. `status` and `history` read
a run in which every node failed, each with 2 KiB of output of its own."""


class Invocation(Struct):
    wall: float
    cpu: float
    peak_mb: float


class Commands(Section):
    nodes: int
    rollout_alone: list[float]
    invocations: dict[str, list[Invocation]]

    def title(self) -> str:
        return f"Commands on {self.nodes:,} nodes"

    def paragraphs(self) -> Iterator[str]:
        alone = f"{median(self.rollout_alone):.2f} s"
        rows: list[tuple[object, ...]] = [("The same rollout without `run`", alone, "")]
        for name, samples in self.invocations.items():
            each = medians(samples)
            rows.append((f"`{name}`", Cost(each.wall, each.cpu), f"{each.peak_mb:.0f} MB"))
        yield table("Command | Time | Peak memory", rows)
        yield _METHOD

    def targets(self) -> Iterator[Target]:
        over = ratio(medians(self.invocations["run"]).wall, median(self.rollout_alone))
        yield at_most("Time with `run` over that without", 1.3, over)
        peak = max(medians(samples).peak_mb for samples in self.invocations.values())
        yield under("The highest peak memory", 150, peak, " MB")


def measure(rig: Rig) -> Commands:
    rig.run_kubernetes_controllers(True)
    count, namespace = rig.size.command_nodes, rig.namespace()
    alone: list[float] = []
    samples: dict[str, list[Invocation]] = {}
    with rig.nodes("commands") as nodes:
        say(f"adding {count:,} nodes")
        nodes.add(count, realistic=True)
        nodes.behaviour = lambda _: Outcome(logs="6.8.0-45-generic\n")
        with Controller(rig, "commands", namespace):
            for _ in range(rig.repeats):
                alone.append(_roll_out_alone(rig, namespace))
                run, printed = _invoke(rig, namespace, *_RUN, "--", "uname", "-r")
                _expect(printed, f"{count} nodes: ")
                _await_no_pods(rig, namespace)
                samples.setdefault("run", []).append(run)
                say(f"alone {alone[-1]:.1f} s, run {run.wall:.1f} s, {run.peak_mb:.0f} MB")

            _fail_everywhere(rig, namespace, nodes)
            for name, *flags in [["status"], ["history"], ["history", "--run=1", "--all"]]:
                for _ in range(rig.repeats):
                    each, printed = _invoke(rig, namespace, name, _NAME, *flags)
                    _expect(printed, str(count))
                    samples.setdefault(" ".join([name, *flags]), []).append(each)
    return Commands(rig.setting(), count, alone, samples)


def _roll_out_alone(rig: Rig, namespace: str) -> float:
    """Of the manifest that `run` would create."""
    _, printed = _invoke(rig, namespace, *_RUN, "--dry-run", "-ojson", "--", "uname", "-r")
    api, began = rig.client.resource(API_VERSION, KIND), time.monotonic()
    name = api.create(json.loads(printed)).name
    api.wait_for(name, "Complete", namespace, timeout=rig.size.patience)
    seconds = time.monotonic() - began
    api.delete(name, namespace)
    _await_no_pods(rig, namespace)
    return seconds


def _fail_everywhere(rig: Rig, namespace: str, nodes: SimulatedNodes) -> None:
    """Each node says something else, and more than a report keeps."""

    def outcome(pod: Object) -> Outcome:
        return Outcome(1, logs=f"{zlib.crc32(pod.name.encode()):08x} is out of space\n" * 100)

    def is_reported() -> bool:
        reports = rig.client.resource(API_VERSION, "DaemonSetJobReport").list(namespace)
        return any(each.get("outcome") for each in reports)

    nodes.behaviour = outcome
    rig.create_daemonsetjob(namespace, _NAME, nodes.labels)
    api = rig.client.resource(API_VERSION, KIND)
    api.wait_for(_NAME, "Failed", namespace, timeout=rig.size.patience)
    rig.wait("the report", is_reported, interval=0.5)


def _await_no_pods(rig: Rig, namespace: str) -> None:
    """The garbage collector's work must not count toward the next measurement."""
    pods = rig.client.resource("v1", "Pod")
    rig.wait("the Pods to go", lambda: not next(pods.pages(namespace, page_size=1)), interval=0.2)


def _invoke(rig: Rig, namespace: str, *args: str) -> tuple[Invocation, str]:
    connection = f"--kubeconfig={rig.sandbox.kubeconfig}", f"--namespace={namespace}"
    argv, began = [sys.executable, "-c", _MEASURED, *connection, *args], time.monotonic()
    result = subprocess.run(
        argv, capture_output=True, text=True, env=environment(), timeout=rig.size.patience
    )
    wall = time.monotonic() - began
    if result.returncode:
        raise BenchmarkError(f"{args[0]} exited with {result.returncode}: {result.stderr}")
    [kib] = re.findall(r"^VmHWM:\s*(\d+) kB", result.stderr, re.MULTILINE)
    return Invocation(wall, float(result.stderr.split()[-1]), int(kib) * 1024 / 1e6), result.stdout


def _expect(printed: str, text: str) -> None:
    if text not in printed:
        raise BenchmarkError(f"expected {text!r} in: {printed[:500]}")
