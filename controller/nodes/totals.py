"""The running totals over a DaemonSetJob's nodes, so that no pass has to look at all of them."""

import bisect
import heapq
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from api.status import NodeStatus
from api.steps import Step
from controller.nodes.state import Group, NodeState
from controller.store.records import NodePhase

_NAMED = 3


class Turn(NamedTuple):
    """Sorts ready nodes: retries, then starts that made no Job, and unreachable nodes last.

    A node whose Job was rejected goes behind the others, or it would hold them all up.
    """

    is_new: bool
    rejections: int
    is_first_try: bool
    is_unreachable: bool
    name: str


@dataclass
class Totals:
    counts: Counter[NodeStatus] = field(default_factory=Counter)
    slots_held: int = 0
    out_of_service: int = 0
    excluded: int = 0
    terminating: int = 0
    holding_stages: int = 0
    #: The nodes that failed in this run, and those that await or run a retry.
    failed_in_run: int = 0
    retrying: int = 0
    #: The nodes that failed in an earlier run, and have no result in this one.
    failed_before: int = 0
    # These two are by stage: the nodes that use its room, and those that it waits for.
    members: Counter[int] = field(default_factory=Counter)
    unfinished: Counter[int] = field(default_factory=Counter)
    #: The pending nodes that will be ready by themselves, such as after a backoff.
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
    claimed: dict[str, NodeState] = field(default_factory=dict)
    in_maintenance: dict[str, NodeState] = field(default_factory=dict)
    #: By the run of their script, the nodes whose maintenance has passed `Run`.
    patched: dict[int, set[str]] = field(default_factory=dict)
    # These are as in `Availability`.
    matching: int = 0
    unavailable: dict[str, NodeState] = field(default_factory=dict)
    down_after_turn: dict[str, NodeState] = field(default_factory=dict)
    control_plane_down: dict[str, NodeState] = field(default_factory=dict)
    control_plane_at_work: dict[str, NodeState] = field(default_factory=dict)
    #: By id, the deleted nodes whose last Job is not accounted for. They are in no other total.
    deleted: dict[str, NodeState] = field(default_factory=dict)

    def count(self, name: str, state: NodeState, turn: Turn | None, run: int, sign: int) -> None:
        """Adds a node to the totals, or with a `sign` of -1 takes it out."""
        record, status, availability = state.record, state.status, state.availability
        if status:
            self.counts[status] += sign
            self.members[record.stage] += 0 if record.not_needed else sign
        self.slots_held += sign if state.holds_slot else 0
        self.out_of_service += sign if state.out_of_service else 0
        self.excluded += sign if state.excluded else 0
        self.terminating += sign * state.terminating
        self.holding_stages += sign if state.holds_stage else 0
        if record.reason and status is not NodeStatus.FAILED:
            self.retrying += sign
        if record.run == run and record.phase is NodePhase.FAILED:
            self.failed_in_run += sign
        if record.earlier_failure and record.phase is NodePhase.PENDING:
            self.failed_before += sign
        if availability and availability.matches:
            self.matching += sign
        if record.step and Step.RUN.is_before(record.step) and not record.not_needed:
            patched = self.patched.setdefault(record.run, set())
            (patched.add if sign > 0 else patched.discard)(name)
            if not patched:
                del self.patched[record.run]
        if state.wake:
            _sort_in(self.timers, (state.wake, name), sign)
        self._count_in_order(state, turn, sign)
        for members, is_member in (
            (self.under_way, state.under_way),
            (self.with_actions, state.deletes or state.adopts or state.actions),
            (self.needs_live_read, state.needs_live_read),
            (self.skipped, status is NodeStatus.SKIPPED),
            (self.blocked, state.holds_stage or state.passed_over),
            (self.claimed, state.is_claimed),
            (self.in_maintenance, state.in_maintenance),
            (self.unavailable, availability and availability.unavailable),
            (self.down_after_turn, availability and availability.down_after_turn),
            (self.control_plane_down, availability and availability.control_plane_down),
            (self.control_plane_at_work, availability and availability.control_plane_at_work),
        ):
            if is_member and sign > 0:
                members[name] = state
            elif is_member:
                del members[name]

    def _count_in_order(self, state: NodeState, turn: Turn | None, sign: int) -> None:
        group, is_due = state.group, state.status is NodeStatus.PENDING and not state.excluded
        if is_due or state.under_way or state.holds_stage or state.status is NodeStatus.ACTIVE:
            self.unfinished[group.stage] += sign
        if turn:
            _sort_in(self.ready.setdefault(group, []), turn, sign)
            if not self.ready[group]:
                del self.ready[group]
        elif is_due and not state.passed_over:
            self.delayed[group] += sign


def first_few(names: Collection[str]) -> list[str]:
    """Returns as many of these names as a message shows."""
    return heapq.nsmallest(_NAMED, names)


def listing(items: Sequence[str], total: int) -> str:
    """Returns a list for a message, such as "a, b, c and 4 more"."""
    shown = items[:_NAMED]
    return ", ".join(shown) + (f" and {total - len(shown)} more" if total > len(shown) else "")


def some_of(names: Collection[str]) -> str:
    return listing(first_few(names), len(names))


def _sort_in(items: list[Any], item: Any, sign: int) -> None:
    if sign > 0:
        bisect.insort(items, item)
    else:
        del items[bisect.bisect_left(items, item)]
