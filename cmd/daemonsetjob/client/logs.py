"""Reads the logs of a DaemonSetJob's Pods, many at a time."""

import math
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple, Self

import msgspec

from api import labels as names
from api.report import NodeReport
from api.status import NodeStatus
from api.steps import Step
from api.types import read
from controller.explain import JobFacts, NodeRecord, PodFacts, decode, job_facts, pod_facts
from daemonsetjob.client.history import present_results
from daemonsetjob.client.lookup import CommandError, find_node
from daemonsetjob.client.progress import Awaited
from daemonsetjob.client.tracker import Tracker
from informers import InformerFactory
from kubeclient import Cancellation, Cancelled, Client, KubeError, NotFound, Object

#: Of a log that is not followed. By default, a kubelet keeps no more than this either.
LONGEST_LOG = 10 * 1024 * 1024

_POLL_SECONDS = 0.1
_RESCAN_SECONDS = 0.3
_READ_AHEAD = 8
_BUFFERED_LINES = 1000
_STOP_SECONDS = 5.0


class Wanted(NamedTuple):
    nodes: Sequence[str] = ()
    failed: bool = False
    container: str | None = None
    tail: int | None = None
    follow: bool = False
    most_streams: int = 50


class Source(NamedTuple):
    node: str = ""
    #: Empty for the lines of a report.
    pod: str = ""
    container: str = ""
    step: str = ""
    #: Whether other containers of the Pod are read too.
    one_of_several: bool = False

    def __str__(self) -> str:
        step = "" if self.step == Step.RUN else self.step
        return "/".join(filter(None, [self.node, step, self.container * self.one_of_several]))


class Line(NamedTuple):
    """A line of a container's log."""

    source: Source
    text: str
    #: The log went on, past `LONGEST_LOG`.
    cut: bool = False


class Gap(NamedTuple):
    """Why a log is missing. A fault is one that exists and could not be read."""

    source: Source
    text: str
    fault: bool = False


class _Container(msgspec.Struct, rename="camel"):
    name: str = ""
    state: dict[str, msgspec.Raw] = {}
    last_state: dict[str, msgspec.Raw] = {}


class _Containers(msgspec.Struct, rename="camel"):
    init_containers: tuple[_Container, ...] = ()
    containers: tuple[_Container, ...] = ()
    init_container_statuses: tuple[_Container, ...] = ()
    container_statuses: tuple[_Container, ...] = ()


class _Parts(msgspec.Struct):
    spec: _Containers
    status: _Containers = msgspec.field(default_factory=_Containers)


class _Pod(NamedTuple):
    facts: PodFacts
    uid: str
    containers: tuple[str, ...]
    #: Those that have a log.
    begun: frozenset[str]
    step: Step | None = None


def _pod(obj: Object) -> _Pod:
    parts = obj.view(_Parts)
    statuses = parts.status.init_container_statuses + parts.status.container_statuses
    return _Pod(
        pod_facts(obj),
        obj.uid,
        tuple(each.name for each in parts.spec.init_containers + parts.spec.containers),
        frozenset(
            each.name for each in statuses if each.state.keys() - {"waiting"} or each.last_state
        ),
    )


def _position(step: Step | None) -> int:
    return step.position if step else -1


