"""The informers of Nodes, Jobs and Pods, and the handlers that feed a `Cluster`."""

import sys
from collections.abc import Callable, Iterable

from api import labels
from controller.cache.cluster import Cluster
from controller.cache.transforms import job_facts, node_facts, pod_facts
from informers import InformerFactory


class Informers:
    """Watches the Jobs and Pods of all DaemonSetJobs, or of the one named `owner`."""

    def __init__(
        self, factory: InformerFactory, namespace: str | Iterable[str] | None, owner: str = ""
    ) -> None:
        selector = labels.OWNER_LABEL + (owner and f"={labels.owner_label(owner)}")
        self.nodes = factory.informer("v1", "Node", transform=node_facts)
        self.jobs = factory.informer(
            "batch/v1", "Job", namespace=namespace, label_selector=selector, transform=job_facts
        )
        self.pods = factory.informer(
            "v1", "Pod", namespace=namespace, label_selector=selector, transform=pod_facts
        )

    def feed(self, cluster: Cluster) -> None:
        self._node_handler = self.nodes.add_handler(
            on_add=lambda node: cluster.on_node(None, node),
            on_update=cluster.on_node,
            on_delete=lambda node: cluster.on_node(node, None),
        )
        self._handlers = [
            informer.add_handler(
                on_add=cluster.on_add,
                on_update=cluster.on_update,
                on_delete=cluster.on_delete,
                backlog=sys.maxsize,  # Merging would drop a Job that came and went.
            )
            for informer in (self.jobs, self.pods)
        ]

    def has_synced(self) -> bool:
        return all(handler.has_synced for handler in self._handlers)

    def catch_up(self, *, nodes: bool) -> Callable[[], bool]:
        """Returns a function that says whether the cluster has had every event up to now."""
        handlers = [*self._handlers, self._node_handler] if nodes else self._handlers
        events = [handler.catch_up() for handler in handlers]
        return lambda: all(event.is_set() for event in events)
