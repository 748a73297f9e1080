"""The planner: a pure function from a snapshot and the time to what should happen."""

from datetime import UTC, datetime

from api._names import fingerprint
from api._validation import scaled
from controller import _ledger as ledger
from controller import _run as runs
from controller._facts import JobFacts, NodeFacts
from controller._fleet import Fleet
from controller._ledger import Entry
from controller._run import Run
from controller._site import ACTIVE, FAILED, PENDING
from controller._snapshot import Plan, Snapshot, Start
from controller._summary import summarise
from controller._triggers import follow_triggers

#: Creates or deletes in one pass. It bounds how long one object holds a worker.
MOST_WRITES = 500
_DOUBTFUL = (ledger.STARTED, ledger.REPLACING)


def plan(snapshot: Snapshot, now: datetime) -> Plan:
    run = Run(snapshot, now)
    _remember(run)
    follow_triggers(run)
    fleet = Fleet(run)
    _reopen_for_late_nodes(run, fleet)
    if run.is_open and (outcome := _stop(run, fleet) or _natural_end(run, fleet)):
        run.end(outcome)
        run.look_again()  # A tick may be waiting for this.
        fleet = Fleet(run)  # Judged in an ended run, unfinished nodes are torn down.
    starts, cleared = _fill_slots(run, fleet)
    deletes = _most_urgent(run, cleared + fleet.deletes)
    status = summarise(run, fleet, deletes)
    return Plan(status, starts, deletes, run.notices, _has_expired(run), run.wake)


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


def _reopen_for_late_nodes(run: Run, fleet: Fleet) -> None:
    late = fleet.counts[PENDING] or fleet.counts[ACTIVE]
    wanted = run.spec.new_nodes == "Run" and not run.spec.schedule
    if late and wanted and run.ran_to_its_end and run.may_start:
        run.reopen()
        run.notify("RunReopened", f"Run {run.number} goes on for nodes that came late")


def _stop(run: Run, fleet: Fleet) -> str:
    """Why the run must be cut short now. Nodes that all finished in time cannot be."""
    unfinished = fleet.counts[PENDING] or fleet.counts[ACTIVE]
    if run.spec.abort and (unfinished or run.snapshot.invalid or not fleet.desired):
        return runs.ABORTED
    limit = run.spec.active_deadline_seconds
    if limit is None or run.start_time is None:
        return ""
    deadline = run.start_time.timestamp() + limit
    overran = unfinished or fleet.last_finish > deadline
    return runs.DEADLINE_EXCEEDED if overran and run.passed(deadline) else ""


def _natural_end(run: Run, fleet: Fleet) -> str:
    snapshot = run.snapshot
    if fleet.counts[ACTIVE] or snapshot.in_flight or snapshot.invalid or not snapshot.checked:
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
    if not (run.is_open and run.may_start) or _is_outdated(run) or _over_budget(run, fleet):
        return starts, cleared
    slots = len(fleet.ready)
    if run.spec.max_parallel is not None:
        limit = scaled(run.spec.max_parallel, fleet.desired, round_up=True)
        slots = min(slots, max(0, limit - fleet.busy))
    if slots > MOST_WRITES:
        slots = MOST_WRITES
        run.look_again()
    for node in _in_order(run, fleet.ready)[:slots] if slots else ():
        if spent := fleet.spent.get(node.name):
            cleared += spent
        elif _interval_has_passed(run):
            starts.append(_start(run, node))
    return starts, cleared


def _in_order(run: Run, ready: list[NodeFacts]) -> list[NodeFacts]:
    """A node whose Job may exist unseen keeps its slot. Unreachable nodes come last."""
    doubtful = {key for key, entry in run.entries.items() if entry.state in _DOUBTFUL}
    return sorted(
        ready, key=lambda node: 0 if node.id in doubtful else 2 if node.unreachable_since else 1
    )


def _interval_has_passed(run: Run) -> bool:
    interval, last = run.spec.start_interval_seconds, run.record.last_start
    return not interval or last is None or run.passed(last.timestamp() + interval)


def _start(run: Run, node: NodeFacts) -> Start:
    entry = run.entries.get(node.id, Entry(ledger.OWED))
    doubtful = entry.state in _DOUBTFUL
    if entry.state != ledger.STARTED or run.spec.start_interval_seconds:
        run.note(last_start=datetime.fromtimestamp(run.now, UTC))
    if entry.state != ledger.STARTED:  # Otherwise it is the same Job again, under the same name.
        run.retries += entry.state == ledger.RETRYING
        entry = run.entries[node.id] = Entry(ledger.STARTED, entry.attempts + 1, run=run.number)
    return Start(node, entry.run, entry.attempts, doubtful)


def _most_urgent(run: Run, deletes: list[JobFacts]) -> list[JobFacts]:
    if len(deletes) > MOST_WRITES:
        run.look_again()
    return sorted(deletes, key=lambda job: job.finished is not None)[:MOST_WRITES]


def _has_expired(run: Run) -> bool:
    ttl = run.spec.ttl_seconds_after_finished
    if ttl is None or run.completion_time is None or run.held or run.snapshot.invalid:
        return False
    return run.passed(run.completion_time.timestamp() + ttl)
