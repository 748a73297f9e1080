"""What one finished Job costs: the time until the next is created, and the controller's CPU."""

import queue
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from statistics import median

from msgspec import Struct
from msgspec.structs import astuple

from api import API_VERSION, KIND
from api.labels import NODE_ANNOTATION, OWNER_LABEL
from benchmarks.groups.fan_out import as_posted
from benchmarks.processes import Controller
from benchmarks.rig import BenchmarkError, Rig, say
from benchmarks.section import Section, table
from benchmarks.targets import Target, at_most, ratio
from informers import InformerFactory
from kubeclient import Object
from kuberuntime import owner_reference

_NAME = "latency"
# Far enough apart for each Job to get a pass of its own.
_GAP_SECONDS = 0.02
_BARE_SAMPLES = 20

_METHOD = """\
With `maxParallel: 1` and no rate limit, the time runs from one Job's completion until a watch
shows the next Job. The controller must write the status and the Job in that time, and the bare
writes are the same two. The last two columns are the controller's CPU for a Job that ends in a
suspended run, and for one that lets the next start."""


class LatencyRun(Struct):
    delays: list[float]  # The median for each length of Job.
    bare_writes: float
    # The controller's, for one Job that ends: without a next start, and with one.
    finish_cpu: float
    start_cpu: float


