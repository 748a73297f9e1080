"""Polls the drains of one DaemonSetJob's nodes, and the recovery of what ran on them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from api.spec import Drain
from controller.cache.facts import StepProgress
from controller.effects.poll import Poll
from controller.effects.scope import Scope
from controller.maintenance.effects.control import EvictPods, NodeControl
from controller.maintenance.effects.node_writes import survey_in
from controller.nodes.actions import AwaitRecovery, Evict
from controller.nodes.table import NodeTable
from kubeclient import ApiError, Forbidden
from kuberuntime import DrainBlocked, Survey

# After a reboot, a kubelet gets this long to correct the status that its Pods had before.
_STATUS_SECONDS = 20


class WorkloadActions:
    def __init__(self, control: NodeControl, scope: Scope) -> None:
        self._control, self._scope = control, scope
        # These are by node, and hold the pass through the step that they are for.
        self._polls: dict[str, tuple[tuple[int, ...], Poll]] = {}
        self._drains: dict[str, tuple[tuple[int, ...], EvictPods]] = {}
        self._has_swept = False

    def evict(self, action: Evict, nodes: NodeTable) -> None:
        name, settings = action.node.name, nodes.policy.pinned.maintenance
        if name not in self._drains or self._drains[name][0] != action.of:
            drain = (settings and settings.drain) or Drain()
            self._drains[name] = action.of, self._control.drainer(nodes.children.owner, drain)
        # The step's start is stored rounded up. If it is before ours, another process began it.
        start, started = nodes.by_name[name].state.record.since, self._scope.feedback.started
        since = datetime.fromtimestamp(start - 1, UTC) if start <= started else None
        evict_pods, claim = self._drains[name][1], action.node.claim
        self._poll(
            action, nodes, lambda: evict_pods(name, since, survey_in(claim), _patched(nodes))
        )

    def await_recovery(self, action: AwaitRecovery, nodes: NodeTable) -> None:
        node, claim = action.node, action.node.claim
        is_early = self._scope.now < nodes.by_name[node.name].state.record.since + _STATUS_SECONDS
        just_rebooted = is_early and claim is not None and claim.boot_id != node.boot_id

        def look() -> list[str]:
            survey, beside = survey_in(claim) or Survey(), surveys_beside(node.name, nodes)
            return self._control.unrecovered(
                node.name, survey, _patched(nodes), beside, just_rebooted
            )

        self._poll(action, nodes, look)

    def forget_ended(self, nodes: NodeTable) -> None:
        """Also puts back a Pod that was detached just as its node was released.

        Any other is put back before its node's claim ends. A new process looks once for those that
        the process before it may have left in this way.
        """
        at_work = nodes.totals.in_maintenance
        self._polls = {name: poll for name, poll in self._polls.items() if name in at_work}
        for name in self._drains.keys() - at_work.keys():
            entry = nodes.by_name.get(name)
            if not (entry and entry.observed.node and entry.observed.node.is_in_maintenance):
                self._control.reattach(name)
            del self._drains[name]
        settings = nodes.policy.spec.maintenance
        if settings and settings.drain and self._scope.feedback.allowed and not self._has_swept:
            with suppress(Forbidden):  # The run then says which right it lacks.
                self._control.reattach(None)
            self._has_swept = True

    def _poll(
        self, action: Evict | AwaitRecovery, nodes: NodeTable, look: Callable[[], Sequence[str]]
    ) -> None:
        name, scope = action.node.name, self._scope
        if name not in self._polls or self._polls[name][0] != action.of:
            self._polls[name] = action.of, Poll(scope.clock)
        poll = self._polls[name][1]
        if isinstance(action, Evict) and self._control.budget_has_relaxed(
            poll.asked_at, scope.wake
        ):
            poll.hurry()
        if not poll.is_due():
            return scope.look_again(poll.wait)
        began, is_blocked = scope.now, False
        try:
            found = look()
        except (DrainBlocked, ApiError) as error:
            found, is_blocked = [str(error)], isinstance(error, DrainBlocked)
        remaining = "".join(found[:1]) + (f" (and {len(found) - 1} more)" if len(found) > 1 else "")
        nodes.children.note_progress(name, StepProgress(action.of, began, remaining, is_blocked))
        return scope.look_again(0)


def surveys_beside(name: str, nodes: NodeTable, *, only_cordoned: bool = True) -> list[Survey]:
    """Returns those of the other nodes that are in maintenance."""
    others = (nodes.by_name[each].observed.node for each in nodes.totals.in_maintenance)
    claims = (node.claim for node in others if node and node.name != name)
    chosen = (each for each in claims if each and (each.step.is_cordoned or not only_cordoned))
    return [survey for each in chosen if (survey := survey_in(each))]


def _patched(nodes: NodeTable) -> set[str]:
    """Names the nodes on which this rollout's script has run."""
    runs = (names for run, names in nodes.totals.patched.items() if run >= nodes.policy.base)
    return set().union(*runs)