class LogReader:
    """Gives the logs of each node's latest Job, or of its steps of maintenance, node by node.

    To follow, it gives the lines as they come, those of later Pods too, until the run has ended.
    """

    def __init__(self, client: Client, obj: Object, wanted: Wanted) -> None:
        self._client, self._obj, self._wanted = client, obj, wanted
        self._job_api = client.resource("batch/v1", "Job")
        self._pod_api = client.resource("v1", "Pod")
        self._selector = f"{names.OWNER_LABEL}={names.owner_label(obj.name)}"
        self._out: queue.Queue[Line | Gap | BaseException | None] = queue.Queue(_BUFFERED_LINES)
        self._cancel = Cancellation()
        self._thread = threading.Thread(target=self._run, name="logs", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._cancel.cancel()
        self._thread.join(_STOP_SECONDS)

    def batches(self) -> Iterator[list[Line | Gap]]:
        """Yields what has come, and an empty list now and then while nothing does."""
        while True:
            batch: list[Line | Gap] = []
            with suppress(queue.Empty):
                while len(batch) < _BUFFERED_LINES:
                    item = self._out.get(timeout=0 if batch else _POLL_SECONDS)
                    if item is None or isinstance(item, BaseException):
                        yield batch
                        if item is None:
                            return
                        raise item
                    batch.append(item)
            yield batch

    def _run(self) -> None:
        with suppress(Cancelled):
            try:
                pods = self._list()
                self._check_choice(pods)
                if self._wanted.follow:
                    self._follow()
                else:
                    self._read_in_order(pods)
                self._emit(None)
            except BaseException as error:
                self._emit(error)

    def _emit(self, item: Line | Gap | BaseException | None) -> None:
        while not self._cancel.cancelled:
            with suppress(queue.Full):
                return self._out.put(item, timeout=_POLL_SECONDS)
        raise Cancelled

    def _list(self) -> list[_Pod]:
        home, selector, cancel = self._obj.namespace, self._selector, self._cancel
        # Pods first, so that the Job of each is listed too.
        pods = self._pod_api.list(
            home, label_selector=selector, managed_fields=False, cancel=cancel
        )
        jobs = self._job_api.list(
            home, label_selector=selector, managed_fields=False, cancel=cancel
        )
        return self._choose(map(job_facts, jobs), map(_pod, pods))

    def _choose(self, jobs: Iterable[JobFacts], pods: Iterable[_Pod]) -> list[_Pod]:
        wanted = self._wanted
        own = [job for job in jobs if job.owner_uid == self._obj.uid]
        own.sort(key=lambda job: (job.run, job.attempt))
        runs = {job.node: job.run for job in own}
        latest = {(job.node, job.step): job for job in own if job.run == runs[job.node]}
        steps = {
            job.uid: job.step
            for job in latest.values()
            if (not wanted.nodes or job.node in wanted.nodes)
            and (not wanted.failed or self._has_failed(job))
        }
        return sorted(
            (p._replace(step=steps[p.facts.job_uid]) for p in pods if p.facts.job_uid in steps),
            key=lambda p: (p.facts.node, _position(p.step), p.facts.created, p.facts.name),
        )

    def _has_failed(self, job: JobFacts) -> bool:
        """Leaves out a check's or a reboot's Job that has failed on a node that has not."""
        if job.finished is None or job.succeeded:
            return False
        record = self._records.get(job.node_id, NodeRecord())
        is_the_cause = record.step is job.step and bool(record.reason)
        return is_the_cause or job.step not in (Step.CHECK, Step.REBOOT_CHECK, Step.REBOOT)

    @cached_property
    def _records(self) -> dict[str, NodeRecord]:
        record = read(self._obj).status.record
        return decode(record) if record else {}

    def _check_choice(self, pods: list[_Pod]) -> None:
        wanted, with_pod = self._wanted, {pod.facts.node for pod in pods}
        failures = {each.name: each for each in read(self._obj).status.failed_nodes or ()}
        reported = self._reported()
        for node in wanted.nodes:
            if node not in with_pod and node not in failures and node not in reported:
                find_node(self._client, node)
        known = dict.fromkeys(name for pod in pods for name in pod.containers)
        if wanted.container and known and wanted.container not in known:
            raise CommandError(f"no container {wanted.container!r}, only {', '.join(known)}")
        for node in dict.fromkeys(wanted.nodes or sorted(failures.keys() | reported.keys())):
            if node in with_pod:
                continue
            if node in reported:
                self._emit_report(reported[node])
            elif failure := failures.get(node):
                why = f"{failure.reason}: {failure.message}"
                self._emit(Gap(Source(node), f"its Pod is gone; {why}"))
            elif not wanted.follow:
                why = "has no failed Pod" if wanted.failed else "has no Pod"
                self._emit(Gap(Source(node), why))

    def _reported(self) -> dict[str, NodeReport]:
        """The wanted results that have output. A report does not say of which container."""
        if self._wanted.container:
            return {}
        return {
            node: each
            for node, each in present_results(self._client, read(self._obj)).items()
            if each.output and (each.outcome == NodeStatus.FAILED or not self._wanted.failed)
        }

    def _emit_report(self, report: NodeReport) -> None:
        source = Source(report.name, step=report.step)
        why = f"; {report.reason}: {report.message}" if report.reason else ""
        self._emit(Gap(source, f"its Pod is gone{why}; showing the last lines from its report"))
        for text in deque(report.output.removesuffix("\n").split("\n"), self._wanted.tail):
            self._emit(Line(source, text))

    def _containers(self, pod: _Pod) -> list[str]:
        return [name for name in pod.containers if self._wanted.container in (None, name)]

    def _read_in_order(self, pods: list[_Pod]) -> None:
        def fetch(pod: _Pod) -> list[Line | Gap]:
            begun = [name for name in self._containers(pod) if name in pod.begun]
            if not begun:
                why = ": ".join(filter(None, [pod.facts.reason, pod.facts.message]))
                text = f"has not started; {why}" if why else "has not started"
                return [Gap(Source(pod.facts.node), text)]
            return [item for name in begun for item in self._read(pod, name)]

        ahead: deque[Future[list[Line | Gap]]] = deque()
        with ThreadPoolExecutor(_READ_AHEAD, thread_name_prefix="logs") as pool:
            for number, pod in enumerate(pods, start=1):
                ahead.append(pool.submit(fetch, pod))
                while len(ahead) > (_READ_AHEAD if number < len(pods) else 0):
                    for item in ahead.popleft().result():
                        self._emit(item)

    def _follow(self) -> None:
        streams: dict[tuple[str, str], Future[None]] = {}
        most, warned = self._wanted.most_streams, False

        def relay(pod: _Pod, container: str) -> None:
            for item in self._read(pod, container):
                self._emit(item)

        with ThreadPoolExecutor(most, thread_name_prefix="logs") as pool:

            def attach(pods: list[_Pod]) -> None:
                nonlocal warned
                for pod in pods:
                    for name in self._containers(pod):
                        if name in pod.begun and (pod.uid, name) not in streams:
                            streams[pod.uid, name] = pool.submit(relay, pod, name)
                if not warned and sum(pod.facts.phase == "Running" for pod in pods) > most:
                    warned = True
                    self._emit(
                        Gap(Source(), f"following {most} logs at a time; the rest come later")
                    )

            self._until_the_run_ends(attach)
            attach(self._list())  # The caches may not have had the last Pods yet.
        for stream in streams.values():
            stream.result()

    def _until_the_run_ends(self, attach: Callable[[list[_Pod]], None]) -> None:
        home, selector = self._obj.namespace, self._selector
        awaited = Awaited(read(self._obj), datetime.now(UTC))
        with InformerFactory(self._client) as factory, Tracker(self._client, self._obj) as tracker:
            jobs = factory.informer(
                "batch/v1", "Job", namespace=home, label_selector=selector, transform=job_facts
            )
            pods = factory.informer(
                "v1", "Pod", namespace=home, label_selector=selector, transform=_pod
            )
            factory.start()
            while not (tracker.deleted or awaited.progress(read(tracker.latest)).finished):
                if tracker.step(0):
                    continue
                attach(self._choose(jobs.list(), pods.list()))
                if self._cancel.wait(_RESCAN_SECONDS):
                    raise Cancelled

    def _read(self, pod: _Pod, container: str) -> Iterator[Line | Gap]:
        several = len(self._containers(pod)) > 1
        source = Source(pod.facts.node, pod.facts.name, container, pod.step or "", several)
        room = math.inf if self._wanted.follow else LONGEST_LOG
        try:
            for text in self._client.pod_logs(
                pod.facts.name,
                pod.facts.namespace,
                container=container,
                follow=self._wanted.follow,
                tail_lines=self._wanted.tail,
                cancel=self._cancel,
            ):
                if len(data := text.encode()) > room:
                    yield Line(source, data[: int(max(0, room))].decode(errors="ignore"), cut=True)
                    return
                room -= len(data) + 1
                yield Line(source, text)
        except Cancelled:
            raise
        except NotFound:
            yield Gap(source, "its Pod is gone")
        except KubeError as error:
            yield Gap(source, str(error), fault=True)
