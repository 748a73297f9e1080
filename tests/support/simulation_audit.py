"""The contract's promises, checked against what really is in a simulated cluster."""

import math
from collections import Counter

from controller.planner.eligibility import ELIGIBLE
from controller.store import v1 as ledger


class Audit:
    def __init__(self, simulation):
        self._sim = simulation
        #: The spec's triggers as they were when the latest run began.
        self._honoured = None
        #: The first run that counts for all nodes, and for those that a rerun chose, by node id.
        self._base, self._chosen = 0, {}
        #: The nodes with a result since they were last asked for, and those that failed.
        self._recorded, self._failed = set(), set()
        self._last_create = -math.inf

    def one_at_a_time(self):
        alive = self._sim.alive()
        jobs = {(each.node, getattr(each, "job_uid", None) or each.uid) for each in alive}
        crowded = [node for node, count in Counter(node for node, _ in jobs).items() if count > 1]
        assert not crowded, f"two at a time on {crowded}"

    def create(self, start):
        sim, node = self._sim, start.node
        spec = sim.owner.spec
        assert all(each.node != node.name for each in sim.alive()), f"two at a time on {node.name}"
        assert node.id not in self._recorded, f"{node.name} runs again unasked"
        assert start.attempt <= spec.max_retries + 1, "too many retries"
        assert sim.status.phase == "Running", f"a start in the phase {sim.status.phase}"
        if spec.max_parallel is not None:
            busy = {each.node for each in sim.alive() if not self._is_given_up(each)}
            limit = math.ceil(self._scaled(spec.max_parallel))
            assert len(busy) < limit, f"a start above maxParallel, beside {busy}"
        if spec.start_interval_seconds:
            gap = sim.now - self._last_create
            assert gap >= spec.start_interval_seconds, "a start within the interval"
            self._last_create = sim.now

    def delete(self, job):
        key = ledger.node_id(job.node_uid)
        if job.succeeded and job.run >= self._first_run(key):
            self._recorded.add(key)

    def status_write(self, snapshot, status):
        before = snapshot.owner.status
        self._honoured = self._honoured or snapshot.owner.spec
        if status.run != before.run:
            self._new_run(snapshot, status)
        entries = ledger.decode(status.record.nodes)
        self._failed = {key for key, entry in entries.items() if entry.state == ledger.FAILED}
        succeeded = {key for key, entry in entries.items() if entry.state == ledger.SUCCEEDED}
        self._recorded |= self._failed | succeeded
        fits = zip(snapshot.survey.nodes.values(), snapshot.survey.fits, strict=True)
        eligible = {node.id for node, fit in fits if fit is ELIGIBLE}

        parts = status.pending, status.active, status.succeeded, status.failed
        assert status.desired == sum(parts), "the counts do not add up"
        recorded = len(succeeded), len(self._failed) + status.record.lost
        assert (status.succeeded, status.failed) == recorded, "the counts differ from the record"
        counted = status.desired + status.skipped - status.record.lost
        assert counted <= len(snapshot.survey.nodes), "a node is counted twice"
        if status.phase == "Running":
            assert status.desired >= len(eligible), "a node is not counted"

        complete = status.condition("Complete")
        assert not (complete and status.condition("Failed")), "both Complete and Failed"
        if complete:
            assert status.succeeded == status.desired, "Complete with nodes that did not succeed"
        if complete and (status.run != before.run or not before.record.outcome):
            self._completion(eligible)
        assert succeeded <= self._really_succeeded(), "a success that did not happen"

    def _completion(self, eligible):
        assert eligible <= self._really_succeeded(), "Complete before every node succeeded"
        doomed = {job.uid for job in self._sim.planned.deletes}
        running = [
            job.node
            for job in self._sim.jobs.values()
            if job.finished is None and job.deleted is None and job.uid not in doomed
            if job.run >= self._first_run(ledger.node_id(job.node_uid))
        ]
        assert not running, f"Complete while {running} still run"

    def _new_run(self, snapshot, status):
        spec, was, before = snapshot.owner.spec, self._honoured, snapshot.owner.status
        self._honoured = spec
        ticked = status.last_schedule_time != before.last_schedule_time
        revised = spec.revision != was.revision and not spec.schedule
        first = before.run == 0 and not spec.schedule
        if first or ticked or revised or spec.run_id != was.run_id:
            rerun = None
        else:
            rerun = spec.rerun
            assert rerun, "a run that nobody asked for"
            assert rerun != was.rerun, "a rerun done twice"
        if rerun is None or not (rerun.failed_only or rerun.nodes):
            self._base, self._chosen, self._recorded = 0 if first else status.run, {}, set()
            return
        chosen = {
            node.id
            for node in snapshot.survey.nodes.values()
            if node.name in (rerun.nodes or [node.name])
            if node.id in self._failed or not rerun.failed_only
        }
        self._recorded -= chosen
        self._chosen |= dict.fromkeys(chosen, status.run)

    def _first_run(self, key):
        return self._chosen.get(key, self._base)

    def _really_succeeded(self):
        nodes = {node.name: node.id for node in self._sim.nodes.values()}
        runs = (
            (ledger.node_id(job.node_uid) if job.node_uid else nodes.get(job.node), job.run)
            for job in self._sim.successes
        )
        return {key for key, run in runs if run >= self._first_run(key)}

    def _scaled(self, limit):
        return limit if isinstance(limit, int) else int(limit[:-1]) * self._sim.status.desired / 100

    def _is_given_up(self, thing):
        """Only the stuck timeout frees the slot of a Job or a Pod that is still there."""
        sim = self._sim
        timeout = sim.owner.spec.stuck_timeout_seconds
        node = sim.nodes.cache.get(thing.node)
        entry = node and ledger.decode(sim.status.record.nodes).get(node.id)
        jobs = [job for job in sim.jobs.values() if job.node == thing.node]
        since = [job.created for job in jobs] + [thing.created]
        if node and node.unreachable_since is not None:
            since.append(node.unreachable_since)
        leaving = all(job.deleted is not None for job in jobs)
        return 0 < timeout <= sim.now - min(since) and (leaving or bool(entry and entry.stuck))
