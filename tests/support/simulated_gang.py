"""A gang in the simulation, and its promises, checked against what really happens."""

from collections import defaultdict

from api.labels import gang_name
from controller import store
from controller.store.records import NodePhase as Phase
from tests.support.simulation import Simulation
from tests.support.simulation_audit import Audit


class GangAudit(Audit):
    def __init__(self, simulation):
        super().__init__(simulation)
        #: By run and attempt, the names of the Jobs that were made.
        self._attempts = defaultdict(set)
        self._most_retries = 0
        #: What only a status that was lost had a record of.
        self._forgotten = set()

    def status_lost(self):
        super().status_lost()
        self._attempts.clear()
        self._forgotten |= self._sim.objects.keys()

    def create(self, job):
        sim, attempt = self._sim, (job.run, job.attempt)
        assert all(each.node != job.node for each in sim.alive()), f"two at a time on {job.node}"
        if not job.member:
            assert not sim.owner.spec.gang, "a Job outside the gang"
            return
        assert (sim.status.phase, sim.status.gang.phase) == ("Running", "Running")
        record = self._records[job.node_id]
        stored = record.phase, record.attempts, record.member
        assert stored == (Phase.STARTING, job.attempt, job.member), "not stored first"

        name = gang_name("task", sim.owner_uid, *attempt)
        assert ("Service", name) in sim.objects, "a Job before its Service"
        peers = sim.objects["ConfigMap", name]["data"]["peers"].splitlines()
        nodes = [line.split()[1] for line in peers]
        assert (len(nodes), nodes[job.member - 1]) == (job.gang_size, job.node), "wrong peers"

        earlier = {
            key: v for key, v in self._attempts.items() if key[0] == job.run and key < attempt
        }
        alive = {sim.history[getattr(each, "job_uid", each.uid)].name for each in sim.alive()}
        assert not any(alive & names for names in earlier.values()), "two attempts overlap"
        assert len(earlier) <= self._most_retries, "more attempts than maxRetries allows"
        known = self._succeeded_jobs() - {sim.history[uid].name for uid in self._unknowable}
        assert job.name not in known & self._attempts[attempt], "a member runs twice in an attempt"
        self._attempts[attempt].add(job.name)

    def remove(self, name):
        status = self._sim.status
        if status.gang and name == gang_name(
            "task", self._sim.owner_uid, status.run, status.gang.attempt
        ):
            is_over = status.record.outcome or status.gang.phase in ("Pending", "Retrying")
            assert is_over, "an object is removed before the final status is stored"

    def status_write(self, owner, status):
        self._records = store.decode(status.record)
        self._most_retries = max(self._most_retries, owner.spec.max_retries)
        parts = status.pending, status.active, status.succeeded, status.failed
        assert status.desired == sum(parts), "the counts do not add up"
        gang = status.gang
        assert status.phase != "Complete" or status.succeeded == status.desired
        if status.phase == "Complete" and (not gang or gang.phase == "Pending"):
            assert all(map(self._succeeded, self._done())), "Complete without an attempt"
        elif status.phase == "Complete":
            jobs = [
                j
                for j in self._sim.history.values()
                if (j.run, j.attempt) == (status.run, gang.attempt)
            ]
            good = {job.member for job in jobs if job.name in self._succeeded_jobs()}
            assert good >= set(range(1, gang.size + 1)), "Complete before every member succeeded"

    def nothing_is_left(self):
        sim = self._sim
        if sim.status.record.outcome:
            assert sim.objects.keys() <= self._forgotten, "an object is left"
            assert not [job for job in sim.jobs.values() if job.running], "a member is left waiting"

    def _done(self):
        return [key for key, record in self._records.items() if record.phase is Phase.SUCCEEDED]

    def _succeeded_jobs(self):
        sim = self._sim
        good = {uid for uid, code in sim.exit_codes.items() if code == 0}
        return {sim.history[uid].name for uid in good}


class GangSimulation(Simulation):
    audit_class = GangAudit

    def __init__(self, nodes=("a", "b", "c"), **spec):
        super().__init__(nodes, **{"gang": {}, **spec})

    def edit(self, **fields):
        """Leaves out the pacing that a gang refuses, so other tests' edits can be used."""
        pacing = {"startIntervalSeconds": 0, "maxParallel": None}
        if fields.get("maxParallel") == "many":
            del pacing["maxParallel"]
        return super().edit(**fields | {key: pacing[key] for key in pacing.keys() & fields.keys()})

    @property
    def attempts(self):
        """The nodes that got a Job, by attempt."""
        found = defaultdict(list)
        for job in self.created:
            found[job.attempt].append(job.node)
        return {attempt: sorted(nodes) for attempt, nodes in found.items()}
