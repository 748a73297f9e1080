"""Gathers what a DaemonSetJob's first pass needs, after a restart, an edit or a failed write."""

from api.reasons import Reason
from api.types import DaemonSetJob
from controller.cache.cluster import ANY_NODE, Cluster
from controller.effects.evidence import Evidence
from controller.effects.live_read import LiveReads
from controller.effects.scope import Scope
from controller.nodes.eligibility import placement
from controller.nodes.table import NodeTable
from controller.run.load import load
from controller.run.restore import original_uid
from controller.store.run import Run

# A restore tool writes the status just after its create, and one of ours could be in its way.
_RESTORE_SECONDS = 3


class Loader:
    def __init__(
        self, cluster: Cluster, reads: LiveReads, evidence: Evidence, scope: Scope
    ) -> None:
        self._cluster, self._reads, self._evidence, self._scope = cluster, reads, evidence, scope
        self._is_first = True

    def load(self, dsj: DaemonSetJob) -> tuple[Run, NodeTable] | None:
        """Returns None while it is not known which Jobs or which status a new object inherits."""
        scope, status, is_first, self._is_first = self._scope, dsj.status, self._is_first, False
        chooses = placement(dsj.spec)
        children = self._cluster.track(dsj, chooses)
        if scope.stored.loaded(status) or (is_first and (children.jobs or children.pods)):
            children.require_live_read(ANY_NODE)
        polled = Reason.LOCK, Reason.BLOCKED, Reason.ALERTS
        if is_first and status.waiting and status.waiting.reason in polled:
            # The last answer stands until the next poll, so that a restart changes nothing.
            scope.note(no_lock=status.waiting, gang_lacks=status.waiting.message)
        if status.record is None and ANY_NODE in children.unconfirmed:
            self._reads.begin(children)
            return None
        wait = scope.feedback.started + _RESTORE_SECONDS - scope.now
        if status.record is None and original_uid(dsj) and wait > 0:
            scope.look_again(wait)
            return None
        run, nodes = load(children, chooses, scope.feedback.process)
        if status.record and original_uid(dsj) and not run.status_lost:
            scope.note(later_jobs=self._evidence.jobs_since(run.last_start or run.start_time))
        return run, nodes
