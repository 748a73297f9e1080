"""The states of all of a DaemonSetJob's nodes, kept from one pass to the next."""

import bisect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from api.steps import Step
from controller.cache.cluster import Children
from controller.cache.facts import NodeFacts, Observed
from controller.nodes.eligibility import Placement
from controller.nodes.policy import Policy
from controller.nodes.state import NodeState
from controller.nodes.totals import Totals, Turn
from controller.nodes.view import NodeView
from controller.store.records import NodePhase, NodeRecord

_NO_RECORD = NodeRecord()


class Entry(NamedTuple):
    observed: Observed
    state: NodeState
    turn: Turn | None


class Transition(NamedTuple):
    """Says that a node with a record was evaluated. Its record may be the same as before."""

    id: str
    #: Empty for a deleted node whose name is no longer known.
    name: str
    before: NodeRecord
    state: NodeState
    observed: Observed


class NodeTable:
    """Evaluates only the nodes whose inputs have changed, so that a pass costs what changed.

    Invariant: between calls, every state is what `next_state` gives under `policy`.
    """

    policy: Policy

    def __init__(
        self,
        children: Children,
        placement: Placement,
        records: dict[str, NodeRecord],
        next_state: Callable[[NodeView], NodeState],
    ) -> None:
        self.children, self.placement, self.next_state = children, placement, next_state
        #: The records by node id.
        self.records = records
        #: A node that is no part of the run, and has nothing on it, is left out.
        self.by_name: dict[str, Entry] = {}
        self.totals = Totals()
        #: The names of the deleted nodes that still have a record, by id.
        self._deleted = {each.id: each.name for each in children.owner.status.active_nodes or ()}
        self._now = self._read_at = 0.0
        #: The ids of the records that have changed since the status was last stored.
        self.unstored: set[str] = set()
        #: One of those is a result that is nowhere else, because its Job is deleted.
        self.result_at_risk = False
        self._ended_steps: list[tuple[Step, float]] = []

    def mark_stored(self) -> list[tuple[Step, float]]:
        """Returns the steps that have ended since the last call, with the seconds each took."""
        ended, self._ended_steps = self._ended_steps, []
        self.unstored, self.result_at_risk = set(), False
        return ended

    def catch_up(self, policy: Policy, now: float, read_at: float) -> list[Transition]:
        """Evaluates the nodes that events have marked, and those whose timer or read is over."""
        timers, is_first = self.totals.timers, not self._now
        due = timers[: bisect.bisect(timers, now, key=lambda timer: timer[0])]
        read = self.totals.needs_live_read if read_at != self._read_at else ()
        names = [*self.children.take_changed(), *(name for _, name in due), *read]
        self._now, self._read_at = now, read_at
        return self._update(policy, None if is_first else names)

    def put(self, policy: Policy, records: Mapping[str, NodeRecord]) -> list[Transition]:
        """Takes a policy, and records by node name. They meet the facts that led to them."""
        transitions: list[Transition] = []
        for name, record in records.items():
            entry = self.by_name[name]
            self._replace(entry.state.node_id, record)
            transitions += self._evaluate_name(name, entry.observed)
        return transitions + self._update(policy, ())

    def reset(self, policy: Policy, records: Mapping[str, NodeRecord]) -> list[Transition]:
        """Takes a policy, and records by node id, and then evaluates every node."""
        for key, record in records.items():
            self._replace(key, record)
        return self._update(policy, None)

    def _update(self, policy: Policy, names: Iterable[str] | None) -> list[Transition]:
        if names is None or policy != self.policy:
            transitions = self._evaluate_all(policy)
        else:
            observe = self.children.observe
            transitions = [t for name in names for t in self._evaluate_name(name, observe(name))]
        self.totals.deleted = {}
        return transitions + [self._evaluate_deleted(key) for key in sorted(self._deleted)]

    def _evaluate_all(self, policy: Policy) -> list[Transition]:
        known = self._deleted | {e.state.node_id: name for name, e in self.by_name.items()}
        self.policy, self.by_name, self.totals = policy, {}, Totals()
        names, observe = self.children.names(), self.children.observe
        transitions = [t for name in names for t in self._evaluate_name(name, observe(name))]
        absent = self.records.keys() - {entry.state.node_id for entry in self.by_name.values()}
        if absent:  # A record has no name, but the node's Jobs have.
            jobs = self.children.jobs
            known |= {job.node_id: name for name in names for job in jobs.get(name, ())}
        self._deleted = {key: known.get(key, "") for key in absent}
        return transitions

    def _evaluate_name(self, name: str, observed: Observed) -> Iterator[Transition]:
        node, policy = observed.node, self.policy
        key = node.id if node else ""
        if old := self.by_name.pop(name, None):
            self.totals.count(name, old.state, old.turn, policy.run, -1)
            if old.state.node_id != key and old.state.node_id in self.records:
                self._deleted[old.state.node_id] = name
        before = self.records.get(key, _NO_RECORD)
        is_bare = before is _NO_RECORD and observed == Observed(node)
        if is_bare and not (node and _matters(node, policy)):
            return
        state = self.next_state(NodeView(before, observed, policy, self._now, self._read_at))
        turn = self._turn(node, state.record) if node and state.ready else None
        self.by_name[name] = Entry(observed, state, turn)
        self.totals.count(name, state, turn, policy.run, 1)
        if node and (before is not _NO_RECORD or state.record != before):
            yield self._note(Transition(key, name, before, state, observed))

    def _evaluate_deleted(self, key: str) -> Transition:
        """Drops a deleted node's record once its end is known. Only the run's counts outlive it."""
        name, before = self._deleted[key], self.records[key]
        observed = Observed(None, needs_live_read=bool(self.children.unconfirmed))
        if name:
            observed = self.children.observe(name)
            jobs = tuple(job for job in observed.jobs if job.node_id in (key, ""))
            observed = replace(observed, node=None, jobs=jobs)
        state = self.next_state(NodeView(before, observed, self.policy, self._now, self._read_at))
        transition = self._note(Transition(key, name, before, state, observed))
        if state.under_way:
            self.totals.deleted[key] = state
        else:
            del self._deleted[key]
            self._store(key, _NO_RECORD)
        return transition

    def _turn(self, node: NodeFacts, record: NodeRecord) -> Turn:
        return Turn(
            is_new=not record.reason,
            rejections=self.children.rejections.get(node.name, 0) + record.withdrawn,
            is_first_try=record.phase is not NodePhase.STARTING,
            is_unreachable=bool(node.unreachable_since),
            name=node.name,
        )

    def _note(self, transition: Transition) -> Transition:
        before, after, job = transition.before, transition.state.record, transition.state.job
        self._store(transition.id, after)
        if transition.id in self.unstored and (after.reason or after.phase is NodePhase.SUCCEEDED):
            self.result_at_risk |= job is None or job.deleted is not None
        if before.step and before.in_step and not (after.in_step and after.step is before.step):
            self._ended_steps.append((before.step, max(0, math.ceil(self._now) - before.since)))
        return transition

    def _replace(self, key: str, record: NodeRecord) -> None:
        out_of_service = self.records.get(key, _NO_RECORD).out_of_service
        self._store(key, replace(record, out_of_service=out_of_service))

    def _store(self, key: str, record: NodeRecord) -> None:
        if record == self.records.get(key, _NO_RECORD):
            return
        self.unstored.add(key)
        if record == _NO_RECORD:
            del self.records[key]
        else:
            self.records[key] = record


def _matters(node: NodeFacts, policy: Policy) -> bool:
    """Says whether a node that has no record and no Job needs a state all the same."""
    if node.claim or policy.placement(node).selected:
        return True
    return bool(policy.spec.maintenance) and node.is_control_plane
