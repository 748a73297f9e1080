"""Metrics for each DaemonSetJob. They are read from the cache, so they go when it goes."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from api.types import UnreadableStatus, read
from informers import Informer
from kubeclient import Object
from workqueue import Clock

_STATES = ("pending", "active", "succeeded", "failed", "skipped", "lost")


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
