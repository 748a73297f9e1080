"""Wires the controller into a manager."""

import operator

from api import labels as names
from controller.cache.facts import JobFacts, PodFacts
from controller.cache.informers import Caches, label_key
from controller.metrics import RunMetrics
from controller.sync import Syncer
from informers import Informer
from kubeclient import Object, Selector
from kuberuntime import Expectations, Manager, Watches
from workqueue import ExponentialLimiter

# An expectation saves requests; the record and uncached reads keep nodes safe without it.
_EXPECTATION_SECONDS = 60.0


def register(
    manager: Manager,
    *,
    workers: int = 4,
    selector: str | Selector | None = None,
    remove_invalid: bool = False,
) -> None:
    """Adds the controller to a manager that has not started, within that manager's namespace.

    Only DaemonSetJobs whose labels match `selector` are managed. With `remove_invalid`, an invalid
    one that has never had a Job is deleted.
    """
    expectations = Expectations(clock=manager.clock, ttl=_EXPECTATION_SECONDS)
    caches = Caches(manager.informers, expectations, manager.namespace)
    syncer = Syncer(manager, caches, remove_invalid)

    def labelled(child: JobFacts | PodFacts) -> list[str]:
        found = owners.by_index("label", label_key(child.namespace, child.label))
        return [owner.key for owner in found]

    def owner_of(job: JobFacts) -> list[str]:
        return [job.owner_key] if job.owner_key else labelled(job)

    syncer.controller = manager.control(
        names.API_VERSION,
        names.KIND,
        syncer.sync,
        watches=[
            Watches(caches.jobs, owner_of, predicate=operator.ne),
            Watches(caches.pods, labelled, predicate=operator.ne),
            Watches(caches.nodes, lambda _: owners.keys(), predicate=operator.ne),
        ],
        workers=workers,
        label_selector=selector,
        # A raised quota sends no event, so the backoff stays short.
        limiter=ExponentialLimiter(0.25, 30),
        on_gone=syncer.forget,
    )
    owners: Informer[Object] = syncer.controller.informer
    owners.add_index("label", lambda obj: [label_key(obj.namespace, names.owner_label(obj.name))])
    manager.registry.register(RunMetrics(owners, manager.clock))
