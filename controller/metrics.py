"""Metrics for each DaemonSetJob. They are read from the cache, so they go when it goes."""

from collections.abc import Iterator
from contextlib import suppress

from prometheus_client import Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from api.steps import Step
from api.types import UnreadableStatus, read
from controller import store
from controller.cache.cluster import Cluster
from controller.store.records import NodeRecord
from informers import Informer
from kubeclient import Object
from workqueue import Clock

_STATES = ("pending", "active", "succeeded", "failed", "skipped", "lost")
_STEP_BUCKETS = (1, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)


class RunMetrics(Collector):
    def __init__(self, owners: Informer[Object], clock: Clock) -> None:
        self._owners = owners
        self._clock = clock

    def collect(self) -> Iterator[GaugeMetricFamily]:
        labels = ["namespace", "name"]
        nodes = GaugeMetricFamily(
            "daemonsetjob_nodes", "Nodes by state.", labels=[*labels, "state"]
        )
        phase = GaugeMetricFamily(
            "daemonsetjob_phase", "1 for the present phase.", labels=[*labels, "phase"]
        )
        duration = GaugeMetricFamily(
            "daemonsetjob_run_duration_seconds",
            "How long the latest run took, or has taken so far.",
            labels=labels,
        )
        for obj in self._owners.list():
            try:
                status = read(obj).status
            except UnreadableStatus:
                continue
            if status.record is None:
                continue
            for state in _STATES:
                nodes.add_metric([obj.namespace, obj.name, state], getattr(status, state))
            phase.add_metric([obj.namespace, obj.name, status.phase], 1)
            if status.start_time:
                elapsed = (status.completion_time or self._clock.now()) - status.start_time
                duration.add_metric([obj.namespace, obj.name], elapsed.total_seconds())
        yield from (nodes, phase, duration)


class MaintenanceMetrics(Collector):
    def __init__(self, owners: Informer[Object], cluster: Cluster, clock: Clock) -> None:
        self._owners, self._cluster, self._clock = owners, cluster, clock
        self._durations = Histogram(
            "daemonsetjob_step_duration_seconds",
            "How long nodes took in each step of maintenance.",
            ["step"],
            registry=None,
            buckets=_STEP_BUCKETS,
        )

    def observe_step(self, step: Step, seconds: float) -> None:
        self._durations.labels(step).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        labels, now = ["namespace", "name", "step"], self._clock.now().timestamp()
        nodes = GaugeMetricFamily("daemonsetjob_step_nodes", "Nodes by step.", labels=labels)
        longest = GaugeMetricFamily(
            "daemonsetjob_step_longest_seconds",
            "How long the slowest node has been in this step.",
            labels=labels,
        )
        for obj in self._owners.list():
            if (records := _in_steps(obj)) is not None:
                for step in Step:
                    since = [each.since for each in records if each.step is step]
                    nodes.add_metric([obj.namespace, obj.name, step], len(since))
                    longest.add_metric([obj.namespace, obj.name, step], now - min([now, *since]))
        left = GaugeMetricFamily(
            "daemonsetjob_node_out_of_service",
            "1 for a node that maintenance has left cordoned, even if its DaemonSetJob is gone.",
            labels=["namespace", "name", "node", "reason"],
        )
        for node in self._cluster.claimed_nodes():
            if node.claim and node.claim.reason:
                namespace, _, name = node.claim.owner.rpartition("/")
                left.add_metric([namespace, name, node.name, node.claim.reason], 1)
        yield from (nodes, longest, left, *self._durations.collect())


def _in_steps(obj: Object) -> list[NodeRecord] | None:
    """Returns the records of the nodes in a step, or None for an object without maintenance."""
    with suppress(UnreadableStatus):
        owner = read(obj)
        if (record := owner.status.record) and (owner.spec.maintenance or record.pinned):
            return [each for each in store.decode(record).values() if each.in_step]
    return None
