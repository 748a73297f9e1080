"""A simulation whose nodes can be cordoned, drained and rebooted, by one owner or by several.

Each owner has a controller of its own, with its own caches. They share the nodes, the workloads on
them, the Leases and the time. With `world.lock_waiters` they wait for locks as in one process.
"""

from collections import Counter
from datetime import UTC, datetime
from functools import partial

import msgspec

from api.claim import claim_patch, field_manager
from api.labels import CLAIM_ANNOTATION
from api.steps import Step
from controller.cache.transforms import node_facts
from controller.decision import Event
from controller.maintenance.effects.alerts import Answer
from controller.maintenance.effects.lock_waiters import LockWaiters
from kubeclient import AlreadyExists, Conflict, NotFound, Object
from kuberuntime import DrainBlocked, Survey
from tests.support.maintenance_audit import MaintenanceAudit
from tests.support.simulated_cluster import EPOCH
from tests.support.simulated_writers import Writer
from tests.support.simulation import Simulation

COMMAND = {"command": ["true"]}
EVERY_STEP = {"needed": COMMAND, "drain": {}, "reboot": COMMAND, "verify": COMMAND}
AROUND = {"prepare": COMMAND, "cleanup": COMMAND}
ALL_STEPS = EVERY_STEP | AROUND | {"reboot": COMMAND | {"onlyIf": COMMAND}}


class World:
    def __init__(self, start):
        self.now, self.owners, self.leases = start.timestamp(), [], {}
        #: By node: the annotations other than the claim.
        self.annotations = {}
        #: By node, who last changed each annotation and `unschedulable`, as managed fields say.
        self.managers = {}
        #: The nodes with a Pod to evict, and those where a budget or its kind forbids that.
        self.workloads, self.protected, self.unevictable = set(), set(), set()
        #: The nodes with a Pod that `blockedBy` matches.
        self.busy = set()
        #: The nodes that are on their way down or are down, and those that will not come back.
        self.rebooting, self.bricked = set(), set()
        #: The nodes that `Check` passes over, and those that fail `Verify`.
        self.up_to_date, self.broken = set(), set()
        #: By node name.
        self.boots = Counter()
        #: The nodes whose `Check` breaks, and says so.
        self.uncheckable = set()
        #: The nodes with a detached Pod, and those whose workloads do not recover.
        self.detached, self.crashing = set(), set()
        #: By step, the nodes on which its command exits with 1.
        self.exits = {step: set() for step in (Step.PREPARE, Step.REBOOT_CHECK, Step.CLEANUP)}
        self.alerts, self.lock_waiters = Answer(), None
        #: Why admission refuses the Pods, if it does.
        self.pod_refusal = ""
        self.node_events, self.missing_rights = [], []


