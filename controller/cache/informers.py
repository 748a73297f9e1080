"""The caches, their indexes, and the snapshot that they give of one DaemonSetJob."""

import threading
from collections.abc import Iterable

from cachetools import LRUCache
from msgspec.structs import replace

from api import labels as names
from api.types import DaemonSetJob, Spec
from controller.cache.facts import JobFacts, NodeFacts, PodFacts, job_facts, node_facts, pod_facts
from controller.planner.eligibility import Survey, by_name, survey
from controller.planner.snapshot import Snapshot
from informers import InformerFactory
from kuberuntime import Expectations

CREATE, DELETE = "create", "delete"


def label_key(namespace: str, label: str) -> str:
    return f"{namespace}/{label}"


class Caches:
    def __init__(
        self,
        factory: InformerFactory,
        expectations: Expectations,
        namespace: str | None,
        owner: str | None = None,
    ) -> None:
        """Watches the Jobs and Pods of all DaemonSetJobs, or of the one named `owner`."""
        selector = names.OWNER_LABEL + (f"={names.owner_label(owner)}" if owner else "")
        self.nodes = factory.informer("v1", "Node", transform=node_facts)
        self.jobs = factory.informer(
            "batch/v1", "Job", namespace=namespace, label_selector=selector, transform=job_facts
        )
        self.pods = factory.informer(
            "v1", "Pod", namespace=namespace, label_selector=selector, transform=pod_facts
        )
        self.jobs.add_index("owner", _job_owner)
        self.pods.add_index("owner", _pod_owner)
        self.jobs.add_handler(
            on_add=self._saw, on_update=lambda _, job: self._saw(job), on_delete=self._saw_go
        )
        self.expectations = expectations
        self._lock = threading.Lock()
        self._nodes: list[NodeFacts] = []
        self._by_name: dict[str, NodeFacts] = {}
        self._surveys: LRUCache[str, Survey] = LRUCache(64)

    def orphans(self, owner: DaemonSetJob) -> list[JobFacts]:
        return self.jobs.by_index("owner", _label_key_of(owner))

    def snapshot(self, owner: DaemonSetJob, adopted: Iterable[JobFacts] = ()) -> Snapshot:
        # Expectations first: a write is then among them or in the cache, never in neither.
        pending = self.expectations.pending(owner.key)
        jobs = self.jobs.by_index("owner", f"{owner.key}/{owner.uid}")
        if adopted := list(adopted):
            jobs = list({job.uid: job for job in adopted + jobs}.values())
        creates = {name: node for (verb, name), node in pending.items() if verb == CREATE}
        deletes = {uid: sent for (verb, uid), sent in pending.items() if verb == DELETE}
        if creates:
            for job in jobs:
                creates.pop(job.name, None)
        if deletes:
            jobs = [
                replace(job, deleted=deletes[job.uid])
                if job.deleted is None and job.uid in deletes
                else job
                for job in jobs
            ]
        pods = self.pods.by_index("owner", _label_key_of(owner))
        ours = {job.uid for job in jobs} if pods else set()
        pods = [pod for pod in pods if pod.job_uid in ours or not self.is_foreign(pod, owner)]
        return Snapshot(owner, self._survey(owner.spec), jobs, pods, set(creates.values()))

    def is_foreign(self, pod: PodFacts, owner: DaemonSetJob) -> bool:
        """A Pod with our label is ours, unless its Job is known to be another owner's.

        That includes the Pods of a deleted DaemonSetJob of the same name: it is the same script.
        """
        job = self.jobs.get(f"{pod.namespace}/{pod.job_name}")
        if job is None or job.uid != pod.job_uid:
            return False
        return bool(job.owner_uid) and job.owner_key != owner.key

    def _survey(self, spec: Spec) -> Survey:
        """Eligibility is worked out again only when the spec or a node's facts have changed."""
        key = names.fingerprint([spec.node_selector, spec.job_template])
        nodes = self.nodes.list()
        with self._lock:
            if nodes != self._nodes:
                self._by_name = by_name(nodes)
                self._surveys.clear()
            self._nodes = nodes
            if key not in self._surveys:
                self._surveys[key] = survey(spec, self._by_name)
            return self._surveys[key]

    def _saw(self, job: JobFacts) -> None:
        self.expectations.observed(job.owner_key, (CREATE, job.name))

    def _saw_go(self, job: JobFacts) -> None:
        self.expectations.observed(job.owner_key, (DELETE, job.uid))


def _label_key_of(owner: DaemonSetJob) -> str:
    return label_key(owner.namespace, names.owner_label(owner.name))


def _job_owner(job: JobFacts) -> list[str]:
    if not job.owner_uid:
        return [label_key(job.namespace, job.label)]
    # An owner reference counts only within the namespace, and `owner_key` has the Job's.
    return [f"{job.owner_key}/{job.owner_uid}"] if job.owner_key else []


def _pod_owner(pod: PodFacts) -> list[str]:
    telling = pod.live or pod.phase == "Failed"
    return [label_key(pod.namespace, pod.label)] if telling else []
