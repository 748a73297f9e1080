"""A row for each node of a DaemonSetJob, as the controller's own code sees it."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

import msgspec
from msgspec.structs import replace

from api.reasons import Reason
from api.status import NodeStatus, timestamp
from api.types import DaemonSetJob
from controller.explain import (
    Cluster,
    Entry,
    Explanation,
    Informers,
    JobFacts,
    NodePhase,
    describe_failure,
    present_run,
)
from daemonsetjob.client.progress import REFUSED, Progress, progress
from informers import InformerFactory, NotSynced
from kubeclient import Client

#: The reason of a node that joined after the run had ended, or after its gang had begun.
CAME_LATE = "CameLate"

# Every Job is without a Pod at first, and every Pod without a container. That is no news yet.
_STARTING = (Reason.POD_NOT_CREATED, Reason.POD_NOT_STARTED)
_STARTING_SECONDS = 10
_ORDINARY = ("", Reason.STARTING, "NeverStarted", Reason.NOT_NEEDED, Reason.LOCK)
_SYNC_SECONDS = 120
_POLL_SECONDS = 0.1


class NodeRow(msgspec.Struct, frozen=True, rename="camel"):
    node: str
    state: str
    attempts: int = 0
    #: How long the last attempt took, or has taken so far.
    seconds: int | None = None
    reason: str = ""
    message: str = ""
    stage: str = ""
    #: The step of maintenance that it is in, or that it failed in, and when its time is up.
    step: str = ""
    until: datetime | None = None
    exit_code: int | None = None
    #: The Pod that gave its result, while that exists.
    pod: str = ""
    #: The last lines of a node that failed.
    output: str = ""

    @property
    def troubled(self) -> bool:
        return self.state == NodeStatus.FAILED or (
            self.state != NodeStatus.SKIPPED and self.reason not in _ORDINARY
        )


class Snapshot(msgspec.Struct, frozen=True):
    progress: Progress
    #: Failures first, then whatever else is in trouble.
    nodes: list[NodeRow]


class Observer:
    def __init__(self, factory: InformerFactory, owner: DaemonSetJob) -> None:
        self._informers = Informers(factory, owner.namespace, owner.name)
        self._cluster = Cluster(self._informers.nodes)
        self._informers.feed(self._cluster)
        self._factory = factory

    def wait_for_sync(self, check: Callable[[], None]) -> None:
        """Calls `check` every moment, which raises to give up."""
        for _ in range(int(_SYNC_SECONDS / _POLL_SECONDS)):
            check()
            with suppress(NotSynced):
                return self._factory.wait_for_sync(_POLL_SECONDS)
        return self._factory.wait_for_sync(0)

    def catch_up(self, check: Callable[[], None]) -> None:
        """Returns once the caches have had every event up to now, or if they take too long."""
        has_caught_up = self._informers.catch_up(nodes=True)
        deadline = time.monotonic() + _SYNC_SECONDS
        while not has_caught_up() and time.monotonic() < deadline:
            check()
            time.sleep(_POLL_SECONDS)

    def snapshot(self, owner: DaemonSetJob, now: datetime) -> Snapshot:
        """The caches can be ahead of the status, so the counts are taken from the rows."""
        seen = progress(owner)
        invalid = seen.message if seen.reason in REFUSED else ""
        explained = present_run(owner, self._cluster, invalid, now)
        nodes = explained.nodes.items()
        rows = [_row(explained, name, entry) for name, entry in nodes if entry.state.status]
        present = {entry.state.node_id for _, entry in nodes}
        rows += [
            NodeRow(
                each.name,
                NodeStatus.FAILED,
                reason=each.reason,
                message=f"{each.message} (node is gone)",
            )
            for each in explained.run.failed_nodes.values()
            if each.id not in present
        ]
        counts = Counter(row.state for row in rows)
        counts[NodeStatus.FAILED] = (
            explained.failed
        )  # With the deleted nodes that have no name any more.
        counted = replace(
            seen,
            desired=counts.total() - counts[NodeStatus.SKIPPED],
            pending=counts[NodeStatus.PENDING],
            active=counts[NodeStatus.ACTIVE],
            succeeded=counts[NodeStatus.SUCCEEDED],
            failed=counts[NodeStatus.FAILED],
            skipped=counts[NodeStatus.SKIPPED],
        )
        return Snapshot(counted, sorted(rows, key=lambda row: _urgency(row, seen)))


@contextmanager
def observing(client: Client, owner: DaemonSetJob) -> Iterator[Observer]:
    """Raises `Forbidden` at once where an informer would go on trying."""
    for api_version, kind in (("v1", "Node"), ("batch/v1", "Job"), ("v1", "Pod")):
        resource = client.resource(api_version, kind)
        next(resource.pages(owner.namespace, metadata_only=True, page_size=1))
    with InformerFactory(client) as factory:
        observer = Observer(factory, owner)
        factory.start()
        yield observer


def status_snapshot(owner: DaemonSetJob) -> Snapshot:
    """What the status alone tells, for a user who may not list Nodes."""
    seen = progress(owner)
    rows = [
        NodeRow(each.name, NodeStatus.FAILED, reason=each.reason, message=each.message)
        for each in seen.failed_nodes
    ]
    return Snapshot(seen, rows + active_rows(seen))


def active_rows(seen: Progress) -> list[NodeRow]:
    return [
        NodeRow(
            each.name, NodeStatus.ACTIVE, message=each.message, step=each.step, until=each.until
        )
        for each in seen.active_nodes
    ]


def _row(explained: Explanation, name: str, entry: Entry) -> NodeRow:
    state, run, now = entry.state, explained.run, explained.now
    record, job = state.record, state.job
    row = NodeRow(name, state.status or "", record.attempts, None, state.reason, state.message)
    if 0 < record.stage <= len(explained.owner.spec.stages):
        row = replace(row, stage=explained.owner.spec.stages[record.stage - 1].name)
    if record.step and state.status != NodeStatus.SUCCEEDED:
        row = replace(row, step=record.step.value)
    if record.in_step:
        return _in_step(explained, row, entry)
    if state.status == NodeStatus.ACTIVE and job:
        row = replace(row, seconds=max(0, int(now - job.created)))
        if row.reason in _STARTING and now - job.created < _STARTING_SECONDS:
            row = replace(row, reason=Reason.STARTING, message="")
    elif state.status in (NodeStatus.SUCCEEDED, NodeStatus.FAILED) and (
        record.attempts or record.step
    ):
        row = _finished(row, entry)
    # The record keeps only a code for the reason. Without the Pod, the status knows more.
    named = explained.run.failed_nodes.get(entry.state.node_id)
    if named and not (job and job.finished and entry.observed.pods_of(job)):
        return replace(row, reason=named.reason, message=named.message)
    jobs = entry.observed.jobs
    if state.status == NodeStatus.PENDING and any(_is_making_way(each, now) for each in jobs):
        if record.phase is NodePhase.RETRYING:
            return replace(row, reason=Reason.WAITING_TO_RETRY, message=describe_failure(record))
        return replace(row, reason=Reason.STARTING, message="")
    if state.excluded and run.gang:
        return replace(
            row, state=NodeStatus.SKIPPED, reason=CAME_LATE, message="the gang had begun"
        )
    if state.status == NodeStatus.PENDING and run.ran_to_its_end and not _expects_more(explained):
        return replace(row, state=NodeStatus.SKIPPED, reason=CAME_LATE, message="the run had ended")
    if (
        state.status == NodeStatus.PENDING
        and run.outcome
        and not row.reason
        and not _expects_more(explained)
    ):
        return replace(row, reason="NeverStarted")
    return row


def _finished(row: NodeRow, entry: Entry) -> NodeRow:
    record, job, failed = entry.state.record, entry.state.job, row.state == NodeStatus.FAILED
    exit_code = (record.exit_code or None) if failed else 0
    row = replace(row, seconds=record.seconds, exit_code=exit_code)
    pods = entry.observed.pods_of(job) if job else []
    if pod := next((each for each in reversed(pods) if each.finished), None):
        return replace(row, pod="" if pod.gone else pod.name, output=pod.output if failed else "")
    return row


def _in_step(explained: Explanation, row: NodeRow, entry: Entry) -> NodeRow:
    """Only the controller knows which Pods a drain waits for."""
    state, record = entry.state, entry.state.record
    stored = (
        each for each in explained.owner.status.active_nodes or () if each.id == entry.state.node_id
    )
    message = state.message or next((each.message for each in stored if each.step == row.step), "")
    seconds = record.seconds + max(0, int(explained.now) - record.since)
    return replace(row, seconds=seconds, message=message, until=timestamp(state.until))


def _is_making_way(job: JobFacts, now: float) -> bool:
    """A finished Job is deleted just before the next one starts."""
    return bool(
        job.finished and job.deleted and not job.gone and now - job.deleted < _STARTING_SECONDS
    )


def _expects_more(explained: Explanation) -> bool:
    """Whether a run that has ended is about to reopen, or to be followed by another."""
    reopens = explained.run.ran_to_its_end and explained.owner.spec.reopens
    return not progress(explained.owner).finished or reopens


def _urgency(row: NodeRow, seen: Progress) -> tuple[object, ...]:
    order = (
        NodeStatus.FAILED,
        NodeStatus.ACTIVE,
        NodeStatus.PENDING,
        NodeStatus.SKIPPED,
        NodeStatus.SUCCEEDED,
    )
    first = seen.gang and seen.gang.failed_first
    in_gang = not (first and first.name == row.node), row.reason == Reason.GANG_FAILED
    return not row.troubled, order.index(row.state), in_gang, row.node
