"""Prometheus metrics, under the names that Go controllers use so that their dashboards work.

Labels hold controller names, kinds, verbs and status codes, never an object's name.
"""

from collections import Counter as Tally
from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from informers import InformerFactory
from workqueue import Queue

_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    """One manager's metrics, in a registry of their own."""

    def __init__(self, informers: InformerFactory) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_InformerCollector(informers))

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, registry=registry)

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(name, text, ["name"], registry=registry)

        def histogram(name: str, text: str, label: str) -> Histogram:
            return Histogram(name, text, [label], registry=registry, buckets=_SECONDS)

        self.adds = counter("workqueue_adds_total", "Keys added.", "name")
        self.retries = counter("workqueue_retries_total", "Keys added with a delay.", "name")
        self.waited = histogram("workqueue_queue_duration_seconds", "Time in the queue.", "name")
        self.worked = histogram("workqueue_work_duration_seconds", "Time with a worker.", "name")
        self._depth = gauge("workqueue_depth", "Keys waiting for a worker.")
        self._unfinished = gauge(
            "workqueue_unfinished_work_seconds", "Time spent so far on the keys in progress."
        )
        self._longest = gauge(
            "workqueue_longest_running_processor_seconds", "Age of the oldest key in progress."
        )
        self.reconciles = counter(
            "controller_runtime_reconcile_total", "Reconciles, by result.", "controller", "result"
        )
        self.reconcile_time = histogram(
            "controller_runtime_reconcile_time_seconds", "Length of a reconcile.", "controller"
        )
        self._requests = counter(
            "rest_client_requests_total", "API requests. Code 0 means no answer.", "verb", "code"
        )
        self._request_time = histogram(
            "rest_client_request_duration_seconds", "Time until the API server answered.", "verb"
        )
        self.leader = gauge("leader_election_master_status", "1 while the Lease is held, else 0.")

    def observe_request(self, verb: str, code: int, seconds: float) -> None:
        self._requests.labels(verb, str(code)).inc()
        self._request_time.labels(verb).observe(seconds)

    def add_queue_gauges(self, queue: Queue[Any]) -> None:
        self._depth.labels(queue.name).set_function(lambda: len(queue))
        self._unfinished.labels(queue.name).set_function(lambda: sum(queue.in_progress().values()))
        self._longest.labels(queue.name).set_function(
            lambda: max(queue.in_progress().values(), default=0.0)
        )


class PrometheusQueueMetrics:
    """`workqueue.QueueMetrics` for the queue called `name`."""

    def __init__(self, metrics: Metrics, name: str) -> None:
        self._adds = metrics.adds.labels(name)
        self._retries = metrics.retries.labels(name)
        self._waited = metrics.waited.labels(name)
        self._worked = metrics.worked.labels(name)

    def added(self) -> None:
        self._adds.inc()

    def retried(self) -> None:
        self._retries.inc()

    def started(self, waited: float) -> None:
        self._waited.observe(waited)

    def finished(self, worked: float) -> None:
        self._worked.observe(worked)


class _InformerCollector(Collector):
    def __init__(self, factory: InformerFactory) -> None:
        self._factory = factory

    def collect(self) -> Iterator[Metric]:
        sizes: Tally[str] = Tally()
        relists: Tally[str] = Tally()
        for informer in self._factory.informers:
            sizes[informer.name] += len(informer)
            relists[informer.name] += informer.health().relists
        size_family = GaugeMetricFamily(
            "informer_cache_objects", "Objects in the caches of a kind.", labels=["kind"]
        )
        relist_family = CounterMetricFamily(
            "informer_relists_total", "Lists after the first.", labels=["kind"]
        )
        for kind, size in sizes.items():
            size_family.add_metric([kind], size)
            relist_family.add_metric([kind], relists[kind])
        yield size_family
        yield relist_family
