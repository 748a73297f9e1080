"""Prometheus metrics, under the names that Go controllers use so that their dashboards work.

Labels hold controller names, kinds, methods, status codes and the host, never an object's name.
"""

from collections import Counter as Tally
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from informers import InformerFactory
from workqueue import Queue

_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
# client-go's own, so that a quantile can be taken over Go and Python controllers together.
_REQUEST_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60)
# Any other verb is its method's name.
_METHODS = {
    "list": "GET",
    "watch": "GET",
    "connect": "GET",
    "create": "POST",
    "update": "PUT",
    "apply": "PATCH",
    "deletecollection": "DELETE",
}
# controller-runtime gives a queue both, with one value.
_QUEUE = ("name", "controller")


class Metrics:
    """One manager's metrics, in a registry of their own."""

    def __init__(self, informers: InformerFactory, server: str) -> None:
        self._host = urlsplit(server).netloc.rpartition("@")[2]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_InformerCollector(informers))

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(name, text, labels, registry=registry)

        def histogram(name: str, text: str, *labels: str) -> Histogram:
            return Histogram(name, text, labels, registry=registry, buckets=_SECONDS)

        self.adds = counter("workqueue_adds_total", "Keys added.", *_QUEUE)
        self.retries = counter("workqueue_retries_total", "Keys added with a delay.", *_QUEUE)
        self.waited = histogram("workqueue_queue_duration_seconds", "Time in the queue.", *_QUEUE)
        self.worked = histogram("workqueue_work_duration_seconds", "Time with a worker.", *_QUEUE)
        self._depth = gauge("workqueue_depth", "Keys waiting for a worker.", *_QUEUE)
        self._unfinished = gauge(
            "workqueue_unfinished_work_seconds",
            "Time spent so far on the keys in progress.",
            *_QUEUE,
        )
        self._longest = gauge(
            "workqueue_longest_running_processor_seconds",
            "Age of the oldest key in progress.",
            *_QUEUE,
        )
        self.reconciles = counter(
            "controller_runtime_reconcile_total", "Reconciles, by result.", "controller", "result"
        )
        self.errors = counter(
            "controller_runtime_reconcile_errors_total", "Errors, terminal ones too.", "controller"
        )
        self.terminal_errors = counter(
            "controller_runtime_terminal_reconcile_errors_total", "Terminal errors.", "controller"
        )
        self.reconcile_time = histogram(
            "controller_runtime_reconcile_time_seconds", "Length of a reconcile.", "controller"
        )
        self.pending_writes = gauge(
            "controller_pending_writes", "Own writes that a cache has yet to show.", "controller"
        )
        self._active = gauge("controller_runtime_active_workers", "Busy workers.", "controller")
        self._workers = gauge(
            "controller_runtime_max_concurrent_reconciles", "All workers.", "controller"
        )
        self._requests = counter(
            "rest_client_requests_total", "API requests.", "code", "method", "host"
        )
        self._request_time = Histogram(
            "rest_client_request_duration_seconds",
            "Time until the API server answered.",
            ("verb", "host"),
            registry=registry,
            buckets=_REQUEST_SECONDS,
        )
        self.leader = gauge(
            "leader_election_master_status", "1 while the Lease is held, else 0.", "name"
        )

    def observe_request(self, verb: str, code: int, seconds: float) -> None:
        """client-go's `verb` label holds the HTTP method too, and it times no stream."""
        method = _METHODS.get(verb, verb.upper())
        self._requests.labels(code or "<error>", method, self._host).inc()
        if verb not in ("watch", "connect"):
            self._request_time.labels(method, self._host).observe(seconds)

    def add_gauges(self, queue: Queue[Any], workers: int) -> None:
        name = queue.name
        self._workers.labels(name).set(workers)
        self._active.labels(name).set_function(lambda: len(queue.in_progress()))
        self._depth.labels(name, name).set_function(lambda: len(queue))
        self._unfinished.labels(name, name).set_function(lambda: sum(queue.in_progress().values()))
        self._longest.labels(name, name).set_function(
            lambda: max(queue.in_progress().values(), default=0.0)
        )


class PrometheusQueueMetrics:
    """`workqueue.QueueMetrics` for the queue called `name`."""

    def __init__(self, metrics: Metrics, name: str) -> None:
        self._adds = metrics.adds.labels(name, name)
        self._retries = metrics.retries.labels(name, name)
        self._waited = metrics.waited.labels(name, name)
        self._worked = metrics.worked.labels(name, name)

    def added(self) -> None:
        self._adds.inc()

    def retried(self) -> None:
        self._retries.inc()

    def started(self, waited: float) -> None:
        self._waited.observe(waited)

    def finished(self, worked: float) -> None:
        self._worked.observe(worked)


class WebhookMetrics:
    """Only a manager with webhooks has these. `webhook` is a path that it serves."""

    def __init__(self, registry: CollectorRegistry) -> None:
        name, by_path = "controller_runtime_webhook", ["webhook"]
        self.requests = Counter(
            f"{name}_requests_total", "By HTTP status.", [*by_path, "code"], registry=registry
        )
        self.in_flight = Gauge(
            f"{name}_requests_in_flight", "Reviews under way.", by_path, registry=registry
        )
        self.latency = Histogram(
            f"{name}_latency_seconds", "Time to answer.", by_path, registry=registry
        )
        self.panics = Counter(
            f"{name}_panics_total", "Errors other than Denied.", by_path, registry=registry
        )
        self.certificate_reads = Counter(
            "certwatcher_read_certificate_total", "Certificate reads.", registry=registry
        )
        self.certificate_errors = Counter(
            "certwatcher_read_certificate_errors_total", "Those that failed.", registry=registry
        )

    def add(self, path: str) -> None:
        """A series that begins at 0 lets `rate()` see its first event."""
        self.requests.labels(path, 200)
        for metric in (self.in_flight, self.latency, self.panics):
            metric.labels(path)


class _InformerCollector(Collector):
    def __init__(self, factory: InformerFactory) -> None:
        self._factory = factory

    def collect(self) -> Iterator[Metric]:
        sizes: Tally[str] = Tally()
        relists: Tally[str] = Tally()
        unreadable: Tally[str] = Tally()
        for informer in self._factory.informers:
            health = informer.health()
            sizes[informer.name] += len(informer)
            relists[informer.name] += health.relists
            unreadable[informer.name] += health.unreadable
        size_family = GaugeMetricFamily(
            "informer_cache_objects", "Objects in the caches of a kind.", labels=["kind"]
        )
        relist_family = CounterMetricFamily(
            "informer_relists_total", "Lists after the first.", labels=["kind"]
        )
        unreadable_family = GaugeMetricFamily(
            "informer_unreadable_objects", "Objects that a transform fails on.", labels=["kind"]
        )
        for kind, size in sizes.items():
            size_family.add_metric([kind], size)
            relist_family.add_metric([kind], relists[kind])
            unreadable_family.add_metric([kind], unreadable[kind])
        yield size_family
        yield relist_family
        yield unreadable_family
