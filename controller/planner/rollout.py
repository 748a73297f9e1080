"""The states of all nodes, with running totals, so that a pass costs what changed."""

import bisect
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from api.reasons import TEARDOWNS, Reason
from api.spec import Spec
from api.status import FailedNode, GangPhase, NodeStatus, Waiting
from api.steps import Step
from api.validation import scaled
from controller.cache.cluster import Children
from controller.cache.facts import JobFacts, NodeFacts, Observed
from controller.maintenance.node_state import next_state
from controller.maintenance.pinning import read_pinned, settings_of
from controller.nodes.eligibility import Placement
from controller.nodes.policy import Policy
from controller.nodes.state import NodeState
from controller.nodes.totals import RolloutSummary, Turn
from controller.nodes.view import NodeView
from controller.planner.run import Event, Inputs, Run, RunReport
from controller.store.records import FINISHED, NodeRecord
from controller.store.records import NodePhase as Phase

#: Without `maxFailed`, a run stops once this many nodes have failed with no success between them.
MOST_FAILURES_IN_A_ROW = 10
_MOST_FAILED_NODES = 20
_NO_RECORD = NodeRecord()


class Judged(NamedTuple):
    observed: Observed
    state: NodeState
    turn: Turn | None

    @property
    def id(self) -> str:
        """Empty if no Node has this name."""
        return self.observed.node.id if self.observed.node else ""

    @property
    def labels(self) -> Mapping[str, str]:
        return self.observed.node.labels if self.observed.node else {}


class Result(NamedTuple):
    name: str
    observed: Observed
    state: NodeState
    #: It has only just come about, and was not read from the status.
    is_new: bool


