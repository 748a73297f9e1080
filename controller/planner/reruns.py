"""Which nodes a new run is for, and what their records keep of the run before."""

from typing import Any

from msgspec.structs import replace

from api.claim import Claim
from api.reasons import Reason
from api.spec import Rerun
from api.steps import Step
from controller.maintenance.resume import failed_step, has_done_its_work, was_put_back
from controller.planner.rollout import Rollout
from controller.store.records import NodePhase as Phase
from controller.store.records import NodeRecord


def reset_nodes(rollout: Rollout, rerun: Rerun | None, **fields: Any) -> None:
    """Makes the nodes that `rerun` chooses, or all, pending again in a run with these fields."""
    nodes = [each.observed.node for each in rollout.nodes.values() if each.observed.node]
    claims = {n.id: n.claim for n in nodes if n.claim and n.claim.owner == rollout.owner.key}
    if rerun is None or rerun.is_for_all:
        ids, run = rollout.records.keys() | claims.keys(), 0
        # The spec is no longer for these, so they could never make up for a failure.
        left_out = {node.id for node in nodes if not rollout.placement(node).matches}
    else:
        ids, run = _chosen(rollout, rerun, claims), fields.get("number", rollout.run.number)
        left_out = set()
    resumes = bool(rerun and rerun.failed_only) and rollout.revision == rollout.run.revision
    records, ready = {}, {node.id for node in nodes if node.ready}
    for key in sorted(ids):
        old, claim = rollout.records.get(key, NodeRecord()), claims.get(key)
        if resumes and not claim and has_done_its_work(old):
            done = {"phase": Phase.SUCCEEDED, "reason": "", "awaits_on_success": True}
            records[key] = replace(old, run=run, **done) if key in ready else old
            continue
        step = None
        if claim:
            step = failed_step(old, claim, rollout.run.status_lost) if resumes else Step.RUN
        failure = "" if key in left_out else _failure(old)
        goes_last = bool(failure) and (old.goes_last or was_put_back(old, claim))
        records[key] = NodeRecord(
            run=run, resumes_at=step, earlier_failure=failure, goes_last=goes_last
        )
    rollout.put_all(records, **fields)


def _chosen(rollout: Rollout, rerun: Rerun, claims: dict[str, Claim]) -> set[str]:
    nodes = (rollout.children.observe(name).node for name in rerun.nodes)
    named = {node.id for node in nodes if node}
    if not rerun.failed_only:
        return named
    failed = {
        key
        for key, record in rollout.records.items()
        if record.phase is Phase.FAILED
        or (record.phase is Phase.PENDING and record.earlier_failure)
    }
    if rollout.run.status_lost:  # Only the claims tell of the failures.
        failed |= claims.keys()
    return failed & named if rerun.nodes else failed


def _failure(old: NodeRecord) -> str:
    """The node's own failure, which stands until it has run again."""
    return old.earlier_failure if old.reason in ("", Reason.GANG_FAILED) else old.reason
