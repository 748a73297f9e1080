"""Single requests for a gang: about its PodGroup, its Service and its peers' ConfigMap."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from api.labels import KIND
from api.types import DaemonSetJob
from controller.cache.facts import JobFacts
from controller.cache.transforms import job_facts
from controller.cache.wire import AnyEvent
from controller.effects.control import QUICK_SECONDS, Control
from kubeclient import AlreadyExists, Conflict, NotFound, Object, UnknownKind
from kuberuntime import controller_of


class GangControl(Control):
    def missing_rights(self, owner: DaemonSetJob, kinds: Collection[tuple[str, str]]) -> list[str]:
        """Raises `UnknownKind` for a missing CRD."""
        wanted = [
            (verb, f"{each.plural}.{each.api_version.rpartition('/')[0]}", owner.namespace)
            for each in (self._resource(*kind) for kind in kinds)
            for verb in ("create", "get", "delete")
        ]
        return self._missing(*wanted, ("list", "events", owner.namespace))

    def create(self, owner: DaemonSetJob, body: dict[str, Any]) -> None:
        resource = self._resource(body["apiVersion"], body["kind"])
        try:
            resource.create(body, cancel=self._cancel)
        except AlreadyExists:
            found = resource.get(body["metadata"]["name"], owner.namespace, cancel=self._cancel)
            if not _owns(owner, found):
                message = f"the {resource.kind} {found.key} exists and is not this {KIND}'s"
                raise AlreadyExists(message, code=409) from None
            # After a status was lost, an attempt can get the name of one with other members.
            if not body["metadata"]["annotations"].items() <= found.annotations.items():
                resource.delete(found.name, found.namespace, uid=found.uid, cancel=self._cancel)
                resource.create(body, cancel=self._cancel)

    def delete(self, owner: DaemonSetJob, kind: tuple[str, str], name: str) -> None:
        with suppress(UnknownKind, NotFound, Conflict):  # Ours is gone.
            resource = self._resource(*kind)
            found = resource.get(name, owner.namespace, cancel=self._cancel)
            if _owns(owner, found):
                resource.delete(name, owner.namespace, uid=found.uid, cancel=self._cancel)

    def why_no_pod(self, job: JobFacts, since: float) -> str:
        """Returns why the Job's Pod was rejected since that time, which only an Event records."""
        events = self._resource("v1", "Event").list(
            job.namespace,
            field_selector=f"involvedObject.uid={job.uid},reason=FailedCreate",
            timeout=QUICK_SECONDS,
            cancel=self._cancel,
        )
        seen = [each.view(AnyEvent) for each in events]
        recent = [e for e in seen if e.last_timestamp and e.last_timestamp.timestamp() >= since]
        if not recent:
            return ""
        jobs = self._resource("batch/v1", "Job")
        live = jobs.get(job.name, job.namespace, timeout=QUICK_SECONDS, cancel=self._cancel)
        return "" if job_facts(live).had_pod else recent[-1].message


def _owns(owner: DaemonSetJob, obj: Object) -> bool:
    holder = controller_of(obj)
    return holder is not None and holder.uid == owner.uid
