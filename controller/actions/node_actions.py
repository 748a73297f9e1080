"""Carries out one DaemonSetJob's actions on Nodes, and polls for what no watch shows."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from api.spec import Drain, Maintenance
from api.status import Waiting
from api.steps import Step
from controller.actions import node_writes
from controller.actions.job_builder import JobBuilder
from controller.actions.lock import Lock
from controller.actions.node_control import EvictPods, NodeControl
from controller.actions.poll import Poll
from controller.actions.stored_object import StoredObject
from controller.cache.cluster import Cluster
from controller.cache.facts import DrainProgress
from controller.nodes.actions import ApplyOnSuccess, EndClaim, Evict, NodeAction, WriteClaim
from controller.planner.limits import next_in_line
from controller.planner.rollout import Rollout
from kubeclient import ApiError, KubeError
from kuberuntime import DrainBlocked
from workqueue import Clock

_LONGEST_POLL_OF_ALL_PODS = 15.0


class NodeActions:
    """`look_again` takes a delay in seconds."""

    def __init__(
        self,
        control: NodeControl,
        cluster: Cluster,
        stored: StoredObject,
        clock: Clock,
        look_again: Callable[[float], None],
    ) -> None:
        self._control, self._stored, self._clock = control, stored, clock
        self._look_again = look_again
        self._lock = Lock(control, cluster, clock, stored.obj.key)
        #: For the next pass alone, since each start is a turn at the lock.
        self.has_lock = False
        self.no_lock: Waiting | None = None
        self._lock_poll: Poll | None = None
        self._blockers_poll: Poll | None = None
        self._drains: dict[tuple[str, tuple[int, ...]], tuple[Poll, EvictPods]] = {}
        self._has_rights_for: tuple[int, Maintenance] | None = None

    def act(self, rollout: Rollout, actions: Sequence[NodeAction]) -> list[Exception]:
        """Goes on past errors, and returns them."""
        errors: list[Exception] = []
        for action in actions:
            if self._stored.is_outdated():
                break
            try:
                match action:
                    case WriteClaim() if self._may_claim(rollout, action):
                        node_writes.write_claim(self._control, action)
                    case EndClaim():
                        node_writes.end_claim(self._control, action)
                    case ApplyOnSuccess():
                        node_writes.apply_on_success(self._control, action)
                    case Evict():
                        self._evict(rollout, action)
            except KubeError as error:
                errors.append(error)
        return errors

    def seek_turn(self, rollout: Rollout, wants_lock: bool) -> None:
        """Sees to what must be so before nodes begin: rights, admission, lock and blockers."""
        self.has_lock, settings = False, rollout.spec.maintenance
        at_work = rollout.summary.in_maintenance
        self._drains = {key: drain for key, drain in self._drains.items() if key[0] in at_work}
        if settings and wants_lock:
            self._lock_poll = self._lock_poll or Poll(self._clock)
            if self._lock_poll.is_due():
                self.no_lock = self._acquire(rollout, settings)
                self.has_lock = self.no_lock is None and not self._blockers_changed(
                    rollout, settings
                )
            self._look_again(self._lock_poll.wait if self.no_lock else 0)
        elif rollout.inputs.caught_up:
            self.no_lock = None
            self._lock.leave_queue()
        if self.no_lock is None:
            self._lock_poll = None

        if settings and rollout.run.is_open and rollout.may_start and rollout.children.blockers:
            self._blockers_poll = self._blockers_poll or Poll(
                self._clock, _LONGEST_POLL_OF_ALL_PODS
            )
            is_new = self._blockers_poll.is_due() and self._blockers_changed(rollout, settings)
            self._look_again(0 if is_new else self._blockers_poll.wait)
        else:
            self._blockers_poll = None

    def _acquire(self, rollout: Rollout, settings: Maintenance) -> Waiting | None:
        if self._has_rights_for != (rollout.run.number, settings):
            if missing := self._control.missing_rights(rollout.owner, settings):
                return Waiting("Blocked", f"The controller lacks the right to {', '.join(missing)}")
            self._has_rights_for = rollout.run.number, settings
        if refusal := self._refusal_of_the_next(rollout):
            return Waiting("Blocked", refusal)
        why = self._lock.acquire(settings.lock)
        return Waiting("Lock", why) if why else None

    def _blockers_changed(self, rollout: Rollout, settings: Maintenance) -> bool:
        return rollout.children.note_blockers(self._control.blockers(rollout.owner, settings))

    def _refusal_of_the_next(self, rollout: Rollout) -> str:
        """If admission refuses only some nodes, the first in line goes behind the others."""
        line = next_in_line(rollout)
        refusal = self._refusal(rollout, line[0].name) if line else ""
        if refusal and len(line) > 1 and not self._refusal(rollout, line[-1].name):
            rollout.children.note_refusal(line[0].name)
        return refusal

    def _refusal(self, rollout: Rollout, name: str) -> str:
        """Why the node's script could not be run, in which case a drain would be for nothing."""
        if (node := rollout.nodes[name].observed.node) is None:
            return ""
        builder = JobBuilder(rollout.owner, rollout.run.trigger)
        why = self._control.refusal_of(builder.build_step(node, rollout.run.number, 0, Step.RUN))
        return why and f"{name} cannot begin. {why}"

    def _may_claim(self, rollout: Rollout, action: WriteClaim) -> bool:
        old, new = action.node.claim, action.claim
        if new.step is Step.CORDON and (settings := rollout.pinned.maintenance):
            if self._blockers_changed(rollout, settings):
                self._look_again(0)
            if action.node.name in rollout.children.blockers or self._refusal(
                rollout, action.node.name
            ):
                return False
        return bool(old and old.lock == new.lock) or self._lock.confirm(new.lock)

    def _evict(self, rollout: Rollout, action: Evict) -> None:
        name, maintenance = action.node.name, rollout.pinned.maintenance
        if (name, action.of) not in self._drains:
            drainer = self._control.drainer(
                rollout.owner, (maintenance and maintenance.drain) or Drain()
            )
            self._drains[name, action.of] = Poll(self._clock), drainer
        poll, evict_pods = self._drains[name, action.of]
        if not poll.is_due():
            return self._look_again(poll.wait)
        began, refused = self._clock.now().timestamp(), False
        # The step's start is stored rounded up. If it is before ours, another process began it.
        start = rollout.nodes[name].state.record.since
        since = datetime.fromtimestamp(start - 1, UTC) if start <= rollout.inputs.started else None
        try:
            pods = evict_pods(name, since)
        except (DrainBlocked, ApiError) as error:
            pods, refused = [str(error)], isinstance(error, DrainBlocked)
        remaining = "".join(pods[:1]) + f" (and {len(pods) - 1} more)" * (len(pods) > 1)
        rollout.children.note_drain(name, DrainProgress(action.of, began, remaining, refused))
        return self._look_again(0)
