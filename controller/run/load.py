"""Reads a run from the stored status or, where there is none, from the Jobs that remain."""

from datetime import UTC, datetime

from msgspec.structs import replace

from api.reasons import Reason
from api.rerun import last_request
from api.types import DaemonSetJob
from controller import store
from controller.cache.cluster import Children
from controller.cache.facts import JobFacts, Trigger
from controller.decision import Change, Event
from controller.gang.attempts import from_job
from controller.maintenance.node_state import next_state
from controller.nodes.eligibility import Placement
from controller.nodes.table import NodeTable
from controller.run.reruns import pending_again
from controller.run.restore import has_lost_status, usable_record
from controller.store.records import NodePhase
from controller.store.run import Run


def load(children: Children, placement: Placement, process: int = 0) -> tuple[Run, NodeTable]:
    """Returns what `decide` begins with. Raises `UnreadableStatus`."""
    owner = children.owner
    if record := usable_record(owner):
        run, records = Run.stored_in(owner.status, record), store.decode(record)
    else:
        run, records = _first_run(owner, children.newest_job()), {}
    if any(each.reason == Reason.CREATE_REFUSED for each in owner.status.conditions or ()):
        # These starts are known to have made no Job, so they are as good as this process's own.
        starts = {k: r for k, r in records.items() if r.phase is NodePhase.STARTING and not r.step}
        records |= {key: replace(record, process=process) for key, record in starts.items()}
    return replace(run, is_loaded=True), NodeTable(children, placement, records, next_state)


def announce_first_run(owner: DaemonSetJob, run: Run, nodes: NodeTable) -> Change:
    """Completes a run that was loaded without a status, once its nodes have been evaluated."""
    events = [] if run.status_lost else [Event(Reason.RUN_STARTED, f"Run {run.number} started")]
    rerun = None if owner.spec.maintenance else owner.spec.rerun
    if not (rerun and rerun.id == run.rerun_id and run.number > run.base):
        return Change(run, events)
    jobs = (job for each in nodes.by_name.values() for job in each.observed.jobs)
    if any(j.trigger and j.trigger.rerun_id == rerun.id and j.run < run.number for j in jobs):
        return Change(run, events)  # The `rerun` command began it, and that keeps the earlier id.
    # The earlier Jobs of the nodes that the rerun is for do not count.
    return Change(run, events, reset=pending_again(rerun, run, run.number, nodes))


def _first_run(owner: DaemonSetJob, newest: JobFacts | None) -> Run:
    """Goes on with the run of the newest Job. Where the spec has changed since, that is a trigger.

    What an object is created with is no trigger, and a schedule always waits for its next tick.
    """
    spec, number = owner.spec, newest.run if newest else 1
    if newest and newest.step:
        number += 1  # Nodes that begin again need other names for their Jobs.
    request = last_request(owner)
    if request and request.after_run >= number:  # Its run may have begun, and has left no Job.
        number, newest = request.after_run + 1, None
    rerun_id = spec.rerun.id if spec.rerun else ""
    # A Job of version 1 does not say what began its run. If anything may have, earlier ones lapse.
    ran_all_again = spec.run_id or (spec.rerun and spec.rerun.is_for_all)
    base = number if ran_all_again or spec.schedule or request else 1
    trigger = (newest and newest.trigger) or Trigger(base, spec.run_id, rerun_id)
    run = Run(
        number=0 if spec.schedule else number,
        base=max(1, trigger.base),
        revision=(not spec.schedule and newest and newest.revision) or spec.revision,
        run_id=spec.run_id if spec.schedule else trigger.run_id,
        rerun_id=rerun_id if spec.schedule else trigger.rerun_id,
        last_tick=datetime.fromtimestamp(trigger.tick, UTC) if trigger.tick else None,
        last_start=datetime.fromtimestamp(newest.created, UTC) if newest else None,
        start_time=None if spec.schedule else owner.status.start_time,
    )
    if has_lost_status(owner, newest):
        run = replace(run, number=number).without_status()
    return from_job(owner, run, newest) if newest and newest.member and run.number else run
