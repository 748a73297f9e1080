"""Carries out one DaemonSetJob's actions on Nodes, and polls for what no watch shows."""

from collections.abc import Sequence

from api.reasons import Reason
from api.spec import Maintenance
from api.status import Waiting
from api.steps import Step
from controller.cache.cluster import Children
from controller.effects.job_builder import JobBuilder
from controller.effects.poll import Poll
from controller.effects.scope import Scope
from controller.maintenance.effects import node_writes
from controller.maintenance.effects.alerts import Answer
from controller.maintenance.effects.control import NodeControl
from controller.maintenance.effects.lock import Lock
from controller.maintenance.effects.workloads import WorkloadActions, surveys_beside
from controller.maintenance.job_step import step_job
from controller.nodes.actions import (
    ApplyOnSuccess,
    AwaitRecovery,
    EndClaim,
    Evict,
    NodeAction,
    Start,
    WriteClaim,
)
from controller.nodes.table import NodeTable
from controller.store.run import Run
from kubeclient import KubeError

_LONGEST_POLL_OF_ALL_PODS = 15.0


class NodeActions:
    def __init__(self, control: NodeControl, lock: Lock, scope: Scope) -> None:
        self._control, self._lock, self._scope = control, lock, scope
        self._lock_poll: Poll | None = None
        self._pods_poll: Poll | None = None
        self._workloads = WorkloadActions(control, scope)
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
                        beside = surveys_beside(action.node.name, nodes, only_cordoned=False)
                        node_writes.write_claim(self._control, action, beside)
                    case EndClaim():
                        node_writes.end_claim(self._control, action)
                    case ApplyOnSuccess():
                        node_writes.apply_on_success(self._control, action)
                    case Evict():
                        self._workloads.evict(action, nodes)
                    case AwaitRecovery():
                        self._workloads.await_recovery(action, nodes)
            except KubeError as error:
                errors.append(error)
        return errors

    def poll(self, await_lock: Sequence[str], run: Run, nodes: NodeTable) -> None:
        """Asks for what must be so before nodes begin: rights, admission, alerts, lock, Pods."""
        scope, children, settings = self._scope, nodes.children, nodes.policy.spec.maintenance
        self._workloads.forget_ended(nodes)
        scope.note(has_lock=False)  # It is good for one pass, since each start is a turn at it.
        if settings and await_lock:
            self._lock_poll = self._lock_poll or Poll(scope.clock)
            waiting = scope.feedback.no_lock
            if waiting and waiting.reason == Reason.LOCK and self._lock.may_be_free(settings.lock):
                self._lock_poll.hurry()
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
                self._lock.leave_queue()
                return Waiting(Reason.BLOCKED, f"The controller lacks the right to {missing}")
            self._has_rights_for = run.number, settings
        if paused := self._why_paused(settings):
            self._lock.leave_queue()
            return paused
        if why := self._lock.keep_place(settings.lock):
            return Waiting(Reason.LOCK, why)
        first, last = names
        if why := self._why_rejected(first, run, nodes):
            self._lock.leave_queue()
            # If admission rejects only some nodes, the first in line goes behind the others.
            if last != first and not self._why_rejected(last, run, nodes):
                nodes.children.note_rejection(first)
            return Waiting(Reason.BLOCKED, why)
        return Waiting(Reason.LOCK, why) if (why := self._lock.acquire(settings.lock)) else None

    def _why_paused(self, settings: Maintenance) -> Waiting | None:
        answer = self._control.ask(settings.pause_while.query) if settings.pause_while else Answer()
        why = answer.why if answer else "Prometheus has yet to answer pauseWhile"
        return Waiting(Reason.ALERTS, why) if why else None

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
        if action.takes_node and (settings := nodes.policy.pinned.maintenance):
            if self._pods_changed(nodes.children, settings):
                self._scope.look_again(0)
            if name in nodes.children.blocking_pods or self._why_rejected(name, run, nodes):
                return False
            if self._why_paused(settings):
                self._scope.look_again(1)
                return False
        return bool(old and old.lock == new.lock) or self._lock.confirm(new.lock)
