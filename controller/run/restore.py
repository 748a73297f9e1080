"""An object that has run before, and whose status is missing or comes from a backup.

Nothing tells which of its nodes have run, so none begins. Those in maintenance go on from their
claims.
"""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from api import labels
from api.status import Record
from api.types import DaemonSetJob
from controller import store
from controller.cache.facts import JobFacts
from controller.decision import Change
from controller.maintenance.resume import has_left
from controller.nodes.table import Entry
from controller.run.triggers import trigger_in_spec
from controller.store.records import FINISHED, NodePhase, NodeRecord
from controller.store.run import Run


def original_uid(owner: DaemonSetJob) -> str:
    """Returns the UID of the object that this one is a copy of, if it is a copy."""
    seen = owner.annotations.get(labels.SEEN_ANNOTATION, "")
    return "" if seen == owner.uid else seen


def usable_record(owner: DaemonSetJob) -> Record | None:
    """Returns the stored record, unless it came with a copy and is behind that copy's spec.

    The original may have had the run that this spec asks for. An edit of the copy is a new request.
    """
    record, is_fresh_copy = owner.status.record, original_uid(owner) and owner.generation == 1
    return None if record and is_fresh_copy and trigger_in_spec(owner.spec, record) else record


def has_lost_status(owner: DaemonSetJob, newest: JobFacts | None) -> bool:
    """Says whether an object without a status has run, and its Jobs cannot tell where."""
    if labels.SEEN_ANNOTATION in owner.annotations:
        return True
    # A fresh manifest has found orphans. No Job proves a maintenance, and a TTL removes some.
    has_ttl = owner.job_spec.get("ttlSecondsAfterFinished") is not None
    return bool(newest and newest.revision and (newest.step or has_ttl))


def take_over(
    owner: DaemonSetJob,
    run: Run,
    nodes: Mapping[str, Entry],
    unfinished: int,
    later_jobs: Sequence[str] | None,
) -> Change:
    """Takes a restored status. Its results stand, and its run goes on unless the original's did."""
    run = replace(run, next_tick=None)  # The original may have run a tick that this status awaits.
    would_reopen = run.ran_to_its_end and owner.spec.reopens and unfinished
    if not ((run.is_open or would_reopen) and owner.status.record):
        return Change(run)
    stored = store.decode(owner.status.record)
    steps = {key: record.step for key, record in stored.items() if record.step and record.in_step}
    present = (each.observed.node for each in nodes.values() if each.observed.node)
    went_on = (
        any(each.phase is NodePhase.STARTING for each in stored.values())
        or any(has_left(steps[node.id], node.claim) for node in present if node.id in steps)
        or later_jobs is None
        or _has_other_jobs(owner, nodes, later_jobs)
    )
    if not went_on:
        return Change(run)
    run = replace(run.without_status(), outcome="", completion_time=None)
    return Change(run, reset=dict.fromkeys(steps, NodeRecord()))


def _has_other_jobs(owner: DaemonSetJob, nodes: Mapping[str, Entry], jobs: Iterable[str]) -> bool:
    """Says whether any of these names is that of an unrecorded Job on an unfinished node.

    Only the readable part of a name is compared, since a backup can be restored more than once.
    """
    recorded = set()
    for name, (observed, state, _) in nodes.items():
        if observed.node and state.record.phase not in FINISHED:
            place = name, observed.node.uid, state.record.run, state.record.attempts
            recorded.add(labels.job_name(owner.name, original_uid(owner), *place))
    readable = {name.rpartition("-")[0] for name in recorded}
    return any(job.rpartition("-")[0] in readable and job not in recorded for job in jobs)
