"""The contract's promises, checked against what really is in a simulated cluster."""

import math
from collections import Counter
from dataclasses import replace

from api.rerun import open_request
from controller import store
from controller.nodes.eligibility import ELIGIBLE, placement
from controller.nodes.table import NodeTable
from controller.store.records import NodePhase as Phase


class Audit:
    def __init__(self, simulation):
        self._sim = simulation
        #: The spec as it was when the latest run began.
        self._honoured = None
        #: How many Jobs there had been when all nodes were last asked for, and some by node id.
        self._asked_all, self._asked = 0, {}
        #: The only nodes that may start, after a rerun of named nodes.
        self._only, self._before_first_tick, self._ignores_late_nodes = None, False, False
        self._records, self._inherited = {}, set()
        #: The Jobs from before a status was lost, and those that count for nothing.
        self._unknowable, self._lapsed = set(), set()
        self._last_create = -math.inf

    def status_lost(self):
        self._unknowable |= self._sim.history.keys()
        self._honoured, self._asked_all, self._asked, self._only = None, 0, {}, None
        self._records, self._last_create = {}, -math.inf

    def restored(self):
        """The results of a restored status are taken to be true."""
        record = self._sim.status.record
        self._honoured, self._records = record, store.decode(record)
        self._inherited |= {k for k, each in self._records.items() if each.phase is Phase.SUCCEEDED}

    def take_over(self):
        """Takes the stored status and Jobs, which an earlier release made, to be true."""
        sim = self._sim
        self._honoured, self._records = sim.status.record, store.decode(sim.status.record)
        self._inherited = {k for k, each in self._records.items() if each.phase is Phase.SUCCEEDED}
        sim.history |= {job.uid: job for job in sim.jobs.values() if job.run == sim.status.run}

    def one_at_a_time(self):
        alive = self._sim.alive()
        jobs = {(each.node, getattr(each, "job_uid", None) or each.uid) for each in alive}
        crowded = [node for node, count in Counter(node for node, _ in jobs).items() if count > 1]
        assert not crowded, f"two at a time on {crowded}"

    def create(self, job):
        sim, spec = self._sim, self._sim.owner.spec
        assert all(each.node != job.node for each in sim.alive()), f"two at a time on {job.node}"
        sim.runs_once.starts(job)
        assert sim.status.phase == "Running", f"a start in the phase {sim.status.phase}"
        assert self._only is None or job.node in self._only, "a rerun starts another node"
        record = self._records[job.node_id]
        assert (record.phase, record.attempts) == (Phase.STARTING, job.attempt), "not stored first"
        codes = [code for uid, code in self._ends(job.node_id) if uid not in self._unknowable]
        assert 0 not in codes, f"{job.node} runs again after a success"
        assert len(codes) <= spec.max_retries or record.reason, "a failure is rerun in silence"
        if spec.max_parallel is not None:
            busy = {each.node for each in sim.alive() if not self._is_given_up(each)}
            limit = math.ceil(self._scaled(spec.max_parallel))
            assert len(busy) < limit, f"a start above maxParallel, beside {busy}"
        if spec.max_failed is not None:
            failing = [each for each in self._records.values() if each.reason]
            retrying = sum(each.phase is not Phase.FAILED for each in failing)
            failed = sum(e.phase is Phase.FAILED and e.run == sim.status.run for e in failing)
            at_stake = failed + (0 if record.reason else retrying)
            assert at_stake <= self._scaled(spec.max_failed), "a start beyond the failure budget"
        if spec.failure_budget is None and not record.reason:
            assert (sim.status.record.failed_in_a_row or 0) < 10, "a start after ten failures"
        if spec.start_interval_seconds:
            gap = sim.now - self._last_create
            assert gap >= spec.start_interval_seconds - 1e-6, "a start within the interval"
            self._last_create = sim.now

    def status_write(self, owner, status):
        before, nodes, records = owner.status, self._sim.nodes.cache, store.decode(status.record)
        if self._honoured is None:
            self._honoured = self._first_status(owner.spec, status.record)
        elif status.run != before.run:
            self._new_run(owner, status)
        if self._before_first_tick and not owner.spec.schedule:
            self._only, self._before_first_tick = None, False
        self._results_stay(status, records)
        self._records = records
        phases = Counter(record.phase for record in records.values())
        judge, gone = placement(owner.spec), status.record.failed_and_gone
        eligible = {node.id for node in nodes.values() if judge(node) is ELIGIBLE}

        parts = status.pending, status.active, status.succeeded, status.failed
        assert status.desired == sum(parts), "the counts do not add up"
        standing = sum(
            bool(e.earlier_failure) for e in records.values() if e.phase is Phase.PENDING
        )
        assert status.succeeded == phases[Phase.SUCCEEDED], "the counts differ from the record"
        assert 0 <= status.failed - phases[Phase.FAILED] - gone <= standing, (
            "failures are miscounted"
        )
        assert status.desired + status.skipped - gone <= len(nodes), "a node is counted twice"
        if status.phase == "Running":
            assert status.desired >= len(eligible), "a node is not counted"

        complete = status.condition("Complete")
        assert not (complete and status.condition("Failed")), "both Complete and Failed"
        if complete:
            assert status.succeeded == status.desired, "Complete with nodes that did not succeed"
        if complete and (status.run != before.run or not (before.record and before.record.outcome)):
            owed = eligible & records.keys() if self._ignores_late_nodes else eligible
            assert all(map(self._succeeded, owed)), "Complete before every node succeeded"
            assert not standing, "Complete while a failure stands"
            assert status.succeeded or not (status.skipped or status.lost), (
                "Complete with no success"
            )
            assert not self._still_running(), "Complete while a Job of the run is running"
        for key, record in records.items():
            assert record.phase is not Phase.SUCCEEDED or self._succeeded(key), "a false success"

    def report_agrees(self):
        """Once all is at rest."""
        sim = self._sim
        pieces = sim.reports.get(sim.owner_uid, {}).values()
        nodes = [node for piece in pieces if piece.run == sim.status.run for node in piece.nodes]
        outcomes = {node.id: node.outcome for node in nodes}
        assert len(outcomes) == len(nodes), "a node is reported twice"
        for key, record in store.decode(sim.status.record).items():
            is_due = key in outcomes or sim.status.run == sim.status.record.base
            if record.phase in (Phase.SUCCEEDED, Phase.FAILED) and is_due:
                assert outcomes.get(key) == record.phase.name.title(), "a result is misreported"

    def _results_stay(self, status, records):
        present = {node.id for node in self._sim.nodes.cache.values()}
        for key, was in self._records.items():
            if was.phase in (Phase.SUCCEEDED, Phase.FAILED) and key in present:
                assert key in records, "a result is forgotten"
                assert records[key].phase is was.phase, "a result changes unasked"

    def _first_status(self, spec, record):
        """The Jobs that remain count only for the `runId` and the revision that started them."""
        self._lapsed = {
            job.uid
            for job in self._sim.history.values()
            if job.trigger
            and (job.trigger.run_id, job.revision) != (record.run_id, record.revision)
        }
        return record

    def _new_run(self, owner, status):
        spec, was, before = owner.spec, self._honoured, owner.status
        self._honoured = status.record
        ticked = status.last_schedule_time != before.last_schedule_time
        revised = (spec.revision != was.revision or was.partly_outdated) and not spec.schedule
        rerun = spec.rerun if spec.rerun and spec.rerun.id != was.rerun_id else None
        rerun = open_request(owner, before.run) or rerun
        if ticked or revised or spec.run_id != was.run_id:
            rerun = None
        elif rerun is None:
            assert before.run == 0 and not spec.schedule, "a run that nobody asked for"  # noqa: PT018
            return
        made = len(self._sim.history)
        if rerun is None or not (rerun.failed_only or rerun.nodes):
            self._asked_all, self._asked, self._only, self._records = made, {}, None, {}
            self._ignores_late_nodes = False
            return
        named = {
            n.id for n in self._sim.nodes.cache.values() if n.name in (rerun.nodes or [n.name])
        }
        for key, record in store.decode(status.record).items():
            earlier = self._records.get(key)
            had_succeeded = earlier and earlier.phase is Phase.SUCCEEDED
            # A failure may have been seen in this very pass, so the new record tells who is chosen.
            chosen = record.run == status.run and record.phase in (Phase.PENDING, Phase.STARTING)
            if key in named and (not rerun.failed_only or (chosen and not had_succeeded)):
                self._asked[key] = made
            if key in named and not (rerun.failed_only and had_succeeded):
                self._records.pop(key, None)
        if before.record.returns_to == "StatusLost":
            self._only, self._ignores_late_nodes = None, False
            return
        outcome = before.record.outcome or ("Scheduled" if before.run == 0 else "")
        self._ignores_late_nodes = bool(rerun.nodes) and (bool(outcome) or self._ignores_late_nodes)
        if not rerun.nodes or outcome in ("Complete", "NodesFailed", "NodesSkipped", "NodesLost"):
            self._only = None
        elif outcome:
            self._only, self._before_first_tick = set(rerun.nodes), outcome == "Scheduled"
        elif self._only is not None:
            self._only |= set(rerun.nodes)

    def _jobs_for(self, key):
        """The Jobs that a node has had since it was last asked for."""
        by_name = {node.name: node.id for node in self._sim.nodes.values()}
        jobs = list(self._sim.history.values())[self._asked.get(key, self._asked_all) :]
        jobs = [job for job in jobs if (job.node_id or by_name.get(job.node)) == key]
        return [job for job in jobs if job.uid not in self._lapsed]

    def _ends(self, key):
        codes = self._sim.exit_codes
        return [(job.uid, codes[job.uid]) for job in self._jobs_for(key) if job.uid in codes]

    def _succeeded(self, key):
        return key in self._inherited or any(code == 0 for _, code in self._ends(key))

    def _still_running(self):
        running = {job.uid for job in self._sim.jobs.values() if job.running}
        jobs = [job for key in self._records for job in self._jobs_for(key)]
        return [job for job in jobs if job.uid in running and job.uid not in self._unknowable]

    def _scaled(self, limit):
        return limit if isinstance(limit, int) else int(limit[:-1]) * self._sim.status.desired / 100

    def _is_given_up(self, thing):
        """Only the stuck timeout frees the slot of a Job or a Pod that is still there."""
        sim = self._sim
        timeout = sim.owner.spec.stuck_timeout_seconds
        node = sim.nodes.cache.get(thing.node)
        record = node and self._records.get(node.id)
        if record and record.out_of_service:
            return False
        jobs = [job for job in sim.jobs.values() if job.node == thing.node]
        since = [job.created for job in jobs] + [thing.created]
        if node and node.unreachable_since is not None:
            since.append(node.unreachable_since)
        leaving = all(job.deleted is not None for job in jobs)
        return 0 < timeout <= sim.now - min(since) and (leaving or bool(record and record.stuck))


def assert_equals_a_rebuild(nodes):
    """Evaluates every node from the same records and caches, as a restart would."""
    if nodes.children.changed:
        return  # The pass's own writes have marked nodes, and queued the next pass.
    rebuilt = NodeTable(nodes.children, nodes.placement, dict(nodes.records), nodes.next_state)
    transitions = rebuilt.catch_up(nodes.policy, nodes._now, nodes._read_at)
    assert [each for each in transitions if each.state.record != each.before] == []
    assert rebuilt.records == nodes.records
    assert rebuilt.totals.deleted.keys() == nodes.totals.deleted.keys()
    assert replace(rebuilt.totals, deleted={}) == replace(nodes.totals, deleted={})
