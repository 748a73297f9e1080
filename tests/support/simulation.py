"""The real sync handler, on a cluster in memory with its own clock.

Nothing but a cache event, an error or a timer brings a pass. `Audit` checks the contract at every
write.
"""

import copy
import math
from concurrent.futures import Executor
from datetime import UTC, datetime

import msgspec

from api.defaults import with_defaults
from api.labels import SEEN_ANNOTATION
from api.rerun import RerunRequest
from api.spec import Spec
from api.types import DaemonSetJob, read
from controller.cache import cluster
from controller.handler.context import Context
from controller.sync import Handler
from kubeclient import KubeError, Object
from tests.support.runs_once import RunsOnce
from tests.support.simulated_cluster import EPOCH, Cluster, Store
from tests.support.simulated_writers import (
    Crash,
    GangControl,
    JobControl,
    ReportControl,
    StatusWriter,
)
from tests.support.simulation_audit import Audit

CACHES = ("owners", "nodes", "jobs", "pods")


def template(image="v1", job=None, **pod):
    """The server's dry run refuses the image "misspelt"."""
    containers = [{"name": "main", "image": image}]
    return {"spec": {**(job or {}), "template": {"spec": {"containers": containers, **pod}}}}


def make_owner(name="task", created=EPOCH, **spec):
    spec = msgspec.convert({"jobTemplate": template(), **spec}, Spec)
    return with_defaults(DaemonSetJob(name, "default", "owner-uid", 1, created, spec))


class Clock:
    def __init__(self, simulation):
        self._sim = simulation
        #: Time that only the monotonic clock has seen. It lets coalesced progress be written.
        self.lead = 0

    def now(self):
        return datetime.fromtimestamp(self._sim.now, UTC)

    def monotonic(self):
        return self._sim.now + self.lead


class InOrder(Executor):
    def map(self, function, items):
        return [function(item) for item in items]


