"""Builds a rollout from the stored status or, where there is none, from the Jobs that remain."""

from datetime import UTC, datetime

from msgspec.structs import replace

from api.reasons import Reason
from api.rerun import last_request
from api.status import GangPhase, GangStatus
from api.types import DaemonSetJob
from controller import store
from controller.cache.cluster import Children
from controller.cache.facts import JobFacts, Trigger
from controller.nodes.eligibility import Placement
from controller.planner.gang import members_of, objects_of
from controller.planner.reruns import reset_nodes
from controller.planner.restore import has_lost_status, has_stale_trigger, lost_status
from controller.planner.rollout import Rollout
from controller.planner.run import Event, Inputs, Run
from controller.store.records import NodePhase, NodeRecord


def load(children: Children, placement: Placement, inputs: Inputs, now: datetime) -> Rollout:
    """Judges every node. Raises `UnreadableStatus`."""
    owner = children.owner
    if record := None if has_stale_trigger(owner) else owner.status.record:
        run, records = Run.stored_in(owner.status, record), store.decode(record)
    else:
        run, records = _first_run(owner, children.newest_job()), {}
    if any(each.reason == Reason.CREATE_REFUSED for each in owner.status.conditions or ()):
        # These starts are known to have made no Job, so they are as good as this process's own.
        records |= {
            key: replace(each, process=inputs.process)
            for key, each in records.items()
            if each.phase is NodePhase.STARTING
        }
    rollout = Rollout(children, placement, run, records)
    if record is None:
        rollout.failed_nodes.clear()
    rollout.observe(inputs, now)
    if record is None and run.gang and len(members_of(rollout)) < run.gang.size:
        rollout.lost_members.append(("", NodeRecord(NodePhase.LOST)))
    if record is None and run.number:
        if not run.status_lost:
            rollout.events.append(Event("RunStarted", f"Run {run.number} started"))
        rerun = None if owner.spec.maintenance else owner.spec.rerun
        if rerun and rerun.id == run.rerun_id and _was_begun_by_its_rerun_id(rollout):
            reset_nodes(rollout, rerun)  # Their earlier Jobs do not count.
    return rollout


def _was_begun_by_its_rerun_id(rollout: Rollout) -> bool:
    """A run that the `rerun` command asks for keeps the id of the run before it."""
    run = rollout.run
    jobs = (job for each in rollout.nodes.values() for job in each.observed.jobs)
    earlier = {job.trigger.rerun_id for job in jobs if job.trigger and job.run < run.number}
    return run.number > run.base and run.rerun_id not in earlier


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
    trigger = Trigger(base, spec.run_id, rerun_id)
    trigger = (newest and newest.trigger) or trigger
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
        run = replace(run, number=number, **lost_status(number))
    return _with_gang(run, owner, newest) if newest and newest.member and run.number else run


def _with_gang(run: Run, owner: DaemonSetJob, job: JobFacts) -> Run:
    """The Job's attempt goes on, or ends as its members' Jobs have."""
    return replace(
        run,
        gang=GangStatus(GangPhase.RUNNING, job.attempt, job.gang_size, run.last_start),
        gang_objects=(objects_of(owner, job.run, job.attempt),),
        retries=job.attempt - 1,
    )
