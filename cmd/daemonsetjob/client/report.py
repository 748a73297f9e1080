"""A row for each node of a DaemonSetJob, judged by the controller's own code."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime

import msgspec
from msgspec.structs import replace

from api.types import DaemonSetJob
from controller.cache.facts import JobFacts, PodFacts
from controller.cache.informers import Caches
from controller.planner.causes import describe_failure, failure_of
from controller.planner.node_state import ACTIVE, FAILED, PENDING, SKIPPED, SUCCEEDED, Site
from controller.planner.rollout import Fleet
from controller.planner.run import Run
from controller.store import v1 as ledger
from daemonsetjob.client.progress import Progress, progress
from informers import InformerFactory, NotSynced
from kubeclient import Client
from kuberuntime import Expectations

# Every Job is without a Pod at first, and every Pod without a container. That is no news yet.
_STARTING = ("PodNotCreated", "PodNotStarted")
_STARTING_SECONDS = 10
_ORDINARY = ("", "Starting", "NeverStarted")
_SYNC_SECONDS = 120
_POLL_SECONDS = 0.1


class NodeRow(msgspec.Struct, frozen=True):
    node: str
    state: str
    attempts: int = 0
    #: How long the last attempt took, or has taken so far.
    seconds: int | None = None
    reason: str = ""
    message: str = ""

    @property
    def troubled(self) -> bool:
        return self.state == FAILED or (self.state != SKIPPED and self.reason not in _ORDINARY)


class Report(msgspec.Struct, frozen=True):
    progress: Progress
    #: Failures first, then whatever else is in trouble.
    nodes: list[NodeRow]


class Reporter:
    def __init__(self, factory: InformerFactory, owner: DaemonSetJob) -> None:
        self._caches = Caches(factory, Expectations(), owner.namespace, owner.name)
        self._factory = factory

    def wait_for_sync(self, check: Callable[[], None]) -> None:
        """Calls `check` every moment, which raises to give up."""
        for _ in range(int(_SYNC_SECONDS / _POLL_SECONDS)):
            check()
            with suppress(NotSynced):
                return self._factory.wait_for_sync(_POLL_SECONDS)
        return self._factory.wait_for_sync(0)

    def report(self, owner: DaemonSetJob, now: datetime) -> Report:
        """The caches can be ahead of the status, so the counts are taken from the rows."""
        seen = progress(owner)
        invalid = seen.message if seen.reason == "InvalidSpec" else ""
        run = Run(replace(self._caches.snapshot(owner), invalid=invalid), now)
        fleet = Fleet(run)
        pods_of: defaultdict[str, list[PodFacts]] = defaultdict(list)
        for pod in run.snapshot.pods:
            pods_of[pod.job_uid].append(pod)
        rows = [_row(run, site, fleet, pods_of) for site in fleet.sites() if site.state]
        present = {node.id for node in run.snapshot.survey.nodes.values()}
        rows += [
            NodeRow(each.name, FAILED, reason=each.reason, message=f"{each.message} (node is gone)")
            for each in run.failed_nodes.values()
            if each.id not in present
        ]
        counts = Counter(row.state for row in rows)
        counts[FAILED] = fleet.counts[FAILED]  # With the lost nodes that have no name any more.
        counted = replace(
            seen,
            desired=counts.total() - counts[SKIPPED],
            pending=counts[PENDING],
            active=counts[ACTIVE],
            succeeded=counts[SUCCEEDED],
            failed=counts[FAILED],
            skipped=counts[SKIPPED],
        )
        return Report(counted, sorted(rows, key=_urgency))


@contextmanager
def reporting(client: Client, owner: DaemonSetJob) -> Iterator[Reporter]:
    """Raises `Forbidden` at once where an informer would go on trying."""
    for api_version, kind in (("v1", "Node"), ("batch/v1", "Job"), ("v1", "Pod")):
        resource = client.resource(api_version, kind)
        next(resource.pages(owner.namespace, metadata_only=True, page_size=1))
    with InformerFactory(client) as factory:
        reporter = Reporter(factory, owner)
        factory.start()
        yield reporter


def status_report(owner: DaemonSetJob) -> Report:
    """What the status alone tells, for a user who may not list Nodes."""
    seen = progress(owner)
    rows = [
        NodeRow(each.name, FAILED, reason=each.reason, message=each.message)
        for each in seen.failed_nodes
    ]
    return Report(seen, rows)


def _row(run: Run, site: Site, fleet: Fleet, pods_of: Mapping[str, list[PodFacts]]) -> NodeRow:
    entry = site.entry
    row = NodeRow(site.node.name, site.state, entry.attempts, None, site.reason, site.message)
    if site.state == ACTIVE and site.job:
        row = replace(row, seconds=max(0, int(run.now - site.job.created)))
        if row.reason in _STARTING and run.now - site.job.created < _STARTING_SECONDS:
            row = replace(row, reason="Starting", message="")
    elif site.state in (SUCCEEDED, FAILED) and entry.attempts:
        row = replace(row, seconds=entry.seconds)
    jobs = fleet.jobs.get(site.node.name, [])
    if site.state == FAILED:
        return _explained(run, site, row, jobs, pods_of)
    if row.reason == "BlockedByOldPod" and any(_is_making_way(job, run.now) for job in jobs):
        if entry.state == ledger.RETRYING:
            return replace(row, reason="WaitingToRetry", message=describe_failure(entry))
        return replace(row, reason="Starting", message="")
    if site.state == PENDING and run.is_open and entry.state == ledger.STARTED and not row.reason:
        return replace(row, reason="Starting")
    if site.state == PENDING and run.ran_to_its_end and not _expects_more(run):
        return replace(row, state=SKIPPED, reason="CameLate", message="the run had ended")
    if site.state == PENDING and run.record.outcome and not row.reason and not _expects_more(run):
        return replace(row, reason="NeverStarted")
    return row


def _is_making_way(job: JobFacts, now: float) -> bool:
    """A finished Job is deleted just before the next one starts."""
    return bool(job.finished and job.deleted and now - job.deleted < _STARTING_SECONDS)


def _expects_more(run: Run) -> bool:
    """Whether a run that has ended is about to reopen, or to be followed by another."""
    owner = run.snapshot.owner
    reopens = run.ran_to_its_end and run.spec.new_nodes == "Run" and not run.spec.schedule
    return not progress(owner).finished or reopens


def _explained(
    run: Run, site: Site, row: NodeRow, jobs: list[JobFacts], pods_of: Mapping[str, list[PodFacts]]
) -> NodeRow:
    """The record keeps only a code for the reason. The Pod or the status may know more."""
    for job in jobs:
        failed = job.finished is not None and not job.succeeded and job.attempt == row.attempts
        if failed and job.deleted is None and (pods := pods_of.get(job.uid)):
            reason, message, _ = failure_of(job, pods)
            return replace(row, reason=reason, message=message)
    if named := run.failed_nodes.get(site.node.id):
        return replace(row, reason=named.reason, message=named.message)
    return row


def _urgency(row: NodeRow) -> tuple[bool, int, str]:
    order = (FAILED, ACTIVE, PENDING, SKIPPED, SUCCEEDED)
    return not row.troubled, order.index(row.state), row.node