class Simulation(Cluster):
    audit_class = Audit

    def __init__(self, nodes=("a", "b", "c"), start=EPOCH, **spec):
        super().__init__(start)
        for name in nodes:
            self.add_node(name)
        self.clock, self.owners, self.audit = Clock(self), Store(), self.audit_class(self)
        metadata = {"name": "task", "namespace": self.namespace, "creationTimestamp": start}
        self._body = {"metadata": metadata, "spec": {}, "status": {}}
        self.edit(**{"jobTemplate": template(), **spec})
        #: The caches that get no events, and "controller" if it makes no passes.
        self.stalled = set()
        #: The fates of the next requests, each None or one of `FAULTS`.
        self.faults = []
        self.quota_is_full, self.dry_run_refusal, self.owner_deleted = False, "", False
        #: The nodes whose Jobs an admission policy denies.
        self.denied = set()
        #: Every Job that the controller created, every Event, and every request's time and verb.
        self.created, self.emitted, self.requests = [], [], []
        #: The Jobs as they were sent, by name.
        self.bodies = {}
        #: By the owner's UID, and then by run and piece.
        self.reports, self.report_writes, self.report_error = {}, 0, None
        #: A gang's objects by kind and name, and what keeps the controller from making them.
        self.objects, self.missing_rights = {}, []
        #: With a number, a quota admits only so many Jobs.
        self.job_quota = math.inf
        self.process, self.runs_once = 0, RunsOnce()
        self.restart()

    @property
    def status(self):
        return self.owner.status

    @property
    def phase_and_reason(self):
        """The phase, and the reason of its condition."""
        conditions = self.status.conditions
        return self.status.phase, conditions[0].reason if conditions else ""

    @property
    def is_at_rest(self):
        """Whether the object is marked, and its status has taken up every trigger."""
        spec, record = self.owner.spec, self.status.record
        if not record or SEEN_ANNOTATION not in self.owner.annotations:
            return False
        rerun_id = spec.rerun.id if spec.rerun else record.rerun_id
        asked = spec.revision, spec.run_id, rerun_id
        return asked == (record.revision, record.run_id, record.rerun_id)

    @property
    def counts(self):
        """Those that are not zero."""
        fields = ("pending", "active", "succeeded", "failed", "skipped", "lost", "terminating")
        return {each: getattr(self.status, each) for each in fields if getattr(self.status, each)}

    @property
    def started(self):
        return [job.node for job in self.created]

    @property
    def failures(self):
        return {each.name: each.reason for each in self.status.failed_nodes or ()}

    def report(self, run):
        """Its nodes by name."""
        pieces = self.reports.get(self.owner_uid, {}).values()
        return {node.name: node for piece in pieces if piece.run == run for node in piece.nodes}

    def events(self, reason):
        return [event.message for event in self.emitted if event.reason == reason]

    def state(self, name):
        return self.handler.memory[1].by_name[name].state

    def job_on(self, node):
        (job,) = (job for job in self.jobs.values() if job.node == node)
        return job

    def pod_on(self, node):
        (pod,) = (pod for pod in self.pods.values() if pod.node == node and pod.live)
        return pod

    def store(self, **parts):
        self._body |= parts
        self._body["metadata"] |= {
            "uid": self.owner_uid,
            "resourceVersion": str(self.owners.version),
        }
        self.owners.put(Object.from_dict(self._body))
        self.owner = read(self.owners["task"])

    def edit(self, **fields):
        if (spec := self._body["spec"] | fields) != self._body["spec"]:
            self._body["metadata"]["generation"] = self._body["metadata"].get("generation", 0) + 1
            self.store(spec=spec)
        return self

    def annotate(self, annotations):
        metadata = self._body["metadata"]
        metadata["annotations"] = metadata.get("annotations", {}) | annotations
        self.store()
        return self

    def rerun(self, **choice):
        """As the command does."""
        request = RerunRequest(uid=self.owner_uid, after_run=self.status.run, **choice)
        self.runs_once.forgive(self.history)
        return self.annotate(request.annotation)

    def lose_status(self, *, replaced=False):
        """With `replaced`, as `kubectl replace --force --cascade=orphan` of its manifest does."""
        if replaced:
            self._replace()
            self._body["metadata"].pop("annotations", None)
        if SEEN_ANNOTATION not in self._body["metadata"].get("annotations", {}):
            self.runs_once.forgive(self.history)
        self.store(status={})
        self.audit.status_lost()
        return self

    def back_up(self):
        return copy.deepcopy(self._body)

    def restore(self, backup, *, with_status=True, with_jobs=True):
        """Creates a copy. Its status comes once the controller has had time to see it without."""
        self._body = copy.deepcopy(backup)
        for job in [] if with_jobs else list(self.jobs.values()):
            self.jobs.remove(job)
        self._replace()
        self._body["metadata"]["generation"] = 1
        self.store(status={})
        self.audit.status_lost()
        if with_status:
            self.settle().store(status=backup["status"])
            self.audit.restored()
        return self

    def _replace(self):
        self.owner_uid += "'"
        self._body["metadata"]["creationTimestamp"] = self.clock.now().replace(microsecond=0)
        for job in list(self.jobs.values()):
            self.jobs.put(job, owner_uid="", owner_key="", labels={})

    def end_pod(self, pod, exit_code, output=None):
        job = self.history.get(pod.job_uid)
        if job and not (exit_code or pod.deleted or job.member) and job.step in (None, "Run"):
            self.runs_once.succeeded(job, self.owner)
        super().end_pod(pod, exit_code, output)

    def finish(self, *nodes, exit_code=0):
        """Ends the scripts that are running on these nodes, and lets the rest follow."""
        for node in nodes:
            self.end_pod(self.pod_on(node), exit_code)
        return self.settle()

    def settle(self, scripts_end=False):
        """Lets everything happen that takes no time, and has the status show it."""
        flushed = False
        for _ in range(2000):
            acted = self.react()
            if steps := self.steps(scripts_end):
                steps[0]()
            elif not acted:
                if flushed or self.backing_off or self.timer > self.now + 1:
                    return self
                self.clock.lead += 1
                self.queued = flushed = True
                continue
            flushed = flushed and not steps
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
        """A new process lists everything, and has no memory."""
        self.handler, self.live_read, self.process = None, None, self.process + 1
        self.timer, self.queued, self.backing_off = math.inf, True, False
        self.cluster = cluster.Cluster(self.nodes.cache, self.clock, enqueue=self._enqueue)
        for store in (getattr(self, cache) for cache in CACHES):
            store.backlog.clear()
            store.cache.clear()
            store.cache.update(store)
        for child in (*self.jobs.values(), *self.pods.values()):
            self.cluster.on_add(child)
        return self

    def relist(self, cache):
        getattr(self, cache).relist()
        self.deliver(cache)

    def deliver(self, cache, count=None):
        for old, new in getattr(self, cache).deliver(count):
            if cache == "owners":
                self.queued = True
            elif cache == "nodes":
                self.cluster.on_node(old, new)
            elif old and new:
                self.cluster.on_update(old, new)
            else:
                self.cluster.on_add(new) if new else self.cluster.on_delete(old)

    def react(self):
        """Delivers the events, and makes a pass if one is due."""
        for cache in CACHES:
            if cache not in self.stalled:
                self.deliver(cache)
        if self.live_read and self.live_read():  # Instead of the handler's polling.
            self.live_read, self.queued = None, True
        if "controller" in self.stalled or not (self.queued or self.timer <= self.now):
            return False
        self.sync()
        return True

    def sync(self):
        """Each pass must ask anew for all the timers that it needs."""
        self.queued, self.backing_off, self.timer = False, False, math.inf
        obj = self.owners.cache["task"]
        if self.handler is None or self.handler.uid != obj.uid:
            self.handler = Handler(obj, self.context())
        try:
            self.reconcile(obj)
        except KubeError:
            self.timer, self.backing_off = min(self.timer, self.now + 1), True
        except Crash:
            self.restart()

    def reconcile(self, obj):
        self.handler.sync(obj)

    def context(self, node_control=None, **options):
        writers = JobControl(self), node_control, GangControl(self), ReportControl(self)
        writers, options["executor"] = (*writers, StatusWriter(self)), InOrder()
        return Context(self.cluster, *writers, self.clock, self._enqueue, self.process, **options)

    def _enqueue(self, _key, seconds=0):
        if seconds:
            self.timer = min(self.timer, self.now + max(seconds, 0.001))
        else:
            self.queued = True
