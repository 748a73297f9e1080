"""`run` against the rollout alone, and what `status` and `history` take on the same fleet."""

import json
import re
import subprocess
import sys
import time
import zlib

from api import API_VERSION, KIND
from benchmarks.processes import Controller, environment
from benchmarks.results import Commands, Invocation
from benchmarks.rig import BenchmarkError, Rig, say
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
