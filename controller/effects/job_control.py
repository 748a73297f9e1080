"""Single requests about Jobs."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from api import labels
from api.types import DaemonSetJob
from controller.cache.facts import JobFacts
from controller.cache.informers import Informers
from controller.cache.transforms import job_facts
from controller.cache.wire import AnyEvent
from controller.effects.control import QUICK_SECONDS, Control
from controller.effects.dry_run import check_template
from kubeclient import AlreadyExists, Conflict, Invalid, NotFound, Object, Resource, Selector
from kuberuntime import Manager, adopt, controller_of


class Killing(NamedTuple):
    """Holds the kubelet's Event for a container that it stops."""

    pod_uid: str
    time: float
    message: str


class JobControl(Control):
    def __init__(self, manager: Manager, informers: Informers) -> None:
        super().__init__(manager)
        self._informers = informers

    def dry_run(self, job: dict[str, Any]) -> str:
        return check_template(self._jobs, job, self._cancel)

    def create(self, owner: DaemonSetJob, body: dict[str, Any]) -> JobFacts:
        try:
            job = self._jobs.create(body)
        except AlreadyExists:
            job = self._jobs.get(body["metadata"]["name"], owner.namespace)
            if not self._relabel(owner, job):
                message = f"the Job {job.key} exists and is not this {labels.KIND}'s"
                raise AlreadyExists(message, code=409) from None
        self._informers.jobs.expect(job)
        return job_facts(job)

    def resume(self, job: JobFacts, *, stays_suspended: bool) -> None:
        """Sends a patch that fits only once, so that it never undoes a later suspension."""
        annotation = labels.UNRECORDED_ANNOTATION.replace("/", "~1")
        patch: list[dict[str, Any]] = [
            {"op": "test", "path": "/metadata/uid", "value": job.uid},
            {"op": "remove", "path": f"/metadata/annotations/{annotation}"},
            {"op": "add", "path": "/spec/suspend", "value": stays_suspended},
        ]
        try:
            resumed = self._jobs.patch(job.name, patch, job.namespace, strategy="json")
            self._informers.jobs.expect(resumed)
        except Invalid:
            with suppress(NotFound):
                if (live := self.read(job)).unrecorded and live.uid == job.uid:
                    raise
        except NotFound:
            pass  # The watch will show it.

    def delete(self, job: JobFacts) -> None:
        with suppress(NotFound, Conflict):  # Gone already, which the watch will show.
            self._jobs.delete(job.name, job.namespace, uid=job.uid, propagation="Foreground")

    def adopt(self, owner: Object, selector: Selector | None, job: JobFacts) -> bool:
        owners = self._resource(labels.API_VERSION, labels.KIND)
        adopted = adopt(
            self._jobs, job.name, job.uid, owner, owner_resource=owners, selector=selector
        )
        return adopted is not None

    def read(self, job: JobFacts) -> JobFacts:
        live = self._jobs.get(job.name, job.namespace, timeout=QUICK_SECONDS, cancel=self._cancel)
        return job_facts(live)

    def begin_live_read(self, owner: DaemonSetJob, *, nodes: bool) -> Callable[[], bool]:
        """Returns a function that says whether the watches have shown all that was so just now."""
        # To the watch, a Job whose label was taken off is deleted.
        unlabelled = f"!{labels.OWNER_LABEL}"
        for page in self._jobs.pages(
            owner.namespace, label_selector=unlabelled, metadata_only=True, cancel=self._cancel
        ):
            for job in page:
                self._relabel(owner, job)
        return self._informers.catch_up(nodes=nodes)

    def jobs_with_events(self, namespace: str) -> dict[str, float]:
        """Returns the time of each Job's latest Event, by name. Events outlive their Jobs."""
        pages = self._resource("v1", "Event").pages(
            namespace,
            field_selector="involvedObject.kind=Job",
            metadata_only=True,
            cancel=self._cancel,
        )
        # An Event is named after its object, with a dot and the time added.
        found = (
            (event.name.rpartition(".")[0], event["metadata"]["creationTimestamp"])
            for page in pages
            for event in page
        )
        return {job: datetime.fromisoformat(time).timestamp() for job, time in sorted(found)}

    def killings(self, namespace: str) -> list[Killing]:
        """Leaves out those of sidecars, since the kubelet stops them at the end of every Pod."""
        pages = self._resource("v1", "Event").pages(
            namespace, field_selector="reason=Killing", managed_fields=False, cancel=self._cancel
        )
        return [
            Killing(event.involved_object.uid, event.last_timestamp.timestamp(), event.message)
            for event in (each.view(AnyEvent) for page in pages for each in page)
            if event.last_timestamp
            and event.involved_object.field_path.startswith("spec.containers")
        ]

    def _relabel(self, owner: DaemonSetJob, job: Object) -> bool:
        """Puts the owner's label back on a Job, and returns whether the Job is the owner's."""
        holder = controller_of(job)
        if holder is None or holder.uid != owner.uid:
            return False
        if labels.OWNER_LABEL not in job.labels:
            label = {labels.OWNER_LABEL: labels.owner_label(owner.name)}
            patch = {"metadata": {"uid": job.uid, "labels": label}}
            self._jobs.patch(job.name, patch, job.namespace)
        return True

    @property
    def _jobs(self) -> Resource:
        return self._resource("batch/v1", "Job")
