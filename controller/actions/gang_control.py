"""Single requests for a gang: about its PodGroup, its Service and its peers' ConfigMap."""

from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from api.labels import KIND
from api.types import DaemonSetJob
from controller.actions.rights import Right, missing_rights
from controller.cache.facts import JobFacts
from controller.cache.transforms import job_facts
from kubeclient import AlreadyExists, Conflict, NotFound, Object, Resource, UnknownKind
from kuberuntime import Manager, controller_of

# A dead connection must not hold up a deadline.
_SECONDS = 5.0


class _Event(msgspec.Struct, rename="camel"):
    message: str = ""
    last_timestamp: datetime | None = None


class GangControl:
    """Every read is uncached."""

    def __init__(self, manager: Manager) -> None:
        self._manager, self._cancel = manager, manager.stopping

    def missing_rights(self, owner: DaemonSetJob, kinds: Collection[tuple[str, str]]) -> list[str]:
        """Raises `UnknownKind` for a missing CRD."""
        wanted = [
            Right(verb, each.api_version.rpartition("/")[0], each.plural, owner.namespace)
            for each in (self._resource(*kind) for kind in kinds)
            for verb in ("create", "get", "delete")
        ]
        return missing_rights(
            self._manager, [*wanted, Right("list", "", "events", owner.namespace)]
        )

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
        """The server's refusal of the Job's Pod since that time, which only an Event records."""
        events = self._resource("v1", "Event").list(
            job.namespace,
            field_selector=f"involvedObject.uid={job.uid},reason=FailedCreate",
            timeout=_SECONDS,
            cancel=self._cancel,
        )
        seen = [each.view(_Event) for each in events]
        recent = [
            each
            for each in seen
            if each.last_timestamp and each.last_timestamp.timestamp() >= since
        ]
        if not recent:
            return ""
        jobs = self._resource("batch/v1", "Job")
        live = jobs.get(job.name, job.namespace, timeout=_SECONDS, cancel=self._cancel)
        return "" if job_facts(live).had_pod else recent[-1].message

    def _resource(self, api_version: str, kind: str) -> Resource:
        return self._manager.client.resource(api_version, kind, cancel=self._cancel)


def _owns(owner: DaemonSetJob, obj: Object) -> bool:
    holder = controller_of(obj)
    return holder is not None and holder.uid == owner.uid
