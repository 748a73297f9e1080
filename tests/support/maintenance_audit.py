"""The promises of maintenance, stages and windows, checked against what really happens."""

from collections import Counter, defaultdict
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from api.claim import EXCLUDE_LABEL
from api.labels import approval
from api.steps import Step
from api.validation import scaled
from controller import store
from controller.nodes.eligibility import placement
from controller.store.pinned import read_pinned
from controller.store.records import FINISHED, NodeRecord
from controller.store.records import NodePhase as Phase
from kubeclient import Selector


class MaintenanceAudit:
    def __init__(self, simulation):
        self._sim = simulation
        self._records, self._limit, self._settings = {}, 1, {}
        #: By node id and run: the steps whose script has succeeded, and how many reboots began.
        self._done, self._reboots = defaultdict(set), Counter()
        #: The nodes that have had a `Run` since they were last verified or released.
        #: By node id, each `Prepare` and `Cleanup` that has begun.
        self.around = defaultdict(list)
        #: By node id, how often a claim has come to owe a `Cleanup`.
        self.debts = Counter()
        self.unverified, self._verifies = set(), {}

    def status_lost(self):
        """Nodes may begin again, and runs may get the numbers of earlier ones."""
        for (node, _), steps in list(self._done.items()):
            self._done[node, "before"] |= steps
        for key in [key for key in self._done if key[1] != "before"]:
            del self._done[key]
        self._records, self._reboots = {}, Counter()

    def restored(self):
        """A node that a restored status has in a step goes on with the settings stored there."""
        self._records = store.decode(self._sim.status.record)
        for key, record in self._records.items():
            if record.in_step:
                self._settings[key] = self._pinned, True

    def check(self):
        """What must hold at every instant."""
        sim = self._sim
        owners = {claim.owner for claim in sim.claims.values() if claim.lock == "nodes"}
        assert len(owners) <= 1, f"{owners} have claims under one lock"
        own = [name for name, claim in sim.claims.items() if claim.owner == sim.owner.key]
        assert len(own) <= self._limit, f"{own} are out of service at once"
        working = {(each.node, getattr(each, "job_uid", each.uid)) for each in sim.alive()}
        working = {(node, uid) for node, uid in working if not self._is_of_a_past_boot(uid)}
        assert len(working) == len({node for node, _ in working}), "two Jobs on a node"

    def create(self, job):
        if job.step:
            assert job.unrecorded, "a step's Job can run before it is recorded"
        else:
            assert not self._sim.owner.spec.maintenance, "a Job without its maintenance"

    def resume(self, job):
        sim, record = self._sim, self._records.get(job.node_id)
        node, seen = sim.nodes.get(job.node), sim.nodes.cache.get(job.node)
        if job.step in (Step.PREPARE, Step.CLEANUP):
            assert seen.claim.step is job.step, "not in the claim first"
            assert not seen.unschedulable or seen.claim.before.unschedulable, "not in service"
        if job.step is Step.CLEANUP:
            return
        assert (record.phase, record.step) == (Phase.RUNNING, job.step), "not stored first"
        if job.step is Step.RUN:
            sim.runs_once.starts(job)
            assert Step.RUN not in self._done[job.node_id, job.run], "Run follows its own success"
        if job.step not in (Step.RUN, Step.REBOOT) or not node or node.id != job.node_id:
            return
        if node == sim.nodes.cache.get(job.node):  # Or someone has only just released it.
            assert node.unschedulable, f"{job.step} on a node in service"
            assert (node.claim.owner, node.claim.step) == (sim.owner.key, job.step)
            assert not (self._pinned.drain and job.node in sim.world.workloads), "it is not drained"

    def script_began(self, job):
        node = self._sim.nodes.get(job.node)
        if job.step in (Step.PREPARE, Step.CLEANUP):
            self.around[job.node_id].append(job.step)
        is_claimed = node and node.claim and node.claim.step.is_unverified
        if job.step in (Step.RUN, Step.REBOOT) and is_claimed and self._verifies.get(job.node_id):
            self.unverified.add(job.node_id)

    def reboot(self, job):
        self._done[job.node_id, job.run].add(job.step)
        self._reboots[job.node_id, job.run] += 1
        assert self._reboots[job.node_id, job.run] == 1, f"{job.node} is rebooted twice"

    def script_ended(self, job, code, output):
        own_code = job.step is Step.CHECK and self._sim.not_needed_code
        if job.step is Step.CHECK and (code == own_code if own_code else (code, output) == (1, "")):
            self._done[job.node_id, job.run].add("NotNeeded")
        elif not code:
            self._done[job.node_id, job.run].add(job.step)
        if job.step is Step.VERIFY and not code:
            self.unverified.discard(job.node_id)

    def node_write(self, before, after, cordoner):
        sim, record = self._sim, self._records.get(after.id, NodeRecord())
        assert after.unschedulable or cordoner != "kubectl", "an admin's cordon is undone"
        if before.claim and after.claim:
            assert before.claim.owner == after.claim.owner, "another owner's claim is taken"
        if after.claim and after.claim.cleanup and not (before.claim and before.claim.cleanup):
            self.debts[after.id] += 1
        if before.claim and not after.claim:
            assert after.name not in sim.world.detached, "a Pod stays detached"
        assert (EXCLUDE_LABEL in after.labels) == bool(after.claim and after.claim.excludes)
        if after.claim and not before.claim:
            assert record.step in (Step.PREPARE, Step.CORDON), "a cordon that was not stored first"
            seen = sim.nodes.cache[after.name]
            assert not placement(sim.owner.spec)(seen).reason, (
                "a node is cordoned that is ruled out"
            )
            lease = sim.world.leases[f"daemonsetjob-lock-{after.claim.lock}"]
            assert lease["spec"]["holderIdentity"] == sim.owner.key, "a cordon without the lock"
            assert is_open(sim.owner.spec, sim.clock.now()) or self._is_behind, (
                "a cordon outside the windows"
            )
            assert not sim.world.pod_refusal, "a node is cordoned for a Pod that is refused"
            is_blocked = self._pinned.blocked_by and after.name in sim.world.busy
            assert not is_blocked, "a node with a blocking Pod is cordoned"
        if before.claim and after.claim and not (before.claim.reason or after.claim.reason):
            made = {job.step for job in sim.history.values() if job.node_id == after.id}
            is_next = after.claim.step is not before.claim.step and after.claim.step in (
                Step.RUN,
                Step.VERIFY,
            )
            assert not is_next or after.claim.step in made, "a claim names a step before it begins"
        was_out = before.claim and before.claim.step.is_unverified
        if was_out and not (after.claim and after.claim.step.is_unverified):
            assert after.id not in self.unverified, f"{after.name} is back in service unverified"

    def status_write(self, owner, status):
        sim, spec, records = self._sim, owner.spec, store.decode(status.record)
        nodes = {node.id: node for node in sim.nodes.cache.values()}
        earlier, self._records = self._records, records
        if status.run != owner.status.run and earlier:
            assert not any(e.in_step and e.run < status.run for e in records.values())
        at_work = {key for key, record in records.items() if record.in_step}
        for key in at_work:
            was, claim = earlier.get(key, NodeRecord()), nodes[key].claim
            self._verifies[key] = bool(self._pinned.verify)
            if not was.in_step:
                self._settings[key] = self._pinned, bool(claim)
            if not (was.in_step or claim):
                self._limit = max(self._limit, spec.max_parallel)
                assert len(at_work) <= spec.max_parallel, "a start above maxParallel"
                self._may_begin(owner, status, nodes[key], records, nodes)
        members = {key for key in at_work if nodes[key].is_control_plane}
        begun = {key for key in members if not earlier.get(key, NodeRecord()).in_step}
        if any(not nodes[key].claim for key in begun):
            assert len(members) == 1, "a control-plane node begins beside another"
        for key, record in records.items():
            if record.phase is Phase.SUCCEEDED and earlier.get(key, NodeRecord()).in_step:
                self._has_succeeded(key, record, status.record.base)
        assert status.desired == status.pending + status.active + status.succeeded + status.failed
        if status.phase == "Complete" and owner.status.phase != "Complete":
            assert status.succeeded == status.desired, "Complete with nodes that did not succeed"
            assert not any(n.claim and n.claim.owner == owner.key for n in nodes.values())

    def _has_succeeded(self, key, record, base):
        (settings, was_taken_up), done = self._settings[key], self._done[key, record.run]
        # Only a rerun of the failed nodes may build on an earlier run's script.
        runs = [run for node, run in self._done if node == key and (run == "before" or run >= base)]
        ever = set().union(*(self._done[key, run] for run in runs))
        proof = ever | done if was_taken_up else done
        assert ("NotNeeded" if record.not_needed else Step.RUN) in proof, "a false success"
        is_verified = Step.VERIFY in proof or not settings.verify
        assert is_verified, "a success that is unverified"

    def _may_begin(self, owner, status, node, records, nodes):
        spec, record = owner.spec, records[node.id]
        assert node.ready, "a node begins that is not Ready"
        assert (spec.suspend, spec.abort) == (False, False), "a node begins while the run is held"
        failed = sum(e.phase is Phase.FAILED and e.run == status.run for e in records.values())
        assert failed <= (spec.max_failed or 0), "a node begins beyond the failure budget"
        assert is_open(spec, self._sim.clock.now()), "a node begins outside the windows"
        self._leaves_enough_nodes(spec, status, node, records, nodes)
        for key, other in records.items():
            if key not in nodes or key == node.id:
                continue
            if other.in_step and spec.topology_key:
                zones = {each.labels.get(spec.topology_key) for each in (node, nodes[key])}
                assert len(zones) == 1, f"nodes of {zones} are under way"
            if spec.stages and 0 < other.stage < record.stage and not self._is_excluded(other):
                selector = Selector.from_spec(spec.stages[other.stage - 1].node_selector)
                has_left = not selector.matches(nodes[key].labels)
                assert other.phase in FINISHED or has_left, "a stage begins before its turn"
        if 0 < record.stage <= len(spec.stages) and spec.stages[record.stage - 1].max_parallel:
            beside = sum(e.in_step and e.stage == record.stage for e in records.values())
            assert beside <= spec.stages[record.stage - 1].max_parallel, "above a stage's limit"
        if 0 < record.stage <= len(spec.stages) and spec.stages[record.stage - 1].approval:
            given = approval(spec.stages[record.stage - 1].name, owner.uid, status.run)
            assert given.items() <= owner.annotations.items(), "a stage begins unapproved"

    def _leaves_enough_nodes(self, spec, status, node, records, nodes):
        at_work = {key for key, record in records.items() if record.in_step}
        down = {key for key, each in nodes.items() if not each.ready} - at_work
        finished = {
            key
            for key, record in records.items()
            if record.phase is Phase.SUCCEEDED and record.step in (Step.SETTLE, Step.CLEANUP)
            if record.run >= status.record.base
        }
        assert len(at_work | (down & finished)) <= spec.max_parallel, "a dead node's slot is taken"
        out = at_work | down | {key for key, each in nodes.items() if each.unschedulable}
        # Another owner's claim can be gone from the Node, and not yet from this cache.
        out -= {k for k, n in nodes.items() if n.claim and n.claim.owner != self._sim.owner.key}
        matching = {
            k for k, n in nodes.items() if Selector.from_spec(spec.node_selector).matches(n.labels)
        }
        limit = spec.maintenance.max_unavailable or max(len(matching) // 3, spec.max_parallel)
        limit = max(1, scaled(limit, len(matching), round_up=False))
        assert len(out & matching) <= limit, "a node begins while too many are unavailable"
        if node.is_control_plane:
            assert not any(nodes[key].is_control_plane for key in down), "the quorum is at risk"

    @property
    def _is_behind(self):
        """Whether the controller has yet to see an edit."""
        return bool(self._sim.owners.backlog)

    def _is_of_a_past_boot(self, uid):
        sim, job = self._sim, self._sim.history[uid]
        node = sim.nodes.get(job.node)
        return job.step is Step.REBOOT and not (
            node and f"'{node.boot_id}'" in str(sim.bodies[job.name])
        )

    @property
    def _pinned(self):
        return read_pinned(self._sim.status.record.pinned).maintenance

    def _is_excluded(self, record):
        return record.run < self._sim.status.record.only_from


def is_open(spec, now):
    """By the wall clock alone, so it also accepts an hour that daylight saving repeats."""
    wall = now.astimezone(ZoneInfo(spec.time_zone or "UTC")).replace(tzinfo=None)
    for window in spec.windows:
        for day in (wall - timedelta(days=1), wall):
            start, end = (
                datetime.fromisoformat(f"{day:%F}T{t}") for t in (window.start, window.end)
            )
            end += timedelta(days=end <= start)
            if f"{day:%a}" in (window.days or [f"{day:%a}"]) and start <= wall < end:
                return True
    return not spec.windows