class MaintenanceSimulation(Simulation):
    audit_class = MaintenanceAudit

    def __init__(self, nodes=("a", "b", "c"), start=EPOCH, beside=None, allowed=True, **spec):
        self.world = beside.world if beside else World(start)
        number = len(self.world.owners)
        self.namespace = {0: "default", 1: "other"}.get(number, f"other-{number}")
        self.allowed = allowed
        start = beside.clock.now() if beside else start
        self.exists = True
        super().__init__(() if beside else nodes, start, **{"maxParallel": 1, **spec})
        self.world.owners.append(self)
        if beside:
            self.nodes.update(beside.nodes)
            self.nodes.replicas = beside.nodes.replicas
            self.nodes.replicas.append(self.nodes)
            self._serial, self.owner_uid = beside._serial, f"{self.namespace}-uid"
            self.store()
            self.restart()

    @property
    def now(self):
        return self.world.now

    @now.setter
    def now(self, value):
        self.world.now = value

    @property
    def claims(self):
        return {name: node.claim for name, node in self.nodes.items() if node.claim}

    @property
    def cordoned(self):
        return sorted(name for name, node in self.nodes.items() if node.unschedulable)

    @property
    def steps_taken(self):
        return [f"{job.node} {job.step}" for job in self.created]

    @property
    def in_step(self):
        return {each.name: each.step for each in self.status.active_nodes or ()}

    @property
    def not_needed_code(self):
        settings = self.owner.spec.maintenance
        return settings and settings.needed and settings.needed.not_needed_exit_code

    @property
    def waiting(self):
        return self.status.waiting and self.status.waiting.reason

    def add_node(self, name, labels=None, taints=()):
        super().add_node(name, labels, taints)
        self.change_node(name, boot_id=f"boot-{next(self._serial)}")
        self.world.annotations[name], self.world.managers[name] = {}, {}
        self.world.workloads.add(name)
        self.world.rebooting.discard(name)
        self.world.detached.discard(name)

    def set_dead(self, name, dead=True):
        super().set_dead(name, dead)
        self.change_node(name, ready_since=None if dead else self.stamp)

    def release(self, name):
        for owner in self.world.owners:
            owner.audit.unverified.discard(self.nodes[name].id)
        self.world.detached.discard(name)
        if (claim := self.nodes[name].claim) and claim.cleanup:
            self.world.node_events.append((name, Event("CleanupSkipped", "released", True)))
        self.patch_node(name, claim_patch(self.node_object(name), None))
        return self

    def set_cordon(self, name, unschedulable):
        """As kubectl does."""
        self.patch_node(name, {"metadata": {}, "spec": {"unschedulable": unschedulable}})
        return self

    def delete(self):
        """The garbage collector takes its Jobs."""
        self.exists, self.queued = False, True
        for job in list(self.jobs.values()):
            self.delete_job(job)
        return self

    def run_until(self, step, node="a"):
        """Lets scripts end and nodes reboot, until that node's stored step is this one."""
        for _ in range(2000):
            if self.in_step.get(node) == step:
                return self
            if not self._take_a_step():
                self.now = self.timer
        raise AssertionError(f"{node} never comes to {step}: {self.status}")

    def together(self, seconds):
        """Lets time pass for every owner, with scripts that end at once."""
        end, owners = self.now + seconds, self.world.owners
        for _ in range(100_000):
            if not [each for each in owners if each._take_a_step()]:
                if self.now >= end:
                    return self
                awake = [each.timer for each in owners if "controller" not in each.stalled]
                self.now = min([end, *awake])
        raise AssertionError(f"the controllers never come to rest: {self.status}")

    def _take_a_step(self):
        acted = self.react()
        if not acted and (steps := self.steps()):
            acted = steps[0]() or True
        self.audit.check()
        return acted

    def restart(self):
        self._lock_waiters = LockWaiters()
        return super().restart()

    def context(self):
        return super().context(
            NodeControl(self),
            maintenance_namespaces=[self.namespace] * self.allowed,
            lock_waiters=self.world.lock_waiters or self._lock_waiters,
        )

    def reconcile(self, obj):
        if self.exists:
            super().reconcile(obj)
        else:
            self.context().on_gone(obj.key)

    def steps(self, scripts_end=True):
        world, steps = self.world, super().steps(scripts_end)
        for name in sorted(world.rebooting & self.nodes.keys()) if scripts_end else ():
            if name not in world.bricked:
                steps.append(partial(self.boot, name))
            if self.nodes[name].ready:
                steps.append(partial(self.set_dead, name))
        return steps

    def _pod_step(self, pod, job, scripts_end):
        is_down = pod.node in self.world.rebooting and pod.node in self.nodes
        return None if is_down else super()._pod_step(pod, job, scripts_end)

    def begin_script(self, pod):
        self.audit.script_began(self.history[pod.job_uid])
        super().begin_script(pod)

    def end_script(self, pod):
        job, world = self.history[pod.job_uid], self.world
        [container] = self.bodies[job.name]["spec"]["template"]["spec"]["containers"]
        boot_id = next((each["value"] for each in container.get("env", ())), None)
        failing = world.exits | {
            Step.CHECK: world.up_to_date,
            Step.VERIFY: world.broken,
            Step.REBOOT: (),
        }
        code = int(pod.node in failing.get(job.step, self.failing))
        if job.step is Step.REBOOT_CHECK:
            return self.end_pod(pod, code, "")
        if job.step is Step.CHECK:
            is_broken = pod.node in world.uncheckable
            return self.end_pod(pod, int(code or is_broken), "nsenter: denied" * is_broken)
        if boot_id == self.nodes[pod.node].boot_id and not code:
            self.audit.reboot(job)
            world.rebooting.add(pod.node)
            if pod.node in self.trapping:
                return None  # The reboot cuts it off.
        return self.end_pod(pod, code)

    def end_pod(self, pod, exit_code, output=None):
        if pod.deleted is None:
            self.audit.script_ended(self.history[pod.job_uid], exit_code, output)
        super().end_pod(pod, exit_code, output)

    def boot(self, name):
        self.world.rebooting.discard(name)
        self.world.boots[name] += 1
        self.change_node(name, boot_id=f"boot-{next(self._serial)}")
        self.set_dead(name, False)
        for owner in self.world.owners:
            for pod in list(owner.pods.values()):
                if (pod.node, pod.phase) == (name, "Running"):
                    ended = None if pod.deleted else self.stamp
                    owner.pods.put(pod, phase="Failed", reason="NodeRebooted", finished=ended)

    def node_object(self, name):
        node = self.nodes[name]
        claim = {CLAIM_ANNOTATION: msgspec.json.encode(node.claim).decode()} if node.claim else {}
        since = node.ready_since if node.ready else node.unreachable_since
        ready = {"type": "Ready", "status": "True" if node.ready else "Unknown"}
        metadata = {
            "name": name,
            "uid": node.uid,
            "creationTimestamp": datetime.fromtimestamp(node.created, UTC),
            "labels": node.labels,
            "annotations": self.world.annotations[name] | claim,
            "managedFields": [
                {"manager": manager, "fieldsV1": _field_set(field)}
                for field, manager in self.world.managers[name].items()
            ],
        }
        status = {
            "conditions": [ready | {"lastTransitionTime": datetime.fromtimestamp(since, UTC)}],
            "nodeInfo": {"bootID": node.boot_id},
        }
        spec = {"unschedulable": node.unschedulable, "taints": msgspec.to_builtins(node.taints)}
        return Object.from_dict({"metadata": metadata, "spec": spec, "status": status})

    def patch_node(self, name, patch, manager="kubectl"):
        body = self.node_object(name).to_dict()
        before = body["metadata"]["annotations"] | body["spec"]
        for field, value in (
            patch["metadata"].get("annotations", {}) | patch.get("spec", {})
        ).items():
            if not value:
                self.world.managers[name].pop(field, None)
            elif value != before.get(field):
                self.world.managers[name][field] = manager
        for field, changes in patch["metadata"].items():
            merged = body["metadata"][field] | changes
            body["metadata"][field] = {k: v for k, v in merged.items() if v is not None}
        body["spec"] |= patch.get("spec", {})
        notes = body["metadata"]["annotations"]
        self.world.annotations[name] = {k: v for k, v in notes.items() if k != CLAIM_ANNOTATION}
        self.nodes.put(node_facts(Object.from_dict(body)))
        if not self.nodes[name].unschedulable:
            self.world.workloads.add(name)


