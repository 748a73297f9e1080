"""The running totals over a rollout's nodes."""

import bisect
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from api.status import NodeStatus
from controller.nodes.state import Availability, Group, NodeState
from controller.store.records import NodePhase


class Turn(NamedTuple):
    """Sorts ready nodes: retries, then starts that made no Job, and unreachable nodes last.

    A node whose Job was refused goes behind the others, or it would hold them all up.
    """

    is_new: bool
    refusals: int
    is_first_try: bool
    is_unreachable: bool
    name: str


@dataclass
class RolloutSummary:
    #: Nodes by `NodeState.status`.
    counts: Counter[NodeStatus | None] = field(default_factory=Counter)
    slots_held: int = 0
    out_of_service: int = 0
    excluded: int = 0
    terminating: int = 0
    #: Nodes that failed in this run, and those that await or run a retry.
    failed_in_run: int = 0
    retrying: int = 0
    #: Nodes that failed in an earlier run, and have no result in this one.
    failed_before: int = 0
    claimed: int = 0
    holding_stages: int = 0
    # These two are by stage: the nodes that use its room, and those that it waits for.
    members: Counter[int] = field(default_factory=Counter)
    unfinished: Counter[int] = field(default_factory=Counter)
    #: Pending nodes that will be ready by themselves, such as after a backoff.
    delayed: Counter[Group] = field(default_factory=Counter)
    # These two are sorted.
    ready: dict[Group, list[Turn]] = field(default_factory=dict)
    timers: list[tuple[float, str]] = field(default_factory=list)
    # These are by node name.
    under_way: dict[str, NodeState] = field(default_factory=dict)
    with_actions: dict[str, NodeState] = field(default_factory=dict)
    needs_live_read: dict[str, NodeState] = field(default_factory=dict)
    skipped: dict[str, NodeState] = field(default_factory=dict)
    blocked: dict[str, NodeState] = field(default_factory=dict)
    in_maintenance: dict[str, NodeState] = field(default_factory=dict)
    # These are as in `Availability`.
    matching: int = 0
    unavailable: set[str] = field(default_factory=set)
    down_after_turn: set[str] = field(default_factory=set)
    control_plane_down: set[str] = field(default_factory=set)

    def count(self, name: str, state: NodeState, turn: Turn | None, run: int, sign: int) -> None:
        """Adds a node to the totals, or with a `sign` of -1 takes it out."""
        failed = state.status == NodeStatus.FAILED
        self.counts[state.status] += sign * bool(state.status)
        self.slots_held += sign * state.holds_slot
        self.out_of_service += sign * state.out_of_service
        self.excluded += sign * state.excluded
        self.terminating += sign * state.terminating
        if failed and state.record.phase is NodePhase.FAILED and state.record.run == run:
            self.failed_in_run += sign
        if state.record.earlier_failure and state.record.phase is NodePhase.PENDING:
            self.failed_before += sign
        if state.availability:
            self._count_availability(name, state.availability, sign)
        self.retrying += sign * (not failed and bool(state.record.reason))
        self.claimed += sign * state.is_claimed
        self._count_in_order(state, turn, sign)
        if state.wake:
            _sort_in(self.timers, (state.wake, name), sign)
        for members, is_member in (
            (self.under_way, state.under_way),
            (self.with_actions, state.deletes or state.adopts or state.actions),
            (self.needs_live_read, state.needs_live_read),
            (self.skipped, state.status == NodeStatus.SKIPPED),
            (self.blocked, state.holds_stage or state.passed_over),
            (self.in_maintenance, state.in_maintenance),
        ):
            if is_member and sign > 0:
                members[name] = state
            elif is_member:
                del members[name]

    def _count_availability(self, name: str, node: Availability, sign: int) -> None:
        self.matching += sign * node.matches
        for names, is_member in (
            (self.unavailable, node.unavailable),
            (self.down_after_turn, node.down_after_turn),
            (self.control_plane_down, node.control_plane_down),
        ):
            if is_member:
                (names.add if sign > 0 else names.remove)(name)

    def _count_in_order(self, state: NodeState, turn: Turn | None, sign: int) -> None:
        group, is_due = state.group, state.status == NodeStatus.PENDING and not state.excluded
        is_unfinished = (
            is_due or state.status == NodeStatus.ACTIVE or state.under_way or state.holds_stage
        )
        self.holding_stages += sign * state.holds_stage
        self.members[state.record.stage] += sign * bool(
            state.status and not state.record.not_needed
        )
        self.unfinished[group.stage] += sign * is_unfinished
        if turn:
            _sort_in(self.ready.setdefault(group, []), turn, sign)
            if not self.ready[group]:
                del self.ready[group]
        elif is_due and not state.passed_over:
            self.delayed[group] += sign


def _sort_in(items: list[Any], item: Any, sign: int) -> None:
    if sign > 0:
        bisect.insort(items, item)
    else:
        del items[bisect.bisect_left(items, item)]
