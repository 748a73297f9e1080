"""An object that has run before, and whose status is missing or comes from a backup.

Nothing tells which of its nodes have run, so none begins. Those in maintenance go on from their
claims.
"""

from collections.abc import Callable, Iterable
from typing import Any

from api import labels
from api.reasons import Reason
from api.steps import Step
from api.types import DaemonSetJob
from controller import store
from controller.cache.facts import JobFacts
from controller.maintenance.resume import has_left
from controller.planner.rollout import Judged, Rollout
from controller.store.records import FINISHED, NodePhase, NodeRecord


def original_uid(owner: DaemonSetJob) -> str:
    """The UID of the object that this one is a copy of. Empty if it is no copy."""
    seen = owner.annotations.get(labels.SEEN_ANNOTATION, "")
    return "" if seen == owner.uid else seen


def has_lost_status(owner: DaemonSetJob, newest: JobFacts | None) -> bool:
    """Whether an object without a status has run, and its Jobs cannot tell where."""
    if labels.SEEN_ANNOTATION in owner.annotations:
        return True
    # A fresh manifest has found orphans. No Job proves a maintenance, and a TTL removes some.
    has_ttl = owner.job_spec.get("ttlSecondsAfterFinished") is not None
    return bool(newest and newest.revision and (newest.step or has_ttl))


def has_stale_trigger(owner: DaemonSetJob) -> bool:
    """Whether a copy came with a status that is behind its spec, which makes that status useless.

    The original may have had the run that this spec asks for. An edit of the copy is a new request.
    """
    spec, record = owner.spec, owner.status.record
    if not (record and original_uid(owner) and owner.generation == 1):
        return False
    is_rerun = spec.rerun and spec.rerun.id != record.rerun_id
    is_revised = (spec.revision != record.revision or record.partly_outdated) and not spec.schedule
    return bool(is_rerun or is_revised or spec.run_id != record.run_id)


def lost_status(number: int) -> dict[str, Any]:
    """The fields of a run that starts only the nodes that a later rerun names."""
    return {"only_from": number + 1, "returns_to": Reason.STATUS_LOST}


def has_other_jobs(rollout: Rollout, uid: str, jobs: Iterable[str]) -> bool:
    """Whether any of these names is that of an unrecorded Job on an unfinished node.

    Only the readable part of a name is compared, since a backup can be restored more than once.
    `uid` is that of the object which stored the status.
    """
    recorded = set()
    for name, judged in rollout.nodes.items():
        node, record = judged.observed.node, judged.state.record
        if node and record.phase not in FINISHED:
            place = name, node.uid, record.run, record.attempts
            recorded.add(labels.job_name(rollout.owner.name, uid, *place))
    readable = {name.rpartition("-")[0] for name in recorded}
    return any(job.rpartition("-")[0] in readable and job not in recorded for job in jobs)


def take_over(rollout: Rollout, has_more_jobs: Callable[[], bool]) -> None:
    """Takes a restored status. Its results stand, and its run goes on unless the original's did."""
    rollout.update(next_tick=None)  # The original may have run a tick that this status awaits.
    run = rollout.run
    would_reopen = run.ran_to_its_end and rollout.spec.reopens and rollout.unfinished
    if not ((run.is_open or would_reopen) and rollout.owner.status.record):
        return
    stored = store.decode(rollout.owner.status.record)
    steps = {key: record.step for key, record in stored.items() if record.step and record.in_step}
    nodes = (each for each in rollout.nodes.values() if each.id in steps)
    was_starting = any(each.phase is NodePhase.STARTING for each in stored.values())
    if was_starting or any(_is_past(steps[each.id], each) for each in nodes) or has_more_jobs():
        fields = lost_status(run.number) | {"outcome": "", "completion_time": None}
        rollout.put_all(dict.fromkeys(steps, NodeRecord()), **fields)


def _is_past(step: Step, judged: Judged) -> bool:
    """Whether the node's claim, or the lack of one, shows that it has left this step."""
    claim = judged.observed.node.claim if judged.observed.node else None
    return has_left(step, claim)
