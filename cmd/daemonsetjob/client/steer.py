"""The edits behind `rerun`, `suspend`, `resume`, `abort` and `approve`."""

import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple

from tenacity import Retrying, retry_if_result, stop_after_delay, wait_fixed

from api.labels import approval
from api.types import DaemonSetJob, read
from controller.cache.transforms import node_facts
from controller.planner.eligibility import placement
from daemonsetjob.client.lookup import CommandError, daemonset_jobs, find, find_node
from daemonsetjob.client.progress import progress
from kubeclient import Client, Object

FIRST_SIGHT_SECONDS = 10.0


class Edit(NamedTuple):
    obj: Object
    changed: bool
    #: What the user may not expect.
    notes: Sequence[str] = ()


def suspend(client: Client, obj: Object) -> Edit:
    return _edit(client, obj, {"suspend": True})


def abort(client: Client, obj: Object) -> Edit:
    return _edit(client, obj, {"abort": True})


def resume(client: Client, obj: Object) -> Edit:
    """Lifts an abort too, which would otherwise hold back every later tick and template."""
    spec = obj.get("spec") or {}
    lifted = {field: None for field in ("suspend", "abort") if spec.get(field)}
    notes = ["an aborted run stays ended; rerun starts another"] if "abort" in lifted else []
    return _edit(client, obj, lifted, notes) if lifted else Edit(obj, False)


def rerun(client: Client, obj: Object, *, failed: bool = False, nodes: Sequence[str] = ()) -> Edit:
    """Runs all nodes again, or those that failed, or those named. It lifts an abort."""
    obj = _once_seen(client, obj)
    owner = read(obj)
    _require_eligible(client, owner, nodes)
    if failed and _has_nothing_to_repeat(owner):
        return Edit(obj, False, ["no node has failed"])
    spec, record, notes = owner.spec, owner.status.record, []
    if spec.rerun and record and spec.rerun.id != record.rerun_id:
        notes.append("this replaces an earlier rerun that had not begun")
    if spec.suspend:
        notes.append("it is suspended, so nothing starts until it is resumed")
    if record and spec.revision != record.revision and not spec.schedule and (failed or nodes):
        notes.append("the template has changed, so every node runs again")
    elif spec.gang and (failed or nodes):
        notes.append("it is a gang, so every node runs again")
    # None removes what an earlier rerun chose.
    request = {
        "id": uuid.uuid4().hex[:12],
        "failedOnly": failed or None,
        "nodes": list(dict.fromkeys(nodes)) or None,
    }
    return _edit(client, obj, {"rerun": request, "abort": None}, notes)


def approve(client: Client, obj: Object, stage: str) -> int:
    """Returns the run that it is good for."""
    owner = read(_once_seen(client, obj, latest=True))
    known = [each.name for each in owner.spec.stages if each.approval]
    if stage not in known:
        choice = f"those that do are {', '.join(known)}" if known else "none does"
        raise CommandError(f"{owner.name!r} has no stage {stage!r} that needs approval; {choice}")
    seen = progress(owner)
    if (
        seen.phase not in ("Running", "Suspended")
        or not seen.run
        or seen.reason == "WaitingForNodes"
    ):
        raise CommandError(f"an approval is for one run, and {owner.name!r} has none under way yet")
    metadata = {"uid": owner.uid, "annotations": approval(stage, owner.uid, seen.run)}
    daemonset_jobs(client).patch(owner.name, {"metadata": metadata}, owner.namespace)
    return seen.run


def _edit(client: Client, obj: Object, spec: dict[str, Any], notes: Sequence[str] = ()) -> Edit:
    # The server refuses to change a UID, so this cannot land on a later object of the same name.
    patch = {"metadata": {"uid": obj.uid}, "spec": spec}
    edited = daemonset_jobs(client).patch(obj.name, patch, obj.namespace)
    return Edit(edited, edited.generation != obj.generation, notes)


def _once_seen(client: Client, obj: Object, *, latest: bool = False) -> Object:
    """What an object holds when the controller first sees it is no trigger."""

    def is_unseen(candidate: Object) -> bool:
        owner = read(candidate)
        return owner.status.record is None or (latest and not progress(owner).current)

    if is_unseen(obj):
        obj = Retrying(
            retry=retry_if_result(is_unseen),
            wait=wait_fixed(0.2),
            stop=stop_after_delay(FIRST_SIGHT_SECONDS),
            retry_error_callback=lambda _: obj,
        )(find, client, obj.name, obj.namespace)
    if is_unseen(obj):
        raise CommandError(f"no controller has seen {obj.name!r} yet; is one running?")
    return obj


def _require_eligible(client: Client, owner: DaemonSetJob, names: Sequence[str]) -> None:
    judge = placement(owner.spec)
    for name in names:
        node = node_facts(find_node(client, name))
        if (found := judge(node)).reason and not (node.claim and node.claim.owner == owner.key):
            raise CommandError(f"the node {name!r} cannot run {owner.name!r}: {found.message}")


def _has_nothing_to_repeat(owner: DaemonSetJob) -> bool:
    """A rerun also goes on with the nodes that a stopped run never started."""
    seen = progress(owner)
    has_failed = seen.failed or (seen.gang and seen.gang.failed_first)  # Its node may be gone.
    return seen.current and not has_failed and not (seen.finished and seen.pending)
