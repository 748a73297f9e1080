"""The handler's requests, answered by a simulation instead of an API server."""

import msgspec

from api.labels import SEEN_ANNOTATION
from api.types import read
from controller.cache.transforms import job_facts
from controller.effects.job_control import Killing
from kubeclient import AlreadyExists, Conflict, Forbidden, NotFound, Object, TransportError

#: What can go wrong with one request. A "lost" one takes effect, and its answer never comes.
FAULTS = ("refused", "lost", "crash")


class Crash(BaseException):
    """The controller's process dies."""


class Writer:
    def __init__(self, simulation):
        self.sim = simulation

    def request(self, verb, effect):
        self.sim.requests.append((self.sim.now, verb))
        fault = self.sim.faults.pop(0) if self.sim.faults else None
        if fault == "crash":
            raise Crash
        if fault == "refused":
            raise Forbidden("not now", code=403)
        result = effect()
        if fault == "lost":
            raise TransportError("lost the connection")
        return result


class JobControl(Writer):
    def dry_run(self, job):
        if self.sim.dry_run_refusal:
            raise Forbidden(self.sim.dry_run_refusal, code=403)
        return "spec.jobTemplate: unknown field" * ("misspelt" in str(job))

    def create(self, owner, body):
        sim = self.sim
        metadata = {**body["metadata"], "creationTimestamp": sim.clock.now().replace(microsecond=0)}
        sent = job_facts(Object.from_dict({**body, "metadata": metadata}))

        def effect():
            if sim.quota_is_full or len(sim.jobs.keys() - {sent.name}) >= sim.job_quota:
                raise Forbidden("exceeded quota", code=403)
            if sent.node in sim.denied:
                raise Forbidden("denied by a policy", code=403)
            if sent.name not in sim.jobs:
                sim.audit.create(sent)
                facts = msgspec.structs.asdict(sent)
                del facts["uid"]
                sim.created.append(sim.add_job(**facts))
                sim.bodies[sent.name] = body
            if sim.jobs[sent.name].owner_uid != owner.uid:
                raise AlreadyExists("not ours", code=409)
            return sim.jobs[sent.name]

        return self.request("create", effect)

    def resume(self, job, *, stays_suspended):
        def effect():
            if (live := self._find(job)) and live.unrecorded:
                self.sim.audit.resume(live)
                self.sim.jobs.put(live, unrecorded=False)

        self.request("resume", effect)

    def delete(self, job):
        self.request("delete", lambda: (live := self._find(job)) and self.sim.delete_job(live))

    def adopt(self, owner, selector, job):
        def effect():
            live = self._find(job)
            if live and not live.owner_uid and not live.deleted and owner.uid == self.sim.owner_uid:
                self.sim.jobs.put(live, owner_uid=owner.uid, owner_key=owner.key, labels=None)
            return bool(live) and self._find(job).owner_uid == owner.uid

        return self.request("adopt", effect)

    def read(self, job):
        if live := self._find(job):
            return live
        raise NotFound("no such Job", code=404)

    def begin_live_read(self, owner, *, nodes):
        """A cache that is stalled stays so, which is worse than a real one."""
        self.request("list", lambda: None)
        stores = [self.sim.jobs, self.sim.pods] + [self.sim.nodes] * nodes
        versions = [(store, store.version) for store in stores]
        self.sim.live_read = lambda: all(store.has_shown(version) for store, version in versions)
        return self.sim.live_read

    def jobs_with_events(self, namespace):
        recent = {name: at for name, at in self.sim.job_events.items() if self.sim.now - at <= 3600}
        return self.request("list events", lambda: recent)

    def killings(self, namespace):
        found = [Killing(uid, at, "failed its probe") for uid, at in self.sim.killings.items()]
        return self.request("list events", lambda: found)

    def _find(self, job):
        live = self.sim.jobs.get(job.name)
        return live if live and live.uid == job.uid else None


class StatusWriter(Writer):
    def write(self, obj, status, *, patient):
        def effect():
            if obj.resource_version != self.sim.owners["task"].resource_version:
                raise Conflict("the object has been modified", code=409)
            before = self.sim.owner
            self.sim.store(status=msgspec.to_builtins(status))
            self.sim.audit.status_write(before, read(self.sim.owners["task"]).status)
            return self.sim.owners["task"]

        return self.request("write", effect)

    def mark(self, obj):
        def effect():
            if obj.resource_version != self.sim.owners["task"].resource_version:
                raise Conflict("the object has been modified", code=409)
            return self.sim.annotate({SEEN_ANNOTATION: obj.uid}).owners["task"]

        return self.request("mark", effect)

    def read(self, obj):
        return self.request("get", lambda: self.sim.owners["task"])

    def cached(self, obj):
        return self.sim.owners.cache["task"]

    def delete(self, obj):
        self.sim.owner_deleted = True

    def emit(self, obj, event):
        self.sim.emitted.append(event)


class GangControl(Writer):
    def missing_rights(self, owner, kinds):
        return self.sim.missing_rights

    def create(self, owner, body):
        key = body["kind"], body["metadata"]["name"]
        self.request("create object", lambda: self.sim.objects.update({key: body}))

    def delete(self, owner, kind, name):
        def effect():
            self.sim.audit.remove(name)
            self.sim.objects.pop((kind[1], name), None)

        self.request("delete object", effect)

    def why_no_pod(self, job, since):
        return "exceeded quota: gpus" * (job.node in self.sim.no_pods)


class ReportControl:
    """Its requests are not counted, and only `report_error` makes them fail."""

    def __init__(self, simulation):
        self.sim = simulation

    def pieces(self, owner, run):
        return [piece for piece in self._stored(owner).values() if piece.run == run]

    def write(self, owner, piece):
        stored, key = self._stored(owner), (piece.run, piece.piece)
        nodes = {node.id: node for node in (*stored.get(key, piece).nodes, *piece.nodes)}
        stored[key] = msgspec.structs.replace(piece, nodes=tuple(nodes.values()))
        self.sim.report_writes += 1

    def delete_before(self, owner, run):
        self.sim.reports[owner.uid] = {k: v for k, v in self._stored(owner).items() if k[0] >= run}

    def _stored(self, owner):
        if self.sim.report_error:
            raise self.sim.report_error
        return self.sim.reports.setdefault(owner.uid, {})