def _field_set(field):
    if field in ("unschedulable", "taints"):
        return {"f:spec": {f"f:{field}": {}}}
    return {"f:metadata": {"f:annotations": {f"f:{field}": {}}}}


class NodeControl(Writer):
    def read(self, name):
        def effect():
            if name not in self.sim.nodes:
                raise NotFound("no such Node", code=404)
            return self.sim.node_object(name)

        return self.request("get node", effect)

    def patch(self, node, patch):
        def effect():
            before = self.sim.nodes[node.name]
            cordoner = self.sim.world.managers[node.name].get("unschedulable")
            self.sim.patch_node(node.name, patch, field_manager(node))
            self.sim.audit.node_write(before, self.sim.nodes[node.name], cordoner)

        self.request("patch node", effect)

    def emit(self, node, event):
        self.sim.world.node_events.append((node.name, event))

    def claims(self):
        return self.request("list nodes", lambda: self.sim.claims)

    def read_owner(self, key):
        found = (e.owners["task"] for e in self.sim.world.owners if e.exists and e.owner.key == key)
        return self.request("get owner", lambda: next(found, None))

    def read_lease(self, name):
        return self.request("get lease", lambda: self.sim.world.leases.get(name))

    def write_lease(self, body):
        def effect():
            leases, metadata = self.sim.world.leases, body["metadata"]
            stored, version = leases.get(metadata["name"]), metadata.get("resourceVersion")
            if version != (stored and stored.resource_version):
                raise (Conflict if version else AlreadyExists)("someone was quicker", code=409)
            metadata["resourceVersion"] = str(int(version or 0) + 1)
            leases[metadata["name"]] = Object.from_dict(body)

        self.request("write lease", effect)

    def drainer(self, owner, settings):
        world = self.sim.world

        def evict_pods(name):
            if name in world.workloads & world.unevictable:
                raise DrainBlocked("Pod default/bare has no controller")
            if name in world.workloads & world.protected:
                world.detached.add(name)
                return ["Pod default/web cannot be evicted: the budget web needs it"]
            if name in world.workloads:
                world.workloads.remove(name)
                world.detached.discard(name)
                return ["Pod default/web is still terminating"]
            return []

        return lambda name, *_: self.request("evict", partial(evict_pods, name))

    def budget_has_relaxed(self, since, wake):
        return False

    def survey(self, settings, node):
        web = {"workload": {"kind": "Deployment", "namespace": "default", "name": "web"}}
        found = {"baselines": [web | {"ready": 1, "moved": 1 if settings.drain else 0}]}
        return self.request("survey", lambda: msgspec.convert(found, Survey))

    def reattach(self, node):
        world = self.sim.world
        nodes = {node} if node else world.detached - set(self.sim.cordoned)
        self.request("reattach", lambda: world.detached.difference_update(nodes))

    def unrecovered(self, node, survey, patched, beside, just_rebooted):
        found = ["Deployment default/web has 0 of 1 ready Pods"]
        return self.request("list pods", lambda: found if node in self.sim.world.crashing else [])

    def emit_now(self, node, event, identity):
        self.request("create event", lambda: self.emit(node, event))

    def ask(self, query):
        return self.sim.world.alerts

    def blocking_pods(self, owner, settings):
        if not settings.blocked_by:
            return {}
        why = "has the Pod default/db, which matches blockedBy"
        return self.request("list pods", lambda: dict.fromkeys(self.sim.world.busy, why))

    def why_rejected(self, job):
        return self.sim.world.pod_refusal

    def missing_rights(self, owner, settings):
        return self.sim.world.missing_rights
