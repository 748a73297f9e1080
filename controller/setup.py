"""Wires the controller into a manager."""

import random
import re
from collections.abc import Iterable
from datetime import timedelta

from api import labels
from api.fields import DNS_LABEL
from controller.cache.cluster import Cluster
from controller.cache.informers import Informers
from controller.effects.job_control import JobControl
from controller.effects.notifier import Notifier
from controller.effects.status_writer import StatusWriter
from controller.gang.effects.control import GangControl
from controller.handler.context import Context
from controller.maintenance.effects.alerts import Prometheus
from controller.maintenance.effects.control import NodeControl
from controller.metrics import MaintenanceMetrics, RunMetrics
from controller.reports.effects.control import ReportControl
from controller.sync import Handler
from kubeclient import Object, Selector
from kuberuntime import Manager
from workqueue import ExponentialLimiter


def register(
    manager: Manager,
    *,
    workers: int = 4,
    selector: str | Selector | None = None,
    remove_invalid: bool = False,
    maintenance_namespaces: Iterable[str] = (),
    prometheus_url: str | None = None,
    prometheus_token_file: str | None = None,
    prometheus_ca_file: str | None = None,
    notify_url: str | None = None,
) -> None:
    """Adds the controller to a manager that has not started, within that manager's namespaces.

    Only DaemonSetJobs whose labels match `selector` are managed. With `remove_invalid`, an invalid
    one that has never had a Job is deleted. Only those in `maintenance_namespaces` may use
    `maintenance` and `onSuccess`. The other options are the `controller` command's.
    """
    if isinstance(maintenance_namespaces, str):
        raise TypeError("maintenance_namespaces must be a list of names, not a string")
    allowed = frozenset(maintenance_namespaces)
    for name in allowed:
        if not re.fullmatch(DNS_LABEL, name):
            raise ValueError(f"the maintenance namespace {name!r} is not the name of a namespace")
    prometheus = notifier = None
    if prometheus_url:
        prometheus = Prometheus(prometheus_url, prometheus_token_file, prometheus_ca_file)
    elif prometheus_token_file or prometheus_ca_file:
        raise ValueError("--prometheus-token-file and --prometheus-ca-file need --prometheus-url")
    if notify_url:
        notifier = Notifier(notify_url, manager.stopping)
        manager.add_task(notifier.send_notifications, needs_leadership=False)
    handlers: dict[str, Handler] = {}

    def reconcile(obj: Object) -> timedelta | None:
        if not informers.has_synced():
            return timedelta(seconds=0.05)
        if obj.key not in handlers or handlers[obj.key].uid != obj.uid:
            handlers[obj.key] = Handler(obj, context)
        handlers[obj.key].sync(obj)
        return None

    def forget(key: str) -> None:
        handlers.pop(key, None)
        cluster.untrack(key)
        context.on_gone(key)

    controller = manager.control(
        labels.API_VERSION,
        labels.KIND,
        reconcile,
        workers=workers,
        label_selector=selector,
        limiter=ExponentialLimiter(0.25, 30),
        on_gone=forget,
        # `Cluster` counts our writes itself, so that an abort or a deadline waits for no watch.
        track_writes=False,
    )
    owners = controller.informer
    owners.add_index("label", lambda obj: [f"{obj.namespace}/{labels.owner_label(obj.name)}"])
    informers = Informers(manager.informers, manager.namespaces)
    cluster = Cluster(
        informers.nodes,
        manager.clock,
        lambda namespace, label: bool(owners.by_index("label", f"{namespace}/{label}")),
        controller.enqueue,
    )
    informers.feed(cluster)
    metrics = MaintenanceMetrics(owners, cluster, manager.clock)
    context = Context(
        cluster,
        JobControl(manager, informers),
        NodeControl(manager, informers, prometheus, notifier),
        GangControl(manager),
        ReportControl(manager),
        StatusWriter(manager, owners, notifier),
        manager.clock,
        lambda key, seconds: controller.enqueue(key, after=seconds),
        random.randrange(1, 10**6),
        remove_invalid,
        allowed,
        metrics.observe_step,
    )
    manager.registry.register(metrics)
    manager.registry.register(RunMetrics(owners, manager.clock))
