"""The real planner, in a model of the sync handler, on a cluster in memory with its own clock.

`Simulation.sync` follows controller/sync.py step by step. Nothing but a
cache event, an error or a timer brings a pass. `Audit` checks the contract at every write.
"""

import math
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from api.labels import job_name
from api.types import DaemonSetJob, Spec, Status
from api.validation import validate
from controller.planner.eligibility import by_name, survey
from controller.planner.plan import plan
from controller.planner.rollout import Fleet
from controller.planner.run import Run
from controller.planner.snapshot import Snapshot
from tests.support.simulated_cluster import EPOCH, Cluster, Store
from tests.support.simulation_audit import Audit

EXPECTATION_SECONDS = 60
CACHES = ("owners", "nodes", "jobs", "pods")
#: What can go wrong with one request. A "lost" one takes effect, and its answer never comes.
FAULTS = ("refused", "lost", "crash")


def template(image="v1", job=None, **pod):
    """The server's dry run refuses the image "misspelt"."""
    containers = [{"name": "main", "image": image}]
    return {"spec": {**(job or {}), "template": {"spec": {"containers": containers, **pod}}}}


def make_owner(name="task", created=EPOCH, **spec):
    spec = msgspec.convert({"jobTemplate": template(), **spec}, Spec)
    return DaemonSetJob(name, "default", "owner-uid", 1, created, spec)


class _Failed(Exception):
    pass


class _Crashed(Exception):
    pass


