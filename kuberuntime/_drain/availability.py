"""Holds an eviction back for as long as its workload would be left without a ready Pod."""

from collections.abc import Collection, Container
from dataclasses import dataclass, field

from kubeclient import Object
from kuberuntime._drain import surge
from kuberuntime._drain.pods import Replica, is_ready
from kuberuntime._drain.survey import Survey
from kuberuntime._drain.workloads import Detachment, Workload, Workloads, describe, detachment_of

#: A Pod that is not created or not scheduled is waited for this long.
_PLACEMENT_SECONDS = 60
#: Of two nodes that hold a workload's last Pods, the one with the later name waits this long.
_TURN_SECONDS = 6
#: The Pods of these kinds all have the same volumes.
_ALIKE = ("Deployment", "ReplicaSet", "ReplicationController")


@dataclass
class Waits:
    """Remembers waits from one round to the next. After a restart, each only begins again."""

    since: dict[tuple[Workload, int], float] = field(default_factory=dict)
    #: The workloads whose replacement had nowhere to go, so that no other is tried.
    unplaced: set[Workload] = field(default_factory=set)


class Availability:
    """Decides, for one round on one node, which Pods must wait. `going` are the UIDs to evict."""

    def __init__(
        self,
        node: str,
        going: Collection[str],
        workloads: Workloads,
        survey: Survey,
        waits: Waits,
        *,
        may_surge: bool,
        patched: Container[str],
    ) -> None:
        self._node, self._going, self._workloads, self._survey = node, going, workloads, survey
        self._waits, self._may_surge, self._patched = waits, may_surge, patched
        #: What this round has done, which its reads do not show.
        self.evicted: set[str] = set()
        self._surging: set[Workload] = set()

    def why_wait(self, pod: Object, workload: Workload) -> str:
        """Returns why the Pod may not go yet, or "". It starts the replacement if that helps."""
        if detached := detachment_of(pod):
            if why := self._await_replacement(pod, workload, detached):
                self._surging.add(workload)
                return why
            if workload not in self._waits.unplaced:
                return ""
        if not is_ready(pod) or self._has_survivor(workload):
            return ""
        return self.replace_first(pod, workload) or self._hold_last_ready(pod, workload)

    def replace_first(self, pod: Object, workload: Workload) -> str:
        """Detaches one Pod of a workload at a time, and returns why it waits. "" if it cannot."""
        workloads = self._workloads
        if not self._may_surge or workload in self._waits.unplaced or detachment_of(pod):
            return ""
        if surge.why_no_surge(pod, workload, workloads):
            return ""
        here = (each for each in workloads.replicas(workload) if each.node == self._node)
        if workload in self._surging or any(e.is_detached and not e.is_leaving for e in here):
            return f"waits until another Pod of {workload} has been replaced"
        if not surge.detach(pod, workload, workloads):
            return ""
        self._surging.add(workload)
        return "waits for its replacement to be created"

    def _await_replacement(self, pod: Object, workload: Workload, detached: Detachment) -> str:
        workloads = self._workloads
        if not (wanted := workloads.wanted(workload)):
            surge.reattach(pod, workloads)  # No budget may keep a Pod that nobody wants.
            return "is no longer wanted, and is being deleted"
        if surge.count_available(workload, workloads, pod.uid) >= min(
            wanted, detached.available + 1
        ):
            return ""
        others = [e for e in workloads.replicas(workload) if not (e.is_leaving or e.is_detached)]
        others.sort(key=lambda each: (each.is_starting, not each.is_ready, each.created))
        if others and others[-1].is_starting:
            return f"waits for its replacement: {describe(others[-1], self._patched)}"
        if sum(1 for each in others if each.is_ready) > detached.available:
            return "waits until its replacement has been ready for minReadySeconds"
        if workloads.now >= detached.time + _PLACEMENT_SECONDS:
            self._waits.unplaced.add(workload)
            return ""
        if others and not others[-1].is_ready:
            return f"waits for its replacement: {describe(others[-1])}"
        return "waits for its replacement to be created"

    def _has_survivor(self, workload: Workload) -> bool:
        """Says whether a ready Pod stays. One on another cordoned node may go at any moment."""
        return any(
            each.node == self._node or each.node not in self._workloads.cordoned
            for read in (self._workloads.recent_replicas, self._workloads.replicas)
            for each in read(workload)
            if each.is_ready and each.uid not in self._going
        )

    def _hold_last_ready(self, pod: Object, workload: Workload) -> str:
        if workload.kind in _ALIKE and surge.unshared_volume(pod, self._workloads):
            return ""  # The others share that volume, and cannot start until this Pod has gone.
        others = [each for each in self._workloads.replicas(workload) if each.uid != pod.uid]
        live = [each for each in others if not (each.is_leaving or each.uid in self.evicted)]
        if ready_on := [each.node for each in live if each.is_ready]:
            is_first = max(ready_on) >= self._node or self._has_waited(workload, _TURN_SECONDS)
            return "" if is_first else f"lets {max(ready_on)} evict its Pod of {workload} first"
        last = f"is the last ready Pod of {workload}"
        if starting := [each for each in live if each.is_starting]:
            return f"{last}, and {describe(starting[-1], self._patched)}"
        unscheduled = [each for each in live if not each.node]
        wanted = self._workloads.wanted(workload)
        if workload.uid:  # For all that we know, an unknown kind makes its evicted Pods again.
            wanted = max(wanted, self._survey.baseline_of(workload).ready)
        if (missing := wanted - 1 - (len(live) - len(unscheduled))) <= 0:
            return ""
        if not self._can_come(workload, missing, others):
            return ""
        why = describe(unscheduled[-1]) if unscheduled else "another is yet to be created"
        return f"{last}, and {why}"

    def _can_come(self, workload: Workload, missing: int, others: list[Replica]) -> bool:
        """Says whether a Pod that has no node yet is worth waiting for."""
        # Those that this drain has evicted may need this very node. The rest may need another.
        is_for_another_node = missing >= self._survey.baseline_of(workload).moved
        if workload.uid:
            is_for_another_node = is_for_another_node and any(not e.node for e in others)
        if is_for_another_node and self._workloads.cordoned - {self._node}:
            return True
        if workload in self._waits.unplaced:
            return False
        is_terminating = any(each.is_leaving and each.node == self._node for each in others)
        if is_terminating and workload.kind == "StatefulSet":
            return True  # It makes the Pod again only once that is gone.
        return not self._has_waited(workload, _PLACEMENT_SECONDS)

    def _has_waited(self, workload: Workload, seconds: int) -> bool:
        now = self._workloads.now
        return now >= self._waits.since.setdefault((workload, seconds), now) + seconds
