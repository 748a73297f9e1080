"""A typed operator that gives each object three children and a status."""

import time

import msgspec

from kubeclient import Client, ObjectMeta, TypedObject, Write, custom_resource
from kuberuntime import LeaderElection, Manager
from kubetypes.core.v1 import ConfigMap, Secret, ServiceAccount

_POLL_SECONDS = 0.1


class Spec(msgspec.Struct):
    round: int


class Status(msgspec.Struct):
    round: int = 0


@custom_resource("benchmarks.example.com/v1", plural="parents")
class Parent(TypedObject):
    spec: Spec
    status: Status | None = None


class Operator:
    def __init__(self, kubeconfig: str, namespace: str) -> None:
        client = Client.from_config(kubeconfig, qps=None)
        election = LeaderElection(namespace, "parents", lease_duration=120, renew_deadline=100)
        self._manager = Manager(client, "parents", namespace=namespace, leader_election=election)
        self._manager.control(
            Parent, self._reconcile, owns=[ConfigMap, Secret, ServiceAccount], workers=8
        )
        self._writes: list[None] = []
        #: By name, the round in which each object was last found with nothing to do.
        self._settled: dict[str, int] = {}
        client.add_write_observer(self._note_write)
        self._manager.start()

    def settle(self, objects: int, round: int) -> dict[str, float]:
        """Returns once every object has been found settled in this round."""
        most = 0.0
        while list(self._settled.values()).count(round) < objects:
            most = max(most, self._pending())
            time.sleep(_POLL_SECONDS)
        time.sleep(2)  # What was shown last is forgotten within a second.
        return {"writes": len(self._writes), "most_pending": most, "left_pending": self._pending()}

    def reconciles(self) -> float:
        return self._metric("controller_runtime_reconcile_time_seconds_count")

    def stop(self) -> None:
        self._manager.stop()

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

    def _note_write(self, write: Write) -> None:
        if write.kind != "Lease":
            self._writes.append(None)

    def _pending(self) -> float:
        return self._metric("controller_pending_writes")

    def _metric(self, name: str) -> float:
        return self._manager.registry.get_sample_value(name, {"controller": "parent"}) or 0
