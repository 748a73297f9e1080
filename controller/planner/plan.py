"""The planner: a pure function from a snapshot and the time to what should happen."""

from datetime import UTC, datetime

from api.labels import fingerprint
from api.validation import scaled
from controller.cache.facts import JobFacts, NodeFacts
from controller.planner import run as runs
from controller.planner.node_state import ACTIVE, FAILED, PENDING
from controller.planner.rollout import Fleet
from controller.planner.run import Run
from controller.planner.snapshot import Plan, Snapshot, Start
from controller.planner.status import summarise
from controller.planner.triggers import follow_triggers
from controller.store import v1 as ledger
from controller.store.v1 import Entry

#: Creates or deletes in one pass. It bounds how long one object holds a worker. The events of
#: these writes bring the pass that does the rest.
MOST_WRITES = 500


def plan(snapshot: Snapshot, now: datetime) -> Plan:
    run = Run(snapshot, now)
    _remember(run)
    follow_triggers(run)
    fleet = Fleet(run)
    if _has_late_nodes(run, fleet):
        run.reopen()
        run.notify("RunReopened", f"Run {run.number} goes on for nodes that came late")
        fleet = Fleet(run)
    elif run.record.outcome == runs.COMPLETE and fleet.counts[FAILED]:
        run.note(outcome=runs.NODES_FAILED)  # A Job had failed by the time that it was deleted.
    if run.is_open and (outcome := _stop(run, fleet) or _natural_end(run, fleet)):
        run.end(outcome)
        run.look_again()  # A tick may be waiting for this.
        fleet = Fleet(run)  # Judged in an ended run, unfinished nodes are torn down.
    starts, cleared = _fill_slots(run, fleet)
    deletes = _most_urgent(cleared + fleet.deletes)
    status = summarise(run, fleet, deletes)
    expired = _has_expired(run)
    return Plan(status, starts, deletes, run.notices, expired, run.wake, fleet.in_doubt)


def _remember(run: Run) -> None:
    snapshot = run.snapshot
    if snapshot.checked and not snapshot.invalid:
        run.note(checked=fingerprint(run.spec.job_template))
    if run.record.last_start is None and snapshot.jobs:
        newest = max(job.created for job in snapshot.jobs)
        run.note(last_start=datetime.fromtimestamp(newest, UTC))
    # The stored time was taken before its create was sent, and the interval counts from after.
    if run.spec.start_interval_seconds and snapshot.last_create and run.record.last_start:
        run.note(last_start=max(run.record.last_start, snapshot.last_create))


def _has_late_nodes(run: Run, fleet: Fleet) -> bool:
    wanted = run.spec.new_nodes == "Run" and not run.spec.schedule
    return bool(fleet.unfinished) and wanted and run.ran_to_its_end and run.may_start


def _stop(run: Run, fleet: Fleet) -> str:
    """Why the run must be cut short now. Nodes that all finished in time cannot be."""
    if run.spec.abort and (fleet.unfinished or run.snapshot.invalid or not fleet.desired):
        return runs.ABORTED
    limit = run.spec.active_deadline_seconds
    if limit is None or run.start_time is None:
        return ""
    deadline = run.start_time.timestamp() + limit
    overran = fleet.unfinished or fleet.last_finish > deadline
    return runs.DEADLINE_EXCEEDED if overran and run.passed(deadline) else ""


def _natural_end(run: Run, fleet: Fleet) -> str:
    snapshot = run.snapshot
    under_way = fleet.counts[ACTIVE] or snapshot.in_flight or fleet.in_doubt
    if under_way or snapshot.invalid or not snapshot.checked:
        return ""
    if _over_budget(run, fleet):
        return runs.BUDGET_EXCEEDED
    if not fleet.counts[PENDING]:
        return runs.NODES_FAILED if fleet.counts[FAILED] else runs.COMPLETE
    # The run's own template is gone, and the new one must wait for the next tick.
    return runs.TEMPLATE_CHANGED if run.spec.schedule and _is_outdated(run) else ""


def _over_budget(run: Run, fleet: Fleet) -> bool:
    limit = run.spec.max_failed
    return limit is not None and fleet.spent_budget > scaled(limit, fleet.desired, round_up=False)


def _is_outdated(run: Run) -> bool:
    return run.revision != run.record.revision


def _fill_slots(run: Run, fleet: Fleet) -> tuple[list[Start], list[JobFacts]]:
    """Gives each free slot to a node, which starts or first loses its finished Jobs."""
    starts: list[Start] = []
    cleared: list[JobFacts] = []
    if not run.is_open or not run.may_start or fleet.in_doubt:
        return starts, cleared
    if _is_outdated(run) or _over_budget(run, fleet):
        return starts, cleared
    slots = MOST_WRITES
    if run.spec.max_parallel is not None:
        limit = scaled(run.spec.max_parallel, fleet.desired, round_up=True)
        slots = min(slots, limit - fleet.busy)
    for node in _in_order(fleet)[:slots] if slots > 0 else ():
        if spent := fleet.spent.get(node.name):
            cleared += spent
        elif _interval_has_passed(run):
            starts.append(_start(run, node, fleet.undone.get(node.id)))
    return starts, cleared


def _in_order(fleet: Fleet) -> list[NodeFacts]:
    """A start that came to nothing keeps its turn. Unreachable nodes come last."""
    undone = fleet.undone
    return sorted(
        fleet.ready, key=lambda node: 0 if node.id in undone else 2 if node.unreachable_since else 1
    )


def _interval_has_passed(run: Run) -> bool:
    interval, last = run.spec.start_interval_seconds, run.record.last_start
    return not interval or last is None or run.passed(last.timestamp() + interval)


def _start(run: Run, node: NodeFacts, undone: Entry | None) -> Start:
    """An `undone` start is repeated under its name, and so a refusal costs no status write."""
    if undone is None or run.spec.start_interval_seconds:
        run.note(last_start=datetime.fromtimestamp(run.now, UTC))
    before = run.entries.get(node.id, Entry(ledger.OWED))
    run.retries += undone is None and before.state == ledger.RETRYING
    entry = run.entries[node.id] = undone or Entry(
        ledger.STARTED,
        before.attempts + 1,
        run=run.number,
        reason=before.reason,
        exit_code=before.exit_code,
    )
    return Start(node, entry.run, entry.attempts)


def _most_urgent(deletes: list[JobFacts]) -> list[JobFacts]:
    return sorted(deletes, key=lambda job: job.finished is not None)[:MOST_WRITES]


def _has_expired(run: Run) -> bool:
    ttl = run.spec.ttl_seconds_after_finished
    if ttl is None or run.completion_time is None or run.held or run.snapshot.invalid:
        return False
    return run.passed(run.completion_time.timestamp() + ttl)