class Rollout:
    """Built from the stored status, and then kept up to date by `observe` and `update`.

    Invariant: between calls, every state is what `next_state` gives for the present run.
    """

    def __init__(
        self,
        children: Children,
        placement: Placement,
        run: Run,
        records: dict[str, NodeRecord],
    ) -> None:
        owner = children.owner
        self.children, self.owner, self.spec, self.run = children, owner, owner.spec, run
        self.revision = owner.spec.revision
        self.template_hash = owner.spec.template_hash
        self.settings = settings_of(owner.spec)
        #: By node id.
        self.records = records
        self.failed_nodes = {each.id: each for each in owner.status.failed_nodes or ()}
        #: By node name. A node that is no part of the run, and has nothing on it, is left out.
        self.nodes: dict[str, Judged] = {}
        self.summary = RolloutSummary()
        #: The ids of deleted nodes whose last Job is not accounted for yet, with their names.
        self.deleted: dict[str, str] = {}
        #: Their states, by id. They are in no total of the summary.
        self.deleted_states: dict[str, NodeState] = {}
        #: The latest end among the results that were recorded.
        self.last_finish = 0.0
        #: The summary's members and blocked nodes when the nodes were last given their stages.
        self.assigned: tuple[Counter[int], set[str]] | None = None
        #: Why no node can begin, by the last plan.
        self.waiting: Waiting | None = None
        # What has happened since the status was last stored.
        self.events: list[Event] = []
        self.unstored: set[str] = set()
        self.vanished: list[str] = []
        self.repeated: list[str] = []
        self.ended_steps: list[tuple[Step, float]] = []
        #: A result is nowhere but here, because its Job is deleted.
        self.result_at_risk = False
        # What has yet to be taken for the reports. The first is by node id.
        self.results: dict[str, Result] = {}
        self.earlier_runs: list[RunReport] = []
        #: The gang's members that are gone without having succeeded, with their last records.
        self.lost_members: list[tuple[str, NodeRecord]] = []
        self.placement = placement
        self._policy: Policy | None = None
        self._read_at = 0.0
        self._saw_success = False
        #: The successes and first failures that have yet to be counted in a row: the time, whether
        #: it is a success, and whether it is that of a retry.
        self._new_results: list[tuple[float, bool, bool]] = []

    def observe(self, inputs: Inputs, now: datetime) -> None:
        """Judges the nodes that events have marked, and those whose timer or live read is over."""
        self.inputs, self.now, self.time = inputs, now.timestamp(), now
        timers = self.summary.timers
        due = timers[: bisect.bisect(timers, self.now, key=lambda timer: timer[0])]
        read = self.summary.needs_live_read if inputs.read_at != self._read_at else ()
        self._read_at = inputs.read_at
        self._judge([*self.children.take_changed(), *(name for _, name in due), *read])

    def update(self, **fields: Any) -> None:
        self.run = replace(self.run, **fields)
        self._judge(())

    def put(self, name: str, record: NodeRecord) -> None:
        judged = self.nodes[name]
        self._put(judged.id, record)
        self._judge_name(name, judged.observed, self.current_policy())

    def end(self, outcome: str) -> None:
        ending: dict[str, Any] = {"ended_generation": self.owner.generation}
        ending["completion_time"] = None if outcome == Reason.STATUS_LOST else self.stamp
        if not self.run.status_lost:
            ending |= {"only_from": 0, "returns_to": ""}
        gang = self.run.gang
        if gang and gang.phase in (GangPhase.RUNNING, GangPhase.RETRYING):
            gang = replace(gang, phase=GangPhase.FAILED, retry_time=None)
        self.update(outcome=outcome, gang=gang, **ending)

    def put_all(self, records: Mapping[str, NodeRecord], **fields: Any) -> None:
        """Changes the run and these records, by node id, before any node is judged by them."""
        self.run = replace(self.run, **fields)
        for key, record in records.items():
            out_of_service = self.records.get(key, _NO_RECORD).out_of_service
            self._put(key, replace(record, out_of_service=out_of_service))
        self.failed_nodes = {
            key: failure
            for key, failure in self.failed_nodes.items()
            if self.records.get(key, _NO_RECORD).phase is Phase.FAILED
        }
        self._policy = None
        self._judge(())

    def mark_stored(self) -> None:
        self.events, self.vanished, self.repeated, self.ended_steps = [], [], [], []
        self.unstored, self.result_at_risk = set(), False

    @property
    def stamp(self) -> datetime:
        """Status times have whole seconds."""
        return self.time.replace(microsecond=0)

    @property
    def may_start(self) -> bool:
        """Whether the spec lets anything begin, be it a run or a Job."""
        usable = self.inputs.checked and not self.inputs.problems
        return usable and not self.spec.suspend and not self.spec.abort

    @property
    def may_begin_run(self) -> bool:
        is_busy = self.summary.in_maintenance or self.run.gang_phase == GangPhase.RUNNING
        return self.may_start and not is_busy

    @property
    def takes_late_nodes(self) -> bool:
        return self.spec.reopens and not self.run.gang and self.may_start

    @property
    def pinned(self) -> Spec:
        """The settings that the nodes in maintenance began with."""
        return read_pinned(self.run.pinned) if self.run.pinned else self.settings

    @property
    def failed(self) -> int:
        return self.summary.counts[NodeStatus.FAILED] + self.run.failed_and_gone

    @property
    def desired(self) -> int:
        counts = self.summary.counts
        return counts.total() - counts[NodeStatus.SKIPPED] + self.run.failed_and_gone

    @property
    def pending(self) -> int:
        """The nodes that this run has yet to start."""
        summary = self.summary
        return (
            summary.counts[NodeStatus.PENDING]
            - summary.excluded
            + summary.holding_stages * self.run.is_open
        )

    @property
    def unfinished(self) -> int:
        return self.pending + self.summary.counts[NodeStatus.ACTIVE] + len(self.deleted)

    @property
    def failed_in_run(self) -> int:
        return self.summary.failed_in_run + self.run.failed_and_gone_in_run

    @property
    def lost_too_many(self) -> bool:
        run, nodes = self.run, self.desired + self.run.nodes_lost + len(self.deleted)
        budget = self.scaled_limit(self.spec.failure_budget, nodes, round_up=False)
        return run.nodes_lost_in_a_row > budget

    @property
    def keeps_failing(self) -> bool:
        """Whether the default limit on failures in a row is reached."""
        in_a_row = self.run.failed_in_a_row or 0
        return in_a_row >= MOST_FAILURES_IN_A_ROW and self.spec.failure_budget is None

    @property
    def failed_too_often(self) -> bool:
        """Whether that limit stops the run, since no retry is left that could succeed."""
        return self.keeps_failing and bool(self.pending) and not self.summary.retrying

    def scaled_limit(self, limit: int | str | None, nodes: int, *, round_up: bool) -> float:
        """A limit of the spec, as a number of nodes."""
        if limit is None or self.inputs.problems:
            return math.inf
        return scaled(limit, nodes, round_up=round_up)

    def _judge(self, names: Iterable[str]) -> None:
        policy = self.current_policy()
        if rebuild := policy != self._policy:
            self.deleted |= {judged.id: name for name, judged in self.nodes.items()}
            self._policy, self.nodes, self.summary = policy, {}, RolloutSummary()
            names = self.children.names()
        for name in names:
            self._judge_name(name, self.children.observe(name), policy)
        if rebuild:
            present = {each.id for each in self.nodes.values()}
            known = {each.id: each.name for each in self.owner.status.active_nodes or ()}
            known |= self.deleted
            self.deleted = {key: known.get(key, "") for key in self.records.keys() - present}
            for name in names:
                self._name_deleted(name)
        self._restart_count_of_losses()
        self.deleted_states = {}
        for key in sorted(self.deleted):
            self._judge_deleted(key, policy)
            self._restart_count_of_losses()
        if self._new_results:
            self._count_failures_in_a_row()

    def _count_failures_in_a_row(self) -> None:
        """In the order of their times: after a restart, many results come at once."""
        results, self._new_results = sorted(self._new_results, key=lambda each: each[0]), []
        for _, succeeded, is_retry in results:
            if not succeeded:
                self.run = replace(self.run, failed_in_a_row=(self.run.failed_in_a_row or 0) + 1)
            elif self.run.failed_in_a_row and (is_retry or not self.failed_too_often):
                self.run = replace(self.run, failed_in_a_row=None)

    def _restart_count_of_losses(self) -> None:
        """After a success. It waits until the totals are whole, as a percentage needs them."""
        if self._saw_success and not self.lost_too_many:
            self.run = replace(self.run, nodes_lost_in_a_row=0)
        self._saw_success = False

    def _judge_name(self, name: str, observed: Observed, policy: Policy) -> None:
        node = observed.node
        key = node.id if node else ""
        if old := self.nodes.pop(name, None):
            self.summary.count(name, old.state, old.turn, policy.run, -1)
            if old.id != key and old.id in self.records:
                self.deleted[old.id] = name
        record = self.records.get(key, _NO_RECORD)
        is_bare = record is _NO_RECORD and observed == Observed(node)
        if is_bare and not (node and _matters(node, policy)):
            return
        state = next_state(NodeView(record, observed, policy, self.now, self._read_at))
        turn = None
        if node:
            self._record(key, name, record, state, observed)
            if state.ready:
                turn = Turn(
                    is_new=not state.record.reason,
                    refusals=self.children.refusals.get(name, 0) + state.record.withdrawn,
                    is_first_try=state.record.phase is not Phase.STARTING,
                    is_unreachable=bool(node.unreachable_since),
                    name=name,
                )
        self.nodes[name] = Judged(observed, state, turn)
        self.summary.count(name, state, turn, policy.run, 1)

    def _name_deleted(self, name: str) -> None:
        """A record has no name, but the node's Jobs have."""
        for job in self.children.jobs.get(name, ()) if self.deleted else ():
            if job.node_id in self.deleted:
                self.deleted[job.node_id] = name

    def _judge_deleted(self, key: str, policy: Policy) -> None:
        """A deleted node's record is dropped once its end is known. Only counts outlive it."""
        name, record, run = self.deleted[key], self.records[key], self.run
        observed = Observed(None, needs_live_read=bool(self.children.unconfirmed))
        if name:
            observed = self.children.observe(name)
            jobs = tuple(job for job in observed.jobs if job.node_id in (key, ""))
            observed = replace(observed, node=None, jobs=jobs)
        state = next_state(NodeView(record, observed, policy, self.now, self._read_at))
        self._record(key, name, record, state, observed)
        if state.under_way:
            self.deleted_states[key] = state
            return
        del self.deleted[key]
        self._put(key, _NO_RECORD)
        if record.member and state.record.phase is not Phase.SUCCEEDED:
            self.lost_members.append((name, state.record))
        if state.record.phase is Phase.FAILED:
            in_run = run.failed_and_gone_in_run + (state.record.run == run.number)
            counts = {"failed_and_gone": run.failed_and_gone + 1, "failed_and_gone_in_run": in_run}
            self.run = replace(run, **counts)
        elif state.record.phase is Phase.LOST:
            in_a_row = run.nodes_lost_in_a_row + 1
            self.run = replace(run, nodes_lost=run.nodes_lost + 1, nodes_lost_in_a_row=in_a_row)
            message = f"{f'Node {name}' if name else 'A node'} was deleted while its Pod ran"
            self.events.append(Event("NodeLost", message, warning=True))

    def _record(
        self, key: str, name: str, before: NodeRecord, state: NodeState, observed: Observed
    ) -> None:
        after, job = state.record, state.job
        self._put(key, after)
        if after.phase in (*FINISHED, Phase.LOST):
            untaken = self.results.get(key)
            is_new = after.phase is not before.phase or bool(untaken and untaken.is_new)
            self.results[key] = Result(name, observed, state, is_new)
        if after.vanished > before.vanished:
            self.vanished.append(name)
        if after.phase is not before.phase and self.spec.failure_budget is None:
            self._note_result(before, after, job)
        if before.in_step:
            self._record_step(before, after)
        elif job and job.finished and after.phase is not before.phase:
            self.last_finish = max(self.last_finish, job.finished)
            self._saw_success |= after.phase is Phase.SUCCEEDED
        if key in self.unstored and (after.reason or after.phase is Phase.SUCCEEDED):
            self.result_at_risk |= job is None or job.deleted is not None
        if state.status == NodeStatus.FAILED and name:
            known = self.failed_nodes.get(key)
            says_more = (
                known is not None and known.reason == Reason.BACKOFF_LIMIT_EXCEEDED != state.reason
            )
            if says_more or (known is None and len(self.failed_nodes) < _MOST_FAILED_NODES):
                self.failed_nodes[key] = FailedNode(name, state.reason, state.message, key)
        elif after.earlier_failure and state.status != NodeStatus.FAILED:
            self.failed_nodes.pop(key, None)

    def _note_result(self, before: NodeRecord, after: NodeRecord, job: JobFacts | None) -> None:
        succeeded = after.phase is Phase.SUCCEEDED
        failed = after.phase is Phase.LOST or bool(after.reason and not before.reason)
        if (succeeded or failed) and self.run.is_open and not after.member:
            self._new_results.append(
                ((job and job.finished) or self.now, succeeded, bool(before.reason))
            )

    def _record_step(self, before: NodeRecord, after: NodeRecord) -> None:
        if before.step and (after.step is not before.step or not after.in_step):
            self.ended_steps.append((before.step, max(0, math.ceil(self.now) - before.since)))
        if before.phase is Phase.RETRYING and after.attempts > before.attempts:
            self.run = replace(self.run, retries=self.run.retries + 1)
        if not after.in_step:
            self.last_finish = self.now

    def _put(self, key: str, record: NodeRecord) -> None:
        if record == self.records.get(key, _NO_RECORD):
            return
        self.unstored.add(key)
        if record == _NO_RECORD:
            del self.records[key]
        else:
            self.records[key] = record

    def current_policy(self) -> Policy:
        run, inputs, spec, pinned = self.run, self.inputs, self.spec, self.pinned
        # Labels that were edited along with a trigger describe the next run's work.
        is_this_runs = (self.revision, spec.run_id) == (run.revision, run.run_id)
        return Policy(
            spec=spec,
            placement=self.placement,
            job_ttl=None if inputs.problems else self.owner.job_spec.get("ttlSecondsAfterFinished"),
            may_clean_up=inputs.may_clean_up,
            invalid=bool(inputs.problems),
            caught_up=inputs.caught_up,
            process=inputs.process,
            run=run.number,
            is_open=run.is_open,
            starts_nodes=run.is_open and self.may_start,
            teardown=run.outcome if run.outcome in TEARDOWNS else "",
            base=run.base,
            revision=run.revision,
            run_id=run.run_id,
            only_from=run.only_from,
            owner=self.owner.key,
            uid=self.owner.uid,
            pinned=pinned,
            on_success=spec.on_success if is_this_runs else None,
            may_claim=bool(pinned.maintenance)
            and pinned == self.settings
            and run.is_open
            and self.may_start
            and not (run.held or run.stopped),
            control_plane_down=run.control_plane_down,
            status_lost=run.status_lost,
            reopens=run.ran_to_its_end and self.takes_late_nodes,
            started=inputs.started,
            gang_phase=run.gang_phase,
            gang_attempt=run.gang.attempt if run.gang else 0,
        )


def _matters(node: NodeFacts, policy: Policy) -> bool:
    """Whether a node that has no record and no Job needs a state all the same."""
    if node.claim or policy.placement(node).selected:
        return True
    return bool(policy.spec.maintenance) and node.is_control_plane
