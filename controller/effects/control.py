"""What the classes that make single requests share. The simulation replaces those classes."""

import structlog

from controller.decision import Event
from controller.effects.notifier import Notifier
from kubeclient import Object, Resource, can_i
from kuberuntime import Manager

log = structlog.get_logger("controller")

#: The limit on a request that must not hold up a deadline, should its connection be dead.
QUICK_SECONDS = 5.0
#: A verb, a resource as `can_i` takes it, and a namespace.
Right = tuple[str, str, str]


class Control:
    def __init__(self, manager: Manager, notifier: Notifier | None = None) -> None:
        self._manager, self._cancel, self._notifier = manager, manager.stopping, notifier

    def emit(self, obj: Object, event: Event) -> None:
        node = {"node": obj.name} if obj.kind == "Node" else {}
        log.info(event.message, reason=event.reason, **node)
        recorder = self._manager.recorder
        (recorder.warning if event.warning else recorder.normal)(obj, event.reason, event.message)
        if event.notifies and self._notifier:
            self._notifier.notify(obj, event)

    def _missing(self, *wanted: Right) -> list[str]:
        """Names the rights that the controller lacks, so that it begins nothing in vain."""
        return [
            f"{verb} {resource.partition('.')[0]}" + (f" in {namespace}" if namespace else "")
            for verb, resource, namespace in wanted
            if not can_i(self._manager.client, verb, resource, namespace, cancel=self._cancel)
        ]

    def _resource(self, api_version: str, kind: str) -> Resource:
        return self._manager.client.resource(api_version, kind, cancel=self._cancel)
