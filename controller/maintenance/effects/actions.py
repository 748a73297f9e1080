"""Carries out one DaemonSetJob's actions on Nodes, and polls for what no watch shows."""

from collections.abc import Sequence
from datetime import UTC, datetime

from api.reasons import Reason
from api.spec import Drain, Maintenance
from api.status import Waiting
from api.steps import Step
from controller.cache.cluster import Children, Cluster
from controller.cache.facts import DrainProgress
from controller.effects.job_builder import JobBuilder
from controller.effects.poll import Poll
from controller.effects.scope import Scope
from controller.maintenance.effects import node_writes
from controller.maintenance.effects.control import EvictPods, NodeControl
from controller.maintenance.effects.lock import Lock
from controller.maintenance.job_step import step_job
from controller.nodes.actions import ApplyOnSuccess, EndClaim, Evict, NodeAction, Start, WriteClaim
from controller.nodes.table import NodeTable
from controller.store.run import Run
from kubeclient import ApiError, KubeError
from kuberuntime import DrainBlocked

_LONGEST_POLL_OF_ALL_PODS = 15.0


class NodeActions:
    def __init__(self, control: NodeControl, cluster: Cluster, scope: Scope) -> None:
        self._control, self._scope = control, scope
        self._lock = Lock(control, cluster, scope.clock, scope.stored.obj.key)
        self._lock_poll: Poll | None = None
        self._pods_poll: Poll | None = None
        self._drains: dict[tuple[str, tuple[int, ...]], tuple[Poll, EvictPods]] = {}
        self._has_rights_for: tuple[int, Maintenance] | None = None

    def act(self, actions: Sequence[NodeAction], run: Run, nodes: NodeTable) -> list[Exception]:
        """Goes on past errors, and returns them."""
        errors: list[Exception] = []
        for action in actions:
            if self._scope.stored.is_outdated():
                break
            try:
                match action:
                    case WriteClaim() if self._may_claim(action, run, nodes):
                        node_writes.write_claim(self._control, action)
                    case EndClaim():
                        node_writes.end_claim(self._control, action)
                    case ApplyOnSuccess():
                        node_writes.apply_on_success(self._control, action)
                    case Evict():
                        self._evict(action, nodes)
            except KubeError as error:
                errors.append(error)
        return errors

    def poll(self, await_lock: Sequence[str], run: Run, nodes: NodeTable) -> None:
        """Asks for what must be so before nodes begin: rights, admission, the lock and no Pod."""
        scope, children, settings = self._scope, nodes.children, nodes.policy.spec.maintenance
        self._drains = {
            k: v for k, v in self._drains.items() if k[0] in nodes.totals.in_maintenance
        }
        scope.note(has_lock=False)  # It is good for one pass, since each start is a turn at it.
        if settings and await_lock:
            self._lock_poll = self._lock_poll or Poll(scope.clock)
            if self._lock_poll.is_due():
                scope.note(no_lock=(why := self._acquire(settings, await_lock, run, nodes)))
                scope.note(has_lock=why is None and not self._pods_changed(children, settings))
            scope.look_again(self._lock_poll.wait if scope.feedback.no_lock else 0)
        elif scope.feedback.caught_up:
            scope.note(no_lock=None)
            self._lock.leave_queue()
        if scope.feedback.no_lock is None:
            self._lock_poll = None

        if settings and nodes.policy.starts_nodes and children.blocking_pods:
            self._pods_poll = self._pods_poll or Poll(scope.clock, _LONGEST_POLL_OF_ALL_PODS)
            is_new = self._pods_poll.is_due() and self._pods_changed(children, settings)
            scope.look_again(0 if is_new else self._pods_poll.wait)
        else:
            self._pods_poll = None

    def _acquire(
        self, settings: Maintenance, names: Sequence[str], run: Run, nodes: NodeTable
    ) -> Waiting | None:
        if self._has_rights_for != (run.number, settings):
            if missing := ", ".join(self._control.missing_rights(nodes.children.owner, settings)):
                return Waiting(Reason.BLOCKED, f"The controller lacks the right to {missing}")
            self._has_rights_for = run.number, settings
        first, last = names
        if why := self._why_rejected(first, run, nodes):
            # If admission rejects only some nodes, the first in line goes behind the others.
            if last != first and not self._why_rejected(last, run, nodes):
                nodes.children.note_rejection(first)
            return Waiting(Reason.BLOCKED, why)
        return Waiting(Reason.LOCK, why) if (why := self._lock.acquire(settings.lock)) else None

    def _pods_changed(self, children: Children, settings: Maintenance) -> bool:
        return children.note_blocking_pods(self._control.blocking_pods(children.owner, settings))

    def _why_rejected(self, name: str, run: Run, nodes: NodeTable) -> str:
        """Returns why the node's script could not be run, so that a drain would be for nothing."""
        owner, node = nodes.children.owner, nodes.by_name[name].observed.node
        if node is None:
            return ""
        job = JobBuilder(owner, run).build(node, run.number, 0)
        why = self._control.why_rejected(step_job(job, owner, Start(node, run.number, 0, Step.RUN)))
        return why and f"{name} cannot begin. {why}"

    def _may_claim(self, action: WriteClaim, run: Run, nodes: NodeTable) -> bool:
        name, old, new = action.node.name, action.node.claim, action.claim
        if new.step is Step.CORDON and (settings := nodes.policy.pinned.maintenance):
            if self._pods_changed(nodes.children, settings):
                self._scope.look_again(0)
            if name in nodes.children.blocking_pods or self._why_rejected(name, run, nodes):
                return False
        return bool(old and old.lock == new.lock) or self._lock.confirm(new.lock)

    def _evict(self, action: Evict, nodes: NodeTable) -> None:
        name, scope, settings = action.node.name, self._scope, nodes.policy.pinned.maintenance
        if (name, action.of) not in self._drains:
            drain = (settings and settings.drain) or Drain()
            drainer = self._control.drainer(nodes.children.owner, drain)
            self._drains[name, action.of] = Poll(scope.clock), drainer
        poll, evict_pods = self._drains[name, action.of]
        if not poll.is_due():
            return scope.look_again(poll.wait)
        began, is_blocked = scope.now, False
        # The step's start is stored rounded up. If it is before ours, another process began it.
        start = nodes.by_name[name].state.record.since
        since = datetime.fromtimestamp(start - 1, UTC) if start <= scope.feedback.started else None
        try:
            pods = evict_pods(name, since)
        except (DrainBlocked, ApiError) as error:
            pods, is_blocked = [str(error)], isinstance(error, DrainBlocked)
        remaining = "".join(pods[:1]) + (f" (and {len(pods) - 1} more)" if len(pods) > 1 else "")
        nodes.children.note_drain(name, DrainProgress(action.of, began, remaining, is_blocked))
        return scope.look_again(0)
