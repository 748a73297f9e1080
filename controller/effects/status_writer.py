"""Single requests about the DaemonSetJob itself."""

import msgspec

from api.labels import API_VERSION, KIND, SEEN_ANNOTATION
from api.status import Status
from controller.effects.control import QUICK_SECONDS, Control
from controller.effects.notifier import Notifier
from informers import Informer
from kubeclient import Object, Resource
from kuberuntime import Manager


class StatusWriter(Control):
    """Writes the DaemonSetJob. Each write raises `Conflict` unless `obj` is the latest version."""

    def __init__(
        self, manager: Manager, owners: Informer[Object], notifier: Notifier | None
    ) -> None:
        super().__init__(manager, notifier)
        self._informer = owners

    def write(self, obj: Object, status: Status, *, patient: bool) -> Object:
        """Gives up on a dead connection soon, unless `patient`: a slow server needs its time."""
        stored = self._owners.patch_status(
            obj.name,
            msgspec.to_builtins(status),
            obj.namespace,
            resource_version=obj.resource_version,
            timeout=None if patient else QUICK_SECONDS,
            cancel=self._cancel,
        )
        return self._expect(stored)

    def mark(self, obj: Object) -> Object:
        """Notes on the object that it has been seen."""
        notes = {SEEN_ANNOTATION: obj.uid}
        patch = {"metadata": {"resourceVersion": obj.resource_version, "annotations": notes}}
        marked = self._owners.patch(
            obj.name, patch, obj.namespace, timeout=QUICK_SECONDS, cancel=self._cancel
        )
        return self._expect(marked)

    def delete(self, obj: Object) -> None:
        version = obj.resource_version
        self._owners.delete(
            obj.name, obj.namespace, uid=obj.uid, resource_version=version, propagation="Foreground"
        )

    def read(self, obj: Object) -> Object:
        return self._expect(self._owners.get(obj.name, obj.namespace, cancel=self._cancel))

    def cached(self, obj: Object) -> Object | None:
        """Returns None also while the controller stops, so that a long pass ends early."""
        return None if self._cancel.cancelled else self._informer.get(obj.key)

    def _expect(self, obj: Object) -> Object:
        self._informer.expect(obj)
        return obj

    @property
    def _owners(self) -> Resource:
        return self._resource(API_VERSION, KIND)
