"""Single requests about the DaemonSetJob itself."""

import msgspec
import structlog

from api.labels import API_VERSION, KIND, SEEN_ANNOTATION
from api.status import Status
from controller.planner.run import Event
from informers import Informer
from kubeclient import Object, Resource
from kuberuntime import Manager

log = structlog.get_logger("controller")

# A dead connection must not hold up a deadline. After a failure, a slow server gets its time.
_QUICK_SECONDS = 5.0


class StatusWriter:
    def __init__(self, manager: Manager, owners: Informer[Object]) -> None:
        self._manager, self._informer = manager, owners
        self._cancel = manager.stopping

    def write(self, obj: Object, status: Status, *, patient: bool) -> Object:
        """Raises `Conflict` unless `obj` is the latest version."""
        stored = self._owners.patch_status(
            obj.name,
            msgspec.to_builtins(status),
            obj.namespace,
            resource_version=obj.resource_version,
            timeout=None if patient else _QUICK_SECONDS,
            cancel=self._cancel,
        )
        self._informer.expect(stored)
        return stored

    def mark(self, obj: Object) -> Object:
        """Notes on the object that it has been seen. Raises `Conflict` as `write` does."""
        metadata = {
            "resourceVersion": obj.resource_version,
            "annotations": {SEEN_ANNOTATION: obj.uid},
        }
        marked = self._owners.patch(
            obj.name,
            {"metadata": metadata},
            obj.namespace,
            timeout=_QUICK_SECONDS,
            cancel=self._cancel,
        )
        self._informer.expect(marked)
        return marked

    def read(self, obj: Object) -> Object:
        live = self._owners.get(obj.name, obj.namespace, cancel=self._cancel)
        self._informer.expect(live)
        return live

    def cached(self, obj: Object) -> Object | None:
        """None also while the controller stops, so that a long pass ends early."""
        return None if self._cancel.cancelled else self._informer.get(obj.key)

    def delete(self, obj: Object) -> None:
        precondition = obj.resource_version
        self._owners.delete(
            obj.name,
            obj.namespace,
            uid=obj.uid,
            resource_version=precondition,
            propagation="Foreground",
        )

    def emit(self, obj: Object, event: Event) -> None:
        log.info(event.message, reason=event.reason)
        recorder = self._manager.recorder
        (recorder.warning if event.warning else recorder.normal)(obj, event.reason, event.message)

    @property
    def _owners(self) -> Resource:
        return self._manager.client.resource(API_VERSION, KIND, cancel=self._cancel)
