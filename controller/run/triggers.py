"""What begins a run: a new template, `runId`, `rerun`, a tick, or a node that comes late."""

from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from api.reasons import Reason
from api.rerun import open_request
from api.spec import Rerun, Spec
from api.status import Record
from api.types import DaemonSetJob
from controller.decision import Change, Event
from controller.nodes.table import NodeTable
from controller.run.reruns import pending_again
from controller.store.run import Run


class NewRun(NamedTuple):
    cause: str
    #: The fields of the run that note the trigger as consumed.
    consumed: dict[str, object]
    #: None if the run is for all nodes.
    rerun: Rerun | None = None


def trigger_in_spec(spec: Spec, record: Record) -> NewRun | None:
    rerun = spec.rerun if spec.rerun and spec.rerun.id != record.rerun_id else None
    rerun_id = rerun.id if rerun else record.rerun_id
    consumed: dict[str, object] = {"run_id": spec.run_id, "rerun_id": rerun_id}
    if spec.run_id != record.run_id:
        return NewRun("runId changed", consumed)
    if (spec.revision != record.revision or record.partly_outdated) and not spec.schedule:
        return NewRun("the template changed", consumed)
    return NewRun(f"rerun {rerun.id}", consumed, rerun) if rerun else None


def asked_for(owner: DaemonSetJob, run: Run) -> NewRun | None:
    """Returns the run that an edit or the `rerun` command asks for, until it has begun."""
    edit = trigger_in_spec(owner.spec, run)
    if (edit is None or edit.rerun) and (request := open_request(owner, run.number)):
        # The new run's number consumes it. The spec's own rerun comes in the next pass.
        return NewRun("a rerun was asked for", {}, request)
    return edit


def begin(new: NewRun, before: Run, stop: Reason | None, nodes: NodeTable, now: datetime) -> Change:
    """Begins the next run. `stop` is why the one before would start no more nodes, if so."""
    spec, number = nodes.policy.spec, _latest_run(before, nodes) + 1
    rerun = None if spec.gang or before.gang else new.rerun  # A rerun takes the whole gang.
    run = replace(before.opened(now), number=number, revision=spec.revision, **new.consumed)
    run = replace(run, failed_and_gone_in_run=0, nodes_lost_in_a_row=0, failed_in_a_row=None)
    run = replace(run, retries=0, furthest_stage=0, domain=None, stopped=False, gang=None)
    if rerun is None or rerun.is_for_all:
        run = replace(run, base=number, partly_outdated=False)
    elif before.number and spec.revision != before.revision:
        run = replace(run, partly_outdated=True)
    if rerun and (rerun.nodes or (rerun.failed_only and before.status_lost)):
        only_from, returns_to = _confinement(before, number, stop)
        run = replace(run, only_from=only_from, returns_to=returns_to)
    else:  # Deleted nodes cannot run again, so only this lets the next run succeed.
        run = replace(run, failed_and_gone=0, nodes_lost=0)
    started = Event(Reason.RUN_STARTED, f"Run {number} started: {new.cause}")
    return Change(run, [started], reset=pending_again(rerun, before, number, nodes))


def without_schedule(run: Run, nodes: NodeTable, now: datetime) -> Change:
    """Forgets a schedule that was removed, and runs the nodes that waited for its first tick."""
    run = replace(run, next_tick=None, schedule="")
    if run.held or (run.number and Reason.SCHEDULED not in (run.outcome, run.returns_to)):
        return Change(run)
    run = replace(run.opened(now), number=max(1, _latest_run(run, nodes)))
    return Change(run, [Event(Reason.RUN_STARTED, f"Run {run.number} started")])


def reopen(run: Run, now: datetime) -> Change:
    message = f"Run {run.number} goes on for nodes that came late"
    return Change(run.opened(now), [Event(Reason.RUN_REOPENED, message)])


def _latest_run(run: Run, nodes: NodeTable) -> int:
    """Returns the highest run number. Jobs and records can be ahead of a status that was lost."""
    newest = nodes.children.newest_job()
    recorded = (record.run for record in nodes.records.values())
    return max(run.number, newest.run if newest else 0, *recorded)


def _confinement(before: Run, number: int, stop: Reason | None) -> tuple[int, str]:
    """Keeps a rerun of named nodes from starting others, unless the run before was about to."""
    if before.status_lost or (before.is_open and not stop):
        return before.only_from, before.returns_to
    if before.is_open and stop:
        return number, stop
    return number, "" if before.ran_to_its_end else before.outcome or Reason.SCHEDULED
