"""The writes that a plan asks for."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec
import structlog

from api import labels as names
from api.types import DaemonSetJob, Status
from controller._memory import Memory
from controller.actions.job_builder import JobBuilder
from controller.cache.facts import JobFacts, pod_facts
from controller.cache.informers import CREATE, DELETE, Caches
from controller.planner.snapshot import Snapshot, Start
from kubeclient import AlreadyExists, Conflict, KubeError, NotFound, Object, Resource, Selector
from kuberuntime import Manager, adopt, controller_of, slow_start

log = structlog.get_logger("controller")

_CONCURRENT_WRITES = 16


class Actions:
    """One pass's writes for one DaemonSetJob. `interrupted` says that its plan is out of date."""

    def __init__(
        self,
        manager: Manager,
        caches: Caches,
        memory: Memory,
        obj: Object,
        owner: DaemonSetJob,
        interrupted: Callable[[], bool],
    ) -> None:
        self._manager, self._caches, self._memory = manager, caches, memory
        self._obj, self._owner = obj, owner
        self._interrupted = interrupted
        self._expectations = caches.expectations
        self._version = obj.resource_version
        self._confirmed = False
        self._owners = self._resource(names.API_VERSION, names.KIND)
        self.jobs = self._resource("batch/v1", "Job")

    def adopt_orphans(self) -> list[JobFacts]:
        orphans = [job for job in self._caches.orphans(self._owner) if job.node and not job.deleted]
        if not orphans:
            return []
        selector = Selector.from_spec(self._owner.spec.selector)

        def claim(job: JobFacts) -> Object | None:
            return adopt(
                self.jobs,
                job.name,
                job.uid,
                self._obj,
                owner_resource=self._owners,
                selector=selector,
            )

        attempts, _ = slow_start(
            [job for job in orphans if selector.matches(job.labels or {})], claim
        )
        if error := next((each.error for each in attempts if each.error), None):
            raise error
        return [each.item for each in attempts if each.result]

    def verify(self, snapshot: Snapshot) -> Snapshot:
        """Adds, by uncached reads, the nodes with a Job or a live Pod that `snapshot` lacks."""
        owner, stopping = self._owner, self._manager.stopping
        selector = Selector.from_labels({names.OWNER_LABEL: names.owner_label(owner.name)})
        known_jobs = {job.uid for job in snapshot.jobs}
        known_pods = {pod.name for pod in snapshot.pods}
        unseen = set(snapshot.in_flight)
        for page in self.jobs.pages(
            owner.namespace, label_selector=selector, metadata_only=True, cancel=stopping
        ):
            for job in page:
                holder = None if job.uid in known_jobs else controller_of(job)
                if holder and holder.uid == owner.uid:
                    unseen.add(job.annotations.get(names.NODE_ANNOTATION, ""))
        for page in self._resource("v1", "Pod").pages(
            owner.namespace,
            label_selector=selector,
            field_selector="status.phase!=Succeeded,status.phase!=Failed",
            cancel=stopping,
        ):
            pods = (pod_facts(pod) for pod in page if pod.name not in known_pods)
            unseen |= {pod.node for pod in pods if not self._caches.is_foreign(pod, owner)}
        return msgspec.structs.replace(snapshot, in_flight=unseen, verified=True)

    def store(self, status: Status) -> None:
        """Raises `Conflict` if the plan was made from a stale object."""
        stored = self._owners.patch_status(
            self._owner.name,
            msgspec.to_builtins(status),
            self._owner.namespace,
            resource_version=self._version,
            cancel=self._manager.stopping,
        )
        if stored.resource_version != self._version:
            self._memory.superseded = self._version
        self._version, self._confirmed = stored.resource_version, True

    def confirm_owner(self) -> None:
        """Raises unless the server has the object that was planned for. A write shows that too."""
        if not self._confirmed:
            owner = self._owner
            live = self._owners.get(owner.name, owner.namespace, cancel=self._manager.stopping)
            if live.resource_version != self._version:
                raise Conflict(f"the cached {names.KIND} {owner.key} is out of date", code=409)
            self._confirmed = True

    def delete_owner(self) -> None:
        self._owners.delete(
            self._owner.name,
            self._owner.namespace,
            uid=self._owner.uid,
            resource_version=self._version,
            propagation="Foreground",
        )

    def delete_jobs(self, jobs: Sequence[JobFacts]) -> list[KubeError]:
        """Goes on past errors, and returns them."""
        if not jobs:
            return []
        with ThreadPoolExecutor(_CONCURRENT_WRITES, "delete-jobs") as pool:
            return [error for error in pool.map(self._delete, jobs) if error]

    def create_jobs(self, starts: Sequence[Start]) -> list[Exception]:
        """Stops after the first batch with an error, and returns its errors."""
        if not starts:
            return []
        builder = JobBuilder(self._owner)
        attempts, _ = slow_start(
            starts, lambda start: self._create(builder, start), max_workers=_CONCURRENT_WRITES
        )
        return [each.error for each in attempts if each.error]

    def _delete(self, job: JobFacts) -> KubeError | None:
        if self._interrupted():
            return None
        key, token = self._owner.key, (DELETE, job.uid)
        self._expectations.expect(key, token, self._manager.clock.now().timestamp())
        try:
            self.jobs.delete(job.name, job.namespace, uid=job.uid, propagation="Foreground")
        except (NotFound, Conflict):
            pass  # Gone already, which the cache will show.
        except BaseException as error:
            self._expectations.observed(key, token)
            if isinstance(error, KubeError):
                return error
            raise
        log.debug("deleted a Job", owner=key, job=job.name, node=job.node)
        return None

    def _create(self, builder: JobBuilder, start: Start) -> None:
        if self._interrupted():
            return
        job = builder.build(start.node, start.run, start.attempt)
        key, name = self._owner.key, job["metadata"]["name"]
        self._expectations.expect(key, (CREATE, name), start.node.name)
        try:
            try:
                self.jobs.create(job)
            except AlreadyExists:
                self._recognise(name)
        except BaseException:
            # Even if the Job exists, the record says so: the node keeps its slot and its name.
            self._expectations.observed(key, (CREATE, name))
            raise
        self._memory.last_create = self._manager.clock.now()
        log.debug("created a Job", owner=key, job=name, node=start.node.name)

    def _recognise(self, name: str) -> None:
        """The cache is behind, or someone took the label that it watches by off our Job."""
        owner, label = self._owner, names.owner_label(self._owner.name)
        job = self.jobs.get(name, owner.namespace)
        holder = controller_of(job)
        if holder is None or holder.uid != owner.uid:
            raise AlreadyExists(
                f"the Job {job.key} exists and is not this {names.KIND}'s", code=409
            )
        if names.OWNER_LABEL not in job.labels:
            metadata = {"uid": job.uid, "labels": {names.OWNER_LABEL: label}}
            self.jobs.patch(name, {"metadata": metadata}, owner.namespace)

    def _resource(self, api_version: str, kind: str) -> Resource:
        return self._manager.client.resource(api_version, kind, cancel=self._manager.stopping)