class Latency(Section):
    job_seconds: list[float]
    runs: dict[int, list[LatencyRun]]  # By the number of nodes.

    def median_run(self, nodes: int) -> LatencyRun:
        delays, *others = zip(*map(astuple, self.runs[nodes]), strict=True)
        return LatencyRun(
            [median(each) for each in zip(*delays, strict=True)], *map(median, others)
        )

    def title(self) -> str:
        return "From one Job to the next"

    def paragraphs(self) -> Iterator[str]:
        delays = " | ".join(f"After a Job of {seconds:g} s" for seconds in self.job_seconds)
        rows = []
        for nodes in self.runs:
            run = self.median_run(nodes)
            times = *run.delays, run.bare_writes, run.finish_cpu, run.start_cpu
            rows.append((f"{nodes:,}", *(f"{seconds * 1000:.1f} ms" for seconds in times)))
        yield table(
            f"Nodes | {delays} | Two bare writes | CPU for an end | With the next start", rows
        )
        yield _METHOD

    def targets(self) -> Iterator[Target]:
        least, *_, most = sizes = sorted(self.runs)
        middle = sizes[len(sizes) // 2]
        run = self.median_run(middle)
        work = f"{middle:,} nodes: the longest time over two bare writes"
        yield at_most(work, 4, ratio(max(run.delays), run.bare_writes))
        growth = ratio(self.median_run(most).finish_cpu, self.median_run(least).finish_cpu)
        yield at_most(f"CPU for an end: {most:,} nodes over {least:,}", 2, growth)


def measure(rig: Rig) -> Latency:
    # The benchmark ends the Jobs itself, since the Job controller ends none in under a second.
    rig.run_kubernetes_controllers(False)
    runs: dict[int, list[LatencyRun]] = {}
    with rig.nodes("latency") as nodes:
        for count in rig.size.latency_nodes:
            say(f"growing the fleet to {count:,} nodes")
            nodes.add(count - len(nodes.names))
            for _ in range(rig.repeats):
                with _Rollout(rig) as rollout:
                    runs.setdefault(count, []).append(rollout.measure(count, nodes.labels))
                say(f"{count:,} nodes: {runs[count][-1]}")
    return Latency(rig.setting(), list(rig.size.job_seconds), runs)


class _Rollout(ExitStack):
    def __init__(self, rig: Rig) -> None:
        super().__init__()
        self._rig, self._namespace = rig, rig.namespace()
        self._owners = rig.client.resource(API_VERSION, KIND)
        self._jobs = rig.client.resource("batch/v1", "Job")
        self._pods = rig.client.resource("v1", "Pod")
        self._added: queue.SimpleQueue[tuple[float, Object]] = queue.SimpleQueue()
        self._finished_at: dict[str, float] = {}

    def measure(self, nodes: int, labels: dict[str, str]) -> LatencyRun:
        """Most nodes run first, so that the record is nearly as large as it gets."""
        size = self._rig.size
        self.callback(self._rig.delete_all, "/apis/batch/v1", self._namespace, "jobs")
        self.callback(self._rig.delete_all, "/api/v1", self._namespace, "pods")
        ours = self.enter_context(Controller(self._rig, "latency", self._namespace, "--qps=0"))
        self._watch_jobs()
        first = nodes - len(size.job_seconds) * size.latency_samples - 1
        self._rig.create_daemonsetjob(self._namespace, _NAME, labels, maxParallel=first)
        running = [self._next_job()[1] for _ in range(first)]
        self._edit(ours, suspend=True, maxParallel=1)
        bulk, singly = running[: -size.cpu_samples], running[-size.cpu_samples :]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self._finish, bulk))
        ours.wait("the results", lambda: self._owner()["status"]["succeeded"] == len(bulk), 0.2)

        spent = ours.stopwatch()
        for job in singly:
            self._finish(job)
            time.sleep(_GAP_SECONDS)
        finish_cpu = spent().cpu / len(singly)

        self._edit(ours, suspend=False)
        (_, job), spent, delays = self._next_job(), ours.stopwatch(), []
        for seconds in size.job_seconds:
            samples = []
            for _ in range(size.latency_samples):
                time.sleep(seconds)
                self._finish(job)
                finished, (created, job) = job.name, self._next_job()
                samples.append(created - self._finished_at[finished])
            delays.append(median(samples))
        start_cpu = spent().cpu / (len(delays) * size.latency_samples)
        return LatencyRun(delays, self._bare_writes(job), finish_cpu, start_cpu)

    def _watch_jobs(self) -> None:
        factory = self.enter_context(InformerFactory(self._rig.client, gather=0))
        jobs = factory.informer("batch/v1", "Job", namespace=self._namespace)
        jobs.add_handler(
            on_add=lambda job: self._added.put((time.monotonic(), job)),
            on_update=lambda _, job: self._finished_at.setdefault(job.name, time.monotonic()),
        )
        factory.start()
        factory.wait_for_sync(self._rig.size.patience)

    def _next_job(self) -> tuple[float, Object]:
        try:
            return self._added.get(timeout=self._rig.size.patience)
        except queue.Empty:
            raise BenchmarkError("the controller created no further Job") from None

    def _owner(self) -> Object:
        return self._owners.get(_NAME, self._namespace)

    def _edit(self, ours: Controller, **spec: object) -> None:
        generation = self._owners.patch(_NAME, {"spec": spec}, self._namespace).generation
        ours.wait("the edit", lambda: self._owner()["status"]["observedGeneration"] == generation)

    def _finish(self, job: Object) -> None:
        metadata = {
            "name": job.name,
            "labels": {OWNER_LABEL: _NAME},
            "annotations": {NODE_ANNOTATION: job.annotations[NODE_ANNOTATION]},
            "ownerReferences": [owner_reference(job)],
        }
        spec = {"containers": [{"name": "main", "image": "task"}]}
        self._pods.create({"metadata": metadata, "spec": spec}, self._namespace)
        self._pods.patch_status(job.name, {"phase": "Succeeded"}, self._namespace)
        now = datetime.now(UTC).replace(microsecond=0)
        # Kubernetes 1.30 refuses the first condition, and later versions require it.
        is_oldest = self._rig.sandbox.kubernetes.startswith("1.30.")
        kinds = ["Complete"] if is_oldest else ["SuccessCriteriaMet", "Complete"]
        conditions = [{"type": kind, "status": "True", "lastTransitionTime": now} for kind in kinds]
        status = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}
        self._jobs.patch_status(job.name, status, self._namespace)

    def _bare_writes(self, job: Object) -> float:
        """The same status and the same Job, in a namespace that no controller watches."""
        namespace, status = self._rig.namespace(), self._owner()["status"]
        self._rig.create_daemonsetjob(namespace, _NAME, {})
        body = as_posted(self._jobs.get(job.name, self._namespace), namespace)
        samples = []
        for number in range(_BARE_SAMPLES):
            body["metadata"]["name"] = f"bare-{number}"
            began = time.monotonic()
            self._owners.patch_status(_NAME, status | {"retries": number + 1}, namespace)
            self._jobs.create(body)
            samples.append(time.monotonic() - began)
        self._rig.delete_all("/apis/batch/v1", namespace, "jobs")
        return median(samples)
