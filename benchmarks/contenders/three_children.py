"""A typed operator that gives each object three children and a status."""

import time

import msgspec

from kubeclient import Client, ObjectMeta, TypedObject, custom_resource
from kuberuntime import Manager
from kubetypes.core.v1 import ConfigMap, Secret, ServiceAccount

_POLL_SECONDS = 0.1


class Spec(msgspec.Struct):
    round: int


class Status(msgspec.Struct, omit_defaults=True):
    round: int = 0
    #: Only kopf uses it, for its record of what it has handled.
    handled: str = ""


@custom_resource("benchmarks.example.com/v1", plural="parents")
class Parent(TypedObject):
    spec: Spec
    status: Status | None = None


class Operator:
    def __init__(self, kubeconfig: str, namespace: str) -> None:
        client = Client.from_config(kubeconfig, qps=None)
        self._manager = Manager(client, "parents", namespace=namespace)
        self._manager.control(
            Parent, self._reconcile, owns=[ConfigMap, Secret, ServiceAccount], workers=8
        )
        #: By name, the round in which each object was last found with nothing to do.
        self._settled: dict[str, int] = {}
        self._manager.start()

    def await_handled(self, objects: int) -> None:
        while len(self._settled) < objects:
            time.sleep(_POLL_SECONDS)

    def settle(self, objects: int, round: int) -> dict[str, float]:
        """Returns once every object has been found settled in this round."""
        most = 0.0
        while list(self._settled.values()).count(round) < objects:
            most = max(most, self._pending())
            time.sleep(_POLL_SECONDS)
        time.sleep(2)  # What was shown last is forgotten within a second.
        return {"most_pending": most, "left_pending": self._pending()}

    def _reconcile(self, parent: Parent) -> None:
        data = {"round": str(parent.spec.round)}
        children = [
            ConfigMap(metadata=ObjectMeta(name=parent.name), data=data),
            Secret(metadata=ObjectMeta(name=parent.name), string_data=data),
            ServiceAccount(metadata=ObjectMeta(name=parent.name, labels=data)),
        ]
        self._manager.apply_children(parent, children)
        if parent.status == Status(parent.spec.round):
            self._settled[parent.name] = parent.spec.round
        parent.status = Status(parent.spec.round)

    def _pending(self) -> float:
        metric, labels = "controller_pending_writes", {"controller": "parent"}
        return self._manager.registry.get_sample_value(metric, labels) or 0
