"""Which nodes a new run is for, and what their records keep of the run before."""

from collections.abc import Collection

from msgspec.structs import replace

from api.reasons import Reason
from api.spec import Rerun
from api.steps import Step
from controller.maintenance import resume
from controller.nodes.table import NodeTable
from controller.store.records import NodePhase, NodeRecord
from controller.store.run import Run


def pending_again(
    rerun: Rerun | None, before: Run, number: int, nodes: NodeTable
) -> dict[str, NodeRecord]:
    """Returns the records, by id, with which the chosen nodes or all enter the run `number`."""
    present = [each.observed.node for each in nodes.by_name.values() if each.observed.node]
    claims = {node.id: node.claim for node in present if node.is_claimed_by(nodes.policy.owner)}
    if rerun is None or rerun.is_for_all:
        ids, number = nodes.records.keys() | claims.keys(), 0
        # The spec is no longer for these, so they could never make up for a failure.
        left_out = {node.id for node in present if not nodes.placement(node).matches}
    else:
        # Without a status, only the claims tell of the failures.
        ids, left_out = _chosen(rerun, nodes, claims if before.status_lost else ()), set()
    resumes = rerun and rerun.failed_only and nodes.policy.spec.revision == before.revision
    records, ready = {}, {node.id for node in present if node.ready}
    for key in sorted(ids):
        old, claim = nodes.records.get(key, NodeRecord()), claims.get(key)
        if resumes and not claim and resume.has_done_its_work(old):
            done = {"phase": NodePhase.SUCCEEDED, "reason": "", "awaits_on_success": True}
            records[key] = replace(old, run=number, **done) if key in ready else old
            continue
        step = None
        if claim:
            step = resume.failed_step(old, claim, before.status_lost) if resumes else Step.RUN
        failure = "" if key in left_out else _own_failure(old)
        goes_last = bool(failure) and (old.goes_last or resume.was_put_back(old, claim))
        records[key] = NodeRecord(
            run=number, resumes_at=step, earlier_failure=failure, goes_last=goes_last
        )
    return records


def _chosen(rerun: Rerun, nodes: NodeTable, also_failed: Collection[str]) -> set[str]:
    named = {node.id for name in rerun.nodes if (node := nodes.children.observe(name).node)}
    if not rerun.failed_only:
        return named
    failed = set(also_failed) | {
        key
        for key, record in nodes.records.items()
        if record.phase is NodePhase.FAILED
        or (record.phase is NodePhase.PENDING and record.earlier_failure)
    }
    return failed & named if rerun.nodes else failed


def _own_failure(old: NodeRecord) -> str:
    """Returns the node's own failure, which stands until it has run again."""
    return old.earlier_failure if old.reason in ("", Reason.GANG_FAILED) else old.reason
