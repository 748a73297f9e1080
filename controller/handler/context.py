"""What all handlers work with."""

from collections.abc import Callable, Collection
from concurrent.futures import Executor
from dataclasses import dataclass, field

from api.steps import Step
from controller.cache.cluster import Cluster
from controller.effects.job_control import JobControl
from controller.effects.status_writer import StatusWriter
from controller.gang.effects.control import GangControl
from controller.maintenance.effects.control import NodeControl
from controller.maintenance.effects.lock import Lock
from controller.maintenance.effects.lock_waiters import LockWaiters
from controller.maintenance.effects.node_writes import end_abandoned_claims
from controller.reports.effects.control import ReportControl
from workqueue import Clock


@dataclass(frozen=True)
class Context:
    """Holds the cache, the writers and the clock. The simulation passes its own."""

    cluster: Cluster
    job_control: JobControl
    node_control: NodeControl
    gang_control: GangControl
    report_control: ReportControl
    status_writer: StatusWriter
    clock: Clock
    #: Takes a key and a delay in seconds.
    enqueue: Callable[[str, float], None]
    #: A random id of this process, stored with each start.
    process: int
    remove_invalid: bool = False
    #: The namespaces whose DaemonSetJobs may change Nodes.
    maintenance_namespaces: Collection[str] = ()
    observe_step: Callable[[Step, float], None] = lambda step, seconds: None
    executor: Executor | None = None
    lock_waiters: LockWaiters = field(default_factory=LockWaiters)

    def lock_for(self, key: str) -> Lock:
        control, waiters = self.node_control, self.lock_waiters
        return Lock(control, self.cluster, waiters, self.clock, key, lambda: self.enqueue(key, 0))

    def on_gone(self, key: str) -> None:
        """Cleans up after a deleted DaemonSetJob. It has no finalizer, so its claims must tell."""
        if key.partition("/")[0] not in self.maintenance_namespaces:
            return
        self.lock_for(key).leave_queue()
        now = self.clock.now().timestamp()
        if wait := end_abandoned_claims(self.node_control, self.cluster, key, now):
            self.enqueue(key, wait)