class Simulation(Cluster):
    def __init__(self, nodes=("a", "b", "c"), start=EPOCH, **spec):
        super().__init__(start)
        for name in nodes:
            self.add_node(name)
        self.owners = Store()
        self.owners.put(make_owner(created=start, **spec))
        self.audit = Audit(self)
        #: The caches that get no events, and "controller" if it makes no passes.
        self.stalled = set()
        #: The fates of the next requests, each None or one of `FAULTS`.
        self.faults = []
        self.quota_is_full = False
        #: Every Job that the controller created, and every Event.
        self.created, self.notices = [], []
        self.planned = None
        self.restart()

    @property
    def owner(self):
        return self.owners["task"]

    @property
    def status(self):
        return self.owner.status

    @property
    def verdict(self):
        """The phase, and the reason of its condition."""
        conditions = self.status.conditions
        return self.status.phase, conditions[0].reason if conditions else ""

    @property
    def counts(self):
        """Those that are not zero."""
        fields = ("pending", "active", "succeeded", "failed", "skipped", "terminating")
        return {each: getattr(self.status, each) for each in fields if getattr(self.status, each)}

    @property
    def started(self):
        return [job.node for job in self.created]

    @property
    def failures(self):
        return {each.name: each.reason for each in self.status.failed_nodes or ()}

    def events(self, reason):
        return [notice.message for notice in self.notices if notice.reason == reason]

    def site(self, name):
        """A node as the command line sees it."""
        fleet = Fleet(Run(self.observe(), self._clock))
        return next(site for site in fleet.sites() if site.node.name == name)

    def job_on(self, node):
        (job,) = (job for job in self.jobs.values() if job.node == node)
        return job

    def edit(self, **fields):
        spec = msgspec.convert({**msgspec.to_builtins(self.owner.spec), **fields}, Spec)
        if spec != self.owner.spec:
            self.owners.put(self.owner, spec=spec, generation=self.owner.generation + 1)
        return self

    def finish(self, *nodes, exit_code=0):
        """Ends the scripts that are running on these nodes, and lets the rest follow."""
        for node in nodes:
            (pod,) = (pod for pod in self.pods.values() if pod.node == node and pod.live)
            self.end_pod(pod, exit_code)
        return self.settle()

    def settle(self, scripts_end=False):
        """Lets everything happen that takes no time."""
        for _ in range(500):
            acted = self.react()
            if steps := self.steps(scripts_end):
                steps[0]()
            elif not acted:
                return self
        raise AssertionError(f"the controller never comes to rest: {self.status}")

    def advance(self, seconds, scripts_end=False):
        """Lets time pass, stopping at each of the controller's timers."""
        end = self.now + seconds
        self.settle(scripts_end)
        while self.now < end:
            self.now = end if "controller" in self.stalled else min(self.timer, end)
            self.settle(scripts_end)
        return self

    def complete(self):
        """Lets every script end at once, until nothing more can start without time passing."""
        return self.settle(scripts_end=True)

    def restart(self):
        """A new process has no memory, and catches up before its first pass."""
        self.expected, self.last_create, self.refusal = {}, None, ""
        self.timer, self.queued, self.backing_off = math.inf, True, False
        for cache in CACHES:
            self.deliver(cache)

    def deliver(self, cache, count=None):
        for old, new in getattr(self, cache).deliver(count):
            self.queued |= old != new
            if cache == "jobs" and new:
                self.expected.pop(("create", new.name), None)
            if cache == "jobs" and old and (new is None or new.uid != old.uid):
                self.expected.pop(("delete", old.uid), None)

    def react(self):
        """Delivers the events, and makes a pass if one is due."""
        for cache in CACHES:
            if cache not in self.stalled:
                self.deliver(cache)
        if "controller" in self.stalled or not (self.queued or self.timer <= self.now):
            return False
        self.sync()
        return True

    def sync(self):
        self.queued = self.backing_off = False
        if self.timer <= self.now:
            self.timer = math.inf
        try:
            self._manage()
        except _Failed:
            self.timer, self.backing_off = self.now + 1, True
        except _Crashed:
            self.restart()

    def observe(self):
        owner = self.owners.cache["task"]
        self.expected = {
            token: (value, expiry)
            for token, (value, expiry) in self.expected.items()
            if expiry > self.now
        }
        jobs = [
            replace(job, deleted=self.expected["delete", job.uid][0])
            if job.deleted is None and ("delete", job.uid) in self.expected
            else job
            for job in self.jobs.cache.values()
        ]
        in_flight = {
            node
            for (verb, name), (node, _) in self.expected.items()
            if verb == "create" and name not in self.jobs.cache
        }
        misspelt = "misspelt" in str(owner.spec.job_template)
        return Snapshot(
            owner,
            survey(owner.spec, by_name(self.nodes.cache.values())),
            jobs,
            [pod for pod in self.pods.cache.values() if pod.live or pod.phase == "Failed"],
            in_flight,
            last_create=self.last_create,
            invalid=validate(owner.spec) or "spec.jobTemplate: unknown field" * misspelt,
            refusal=self.refusal,
        )

    @property
    def _clock(self):
        return datetime.fromtimestamp(self.now, UTC)

    def _manage(self):
        snapshot, succeeded = self.observe(), True
        planned = plan(snapshot, self._clock)
        if planned.in_doubt and (succeeded := self._request(lambda: None)):
            snapshot = self._verify(snapshot)
            planned = plan(snapshot, self._clock)
        self.planned = planned
        if planned.wake:
            self._wake_at(planned.wake.timestamp())
        if planned.starts or planned.deletes or snapshot.in_flight or self.expected:
            self._wake_at(self.now + EXPECTATION_SECONDS)
        changed = planned.status != snapshot.owner.status
        if (changed or planned.starts or planned.deletes) and snapshot.owner is not self.owner:
            raise _Failed  # The resourceVersion, or the uncached read, shows a stale owner.
        if changed and not self._request(lambda: self._store(snapshot, planned)):
            raise _Failed
        for job in planned.deletes:
            succeeded &= self._delete(job)
        if planned.starts:
            created = all(self._create(snapshot.owner, start) for start in planned.starts)
            self.refusal = "" if created else "exceeded quota"
            succeeded &= created
        if not succeeded:
            raise _Failed

    def _request(self, effect):
        fault = self.faults.pop(0) if self.faults else None
        if fault == "crash":
            raise _Crashed
        if fault != "refused":
            effect()
        return fault is None

    def _verify(self, snapshot):
        jobs, pods = {job.uid for job in snapshot.jobs}, {pod.name for pod in snapshot.pods}
        unseen = {job.node for job in self.jobs.values() if job.uid not in jobs}
        unseen |= {pod.node for pod in self.pods.values() if pod.live and pod.name not in pods}
        return replace(snapshot, in_flight={*snapshot.in_flight, *unseen}, verified=True)

    def _store(self, snapshot, planned):
        status = msgspec.json.decode(msgspec.json.encode(planned.status), type=Status)
        self.audit.status_write(snapshot, status)
        self.owners.put(self.owner, status=status)
        self.notices += planned.notices

    def _delete(self, job):
        def effect():
            stored = self.jobs.get(job.name)
            if stored and stored.uid == job.uid:
                self.audit.delete(job)
                self.delete_job(stored)

        return self._expecting(("delete", job.uid), self.now, effect)

    def _create(self, owner, start):
        node = start.node
        name = job_name(owner.name, owner.uid, node.name, node.uid, start.run, start.attempt)

        def effect():
            if name not in self.jobs:
                self.audit.create(start)
                facts = {"run": start.run, "attempt": start.attempt, "node_uid": node.uid}
                job = self.add_job(name, node.name, revision=owner.spec.revision, **facts)
                self.created.append(job)

        if self.quota_is_full or not self._expecting(("create", name), node.name, effect):
            return False
        self.last_create = self._clock
        return True

    def _expecting(self, token, value, effect):
        answered = self._request(effect)
        if answered:
            self.expected[token] = value, self.now + EXPECTATION_SECONDS
        return answered

    def _wake_at(self, moment):
        self.timer = min(self.timer, moment)
