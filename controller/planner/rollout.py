"""All the nodes: their counts, their slots, and who is next."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeVar

import msgspec

from api.template import read_template
from api.types import FailedNode
from controller.cache.facts import JobFacts, NodeFacts, PodFacts
from controller.planner import node_state as site
from controller.planner.causes import VAGUE, failure_of
from controller.planner.eligibility import ELIGIBLE, Fit
from controller.planner.node_state import Site
from controller.planner.run import Run
from controller.store import v1 as ledger
from controller.store.v1 import Entry

T = TypeVar("T", JobFacts, PodFacts)

_MOST_FAILED_NODES = 20


class Fleet:
    """Judges every node, and records the new results in `run`."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._job_ttl = _job_ttl(run)
        self.jobs = _by_node(run.snapshot.jobs)
        self._pods = _by_node(run.snapshot.pods)
        self.counts: Counter[str] = Counter()
        self.deletes: list[JobFacts] = []
        #: The nodes that want a slot, by name, and the finished Jobs that some must lose first.
        self.ready: list[NodeFacts] = []
        self.spent: dict[str, list[JobFacts]] = {}
        self.skipped: list[tuple[NodeFacts, Fit]] = []
        self.busy = 0
        #: The failures that count against this run's budget.
        self.spent_budget = 0
        #: The latest end among the results recorded just now.
        self.last_finish = 0.0
        #: By node id, the recorded starts that the server shows to have left no Job.
        self.undone: dict[str, Entry] = {}
        self._doubts = 0
        self._judge_present()
        self._judge_gone()
        self.counts[site.FAILED] += run.record.lost
        self.spent_budget += run.record.lost_in_run

    @property
    def desired(self) -> int:
        states = (site.PENDING, site.ACTIVE, site.SUCCEEDED, site.FAILED)
        return sum(self.counts[state] for state in states)

    @property
    def unfinished(self) -> int:
        return self.counts[site.PENDING] + self.counts[site.ACTIVE]

    @property
    def in_doubt(self) -> bool:
        """Whether the run can only go on once uncached reads have shown what the caches miss."""
        return self._doubts > 0 and self._run.is_open and not self._run.snapshot.verified

    def sites(self) -> Iterator[Site]:
        """Every node in full, for display."""
        survey = self._run.snapshot.survey
        return map(self._site, survey.nodes.values(), survey.fits)

    def _site(self, node: NodeFacts, fit: Fit) -> Site:
        jobs, pods = self.jobs.get(node.name, ()), self._pods.get(node.name, ())
        return Site(self._run, node, fit, jobs, pods, self._job_ttl)

    def _judge_present(self) -> None:
        """Most nodes of a large fleet are done or untouched, and are counted without a `Site`."""
        snapshot, entries = self._run.snapshot, self._run.entries
        eventful = {*self._pods, *snapshot.in_flight}
        succeeded = untouched = 0
        for node, fit in zip(snapshot.survey.nodes.values(), snapshot.survey.fits, strict=True):
            if node.name not in eventful:
                entry, jobs = entries.get(node.id), self.jobs.get(node.name)
                if entry is None and jobs is None:
                    if fit is ELIGIBLE:
                        untouched += 1
                        self.ready.append(node)
                    elif fit.selected:
                        self.skipped.append((node, fit))
                    continue
                if (
                    entry is not None
                    and entry.state == ledger.SUCCEEDED
                    and (jobs is None or (fit.keeps and self._is_at_rest(jobs, node)))
                ):
                    succeeded += 1
                    continue
            self._count(self._site(node, fit), fit)
        self.counts.update({site.SUCCEEDED: succeeded, site.PENDING: untouched})
        self.counts[site.SKIPPED] = len(self.skipped)

    def _is_at_rest(self, jobs: list[JobFacts], node: NodeFacts) -> bool:
        """Whether the node has one finished Job, which stays for now."""
        job, ttl = jobs[0], self._job_ttl
        if len(jobs) > 1 or job.finished is None or job.deleted or job.node_uid != node.uid:
            return False
        return ttl is None or not self._run.passed(job.finished + ttl)

    def _count(self, judged: Site, fit: Fit) -> None:
        run, node = self._run, judged.node
        self.counts[judged.state] += 1
        self.deletes += judged.deletes
        self.busy += judged.busy
        self.last_finish = max(self.last_finish, judged.finished or 0)
        self._doubts += judged.in_doubt
        if judged.undone:
            self.undone[node.id] = judged.undone
        if judged.ready:
            self.ready.append(node)
            if judged.spent:
                self.spent[node.name] = judged.spent
        if judged.state == site.SKIPPED:
            self.skipped.append((node, fit))
        elif judged.state == site.FAILED:
            self.spent_budget += judged.entry.run == run.number
            self._name_failure(FailedNode(node.name, judged.reason, judged.message, node.id))
        if entry := judged.recorded:
            run.entries[node.id] = entry
        else:
            run.entries.pop(node.id, None)

    def _judge_gone(self) -> None:
        """Jobs go with their node, and so does its entry."""
        run = self._run
        nodes, in_flight = run.snapshot.survey.nodes, run.snapshot.in_flight
        for name in sorted({*self.jobs, *self._pods, *in_flight} - nodes.keys()):
            jobs, pods = self.jobs.get(name, ()), self._pods.get(name, ())
            deletes = [job for job in jobs if job.deleted is None]
            self.deletes += deletes
            self.busy += bool(
                deletes or name in in_flight or site.holds_slot(run, None, jobs, pods)
            )
        gone = run.entries.keys() - {node.id for node in nodes.values()}
        if not gone:
            return
        jobs_of: defaultdict[str, list[JobFacts]] = defaultdict(list)
        for job in run.snapshot.jobs:
            if job.node not in nodes or job.node_uid != nodes[job.node].uid:
                jobs_of[ledger.node_id(job.node_uid)].append(job)
        # The record has no names, so any Job that the caches miss may be a gone node's.
        none_missed = run.snapshot.verified and not in_flight
        for key in sorted(gone):
            entry = run.entries.pop(key)
            self._keep_failure(key, entry, jobs_of[key])
            leaving = any(job.finished is None for job in jobs_of[key])
            if entry.open_ended and (leaving or not none_missed):
                run.entries[key] = Entry(ledger.REPLACING)  # A new machine may take the name.
                self._doubts += not leaving

    def _keep_failure(self, key: str, entry: Entry, jobs: list[JobFacts]) -> None:
        """A failure outlives its node, as a count."""
        run, failed = self._run, bool(entry.reason)
        for job in jobs if entry.state == ledger.STARTED else ():
            if job.finished is not None and (job.run, job.attempt) == (entry.run, entry.attempts):
                failed = not job.succeeded
                if failed:
                    reason, message, _ = failure_of(job, self._pods.get(job.node, ()))
                    self._name_failure(FailedNode(job.node, reason, message, key))
        if failed:
            in_run = entry.state != ledger.FAILED or entry.run == run.number
            run.note(lost=run.record.lost + 1, lost_in_run=run.record.lost_in_run + in_run)

    def _name_failure(self, failure: FailedNode) -> None:
        named = self._run.failed_nodes
        known = named.get(failure.id)
        says_more = known is not None and known.reason == VAGUE and failure.reason != VAGUE
        if says_more or (known is None and len(named) < _MOST_FAILED_NODES):
            named[failure.id] = failure


def _by_node(things: Sequence[T]) -> dict[str, list[T]]:
    grouped: defaultdict[str, list[T]] = defaultdict(list)
    for thing in things:
        grouped[thing.node].append(thing)
    return grouped


def _job_ttl(run: Run) -> int | None:
    if run.snapshot.invalid:
        return None
    try:
        return read_template(run.spec.job_template).spec.ttl_seconds_after_finished
    except msgspec.ValidationError:
        return None
