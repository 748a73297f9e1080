"""From a new DaemonSetJob until every Job exists, against a loop that only posts those Jobs."""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from benchmarks.processes import Contender, Controller
from benchmarks.rig import Rig, say
from benchmarks.section import Cost, Section, medians, table
from benchmarks.targets import Target, at_most, ratio
from benchmarks.witness import Witness
from kubeclient import Object

_LIMITS = [(100, 200), (0, 200)]  # The controller's default, and none.
_NAME = "fan-out"
_GENERATED_LABELS = ("controller-uid", "job-name")

_METHOD = """\
The time runs from creating the DaemonSetJob until a watch has shown every Job. The bare loop
posts the same Jobs from 16 threads, with the same client and limit. No Pod runs."""


class FanOutRace(Struct):
    qps: float  # 0 is no limit.
    burst: int
    controller: list[Cost]
    loop: list[Cost]


class FanOut(Section):
    nodes: int
    races: list[FanOutRace]

    def title(self) -> str:
        return f"Creating Jobs for {self.nodes:,} nodes"

    def paragraphs(self) -> Iterator[str]:
        yield table(
            "Limit | Controller | Bare loop",
            [
                (
                    f"{race.qps:g} requests a second, burst {race.burst}" if race.qps else "None",
                    medians(race.controller),
                    medians(race.loop),
                )
                for race in self.races
            ],
        )
        yield _METHOD

    def targets(self) -> Iterator[Target]:
        for race in self.races:
            work = f"{'With' if race.qps else 'Without'} the limit: time over the loop's"
            yield at_most(work, 1.3, ratio(medians(race.controller).wall, medians(race.loop).wall))


def measure(rig: Rig) -> FanOut:
    # Running the Pods would take most of the machine, and hide the difference between the two.
    rig.run_kubernetes_controllers(False)
    races = [FanOutRace(qps, burst, [], []) for qps, burst in _LIMITS]
    with rig.nodes("fan-out") as nodes:
        say(f"adding {rig.size.fan_out_nodes:,} nodes")
        nodes.add(rig.size.fan_out_nodes)
        for _ in range(rig.repeats):
            for race in races:
                ours, jobs = _run_controller(rig, race, nodes.labels)
                loop = _run_loop(rig, race, jobs)
                race.controller.append(ours)
                race.loop.append(loop)
                say(f"--qps {race.qps}: controller {ours.wall:.2f} s, loop {loop.wall:.2f} s")
    return FanOut(rig.setting(), rig.size.fan_out_nodes, races)


def _run_controller(
    rig: Rig, race: FanOutRace, labels: dict[str, str]
) -> tuple[Cost, list[Object]]:
    namespace = rig.namespace()
    flags = f"--qps={race.qps}", f"--burst={race.burst}"
    with Witness(rig, namespace) as seen, Controller(rig, "fan-out", namespace, *flags) as ours:
        began, spent = time.monotonic(), ours.stopwatch()
        rig.create_daemonsetjob(namespace, _NAME, labels)
        ours.wait("every Job", lambda: len(seen.jobs[_NAME]) >= rig.size.fan_out_nodes)
        cost = Cost(seen.jobs[_NAME][-1].time - began, spent().cpu)
    jobs = rig.client.resource("batch/v1", "Job").list(namespace)
    _clear(rig, namespace)
    return cost, jobs


def _run_loop(rig: Rig, race: FanOutRace, jobs: list[Object]) -> Cost:
    namespace = rig.namespace()
    with tempfile.TemporaryDirectory() as folder:
        jobs_file = Path(folder, "jobs.json")
        jobs_file.write_text(json.dumps([as_posted(job, namespace) for job in jobs]))
        options = {"kubeconfig": str(rig.sandbox.kubeconfig), "qps": race.qps, "burst": race.burst}
        with (
            Witness(rig, namespace) as seen,
            Contender(rig, "loop", "job_loop:JobLoop", jobs_file=str(jobs_file), **options) as loop,
        ):
            began = time.monotonic()
            cpu = loop.call("post")
            loop.wait("every Job", lambda: len(seen.jobs[_NAME]) >= len(jobs))
    _clear(rig, namespace)
    return Cost(seen.jobs[_NAME][-1].time - began, cpu)


def _clear(rig: Rig, namespace: str) -> None:
    """Only a later group would run these Jobs."""
    if rig.size.shares_sandbox:
        rig.delete_all("/apis/batch/v1", namespace, "jobs")


def as_posted(job: Object, namespace: str) -> dict[str, Any]:
    """Without the identity and the selector that the server gave it."""
    metadata, spec = job["metadata"], job["spec"]
    del spec["selector"]
    for label in _GENERATED_LABELS:
        for key in (label, f"batch.kubernetes.io/{label}"):
            spec["template"]["metadata"]["labels"].pop(key, None)
    kept = {key: metadata[key] for key in ("name", "labels", "annotations", "ownerReferences")}
    return {"metadata": kept | {"namespace": namespace}, "spec": spec}
