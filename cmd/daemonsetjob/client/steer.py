"""The edits behind `rerun`, `suspend`, `resume`, `abort`, `approve` and `skip`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace
from tenacity import Retrying, retry_if_result, stop_after_delay, wait_fixed

from api.labels import approval
from api.reasons import Reason
from api.rerun import RerunRequest, open_request
from api.skip import Skips, skips_of
from api.status import Phase
from api.types import DaemonSetJob, read
from controller.explain import FINISHED, NodePhase, NodeRecord, decode, node_facts, placement
from daemonsetjob.client.lookup import CommandError, daemonset_jobs, find, find_node
from daemonsetjob.client.progress import progress
from kubeclient import Client, Object
from kuberuntime import retry_on_conflict

FIRST_SIGHT_SECONDS = 10.0
_TAKE_UP_SECONDS = 3.0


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
    if open_request(owner, owner.status.run):
        notes.append("this replaces an earlier rerun that had not begun")
    if spec.suspend:
        notes.append("it is suspended, so nothing starts until it is resumed")
    if record and spec.revision != record.revision and not spec.schedule and (failed or nodes):
        notes.append("the template has changed, so every node runs again")
    elif spec.gang and (failed or nodes):
        notes.append("it is a gang, so every node runs again")
    if failed and record and record.returns_to == Reason.STATUS_LOST:
        notes.append("its status was lost, so nodes that have no result do not run")
    request = RerunRequest(failed_only=failed, nodes=tuple(dict.fromkeys(nodes)), uid=owner.uid)
    return Edit(_ask(client, obj, request), True, notes)


def _ask(client: Client, obj: Object, request: RerunRequest) -> Object:
    """Returns the object as it was with the request, before its run began."""
    while True:
        owner = read(obj)
        request = replace(request, after_run=owner.status.run)
        patch: dict[str, Any] = {"metadata": {"uid": obj.uid, "annotations": request.annotation}}
        if owner.spec.abort:
            patch["spec"] = {"abort": None}
        obj = daemonset_jobs(client).patch(obj.name, patch, obj.namespace)
        if read(obj).status.run == request.after_run:  # Or another run has just made it lapse.
            break
    # No new generation tells `kubectl wait` that the last result is out of date.
    _poll(client, obj, lambda now: not progress(now).current, _TAKE_UP_SECONDS)
    return obj


def approve(client: Client, obj: Object, stage: str) -> int:
    """Returns the run that it is good for."""
    owner = read(_once_seen(client, obj, latest=True))
    known = [each.name for each in owner.spec.stages if each.approval]
    if stage not in known:
        choice = f"those that do are {', '.join(known)}" if known else "none does"
        raise CommandError(f"{owner.name!r} has no stage {stage!r} that needs approval; {choice}")
    run = _run_under_way(owner, "an approval")
    metadata = {"uid": owner.uid, "annotations": approval(stage, owner.uid, run)}
    daemonset_jobs(client).patch(owner.name, {"metadata": metadata}, owner.namespace)
    return run


def skip(client: Client, obj: Object, name: str) -> int:
    """Returns the run that the node is left out of.

    A start is stored before it is made. So under the object's version, this cannot miss one.
    """
    node = node_facts(find_node(client, name))

    def attempt() -> int:
        latest = _once_seen(client, find(client, obj.name, obj.namespace), latest=True)
        owner = read(latest)
        run, stored = _run_under_way(owner, "a skip"), owner.status.record
        record = (decode(stored) if stored else {}).get(node.id, NodeRecord())
        if not placement(owner.spec)(node).selected:
            raise CommandError(f"the node {name!r} is no part of {owner.name!r}")
        if record.phase in FINISHED:
            raise CommandError(f"the node {name!r} has finished already")
        if record.phase is not NodePhase.PENDING:
            raise CommandError(f"the node {name!r} has begun, and only abort stops it")
        if node.is_claimed_by(owner.key) and node.claim and node.claim.reason:
            raise CommandError(f"the node {name!r} is out of service; release it first")
        skips = Skips(owner.uid, run, skips_of(owner).of_run(run) | {name})
        metadata = {"resourceVersion": latest.resource_version, "annotations": skips.annotation}
        daemonset_jobs(client).patch(owner.name, {"metadata": metadata}, owner.namespace)
        return run

    return retry_on_conflict(attempt)


def _run_under_way(owner: DaemonSetJob, what: str) -> int:
    seen = progress(owner)
    is_open = seen.run and seen.phase in (Phase.RUNNING, Phase.SUSPENDED)
    if not is_open or seen.reason == Reason.WAITING_FOR_NODES:
        raise CommandError(f"{what} is for one run, and {owner.name!r} has none under way yet")
    return seen.run


def _edit(client: Client, obj: Object, spec: dict[str, Any], notes: Sequence[str] = ()) -> Edit:
    # The server refuses to change a UID, so this cannot land on a later object of the same name.
    patch = {"metadata": {"uid": obj.uid}, "spec": spec}
    edited = daemonset_jobs(client).patch(obj.name, patch, obj.namespace)
    return Edit(edited, edited.generation != obj.generation, notes)


def _once_seen(client: Client, obj: Object, *, latest: bool = False) -> Object:
    """What an object holds when the controller first sees it is no trigger."""

    def is_unseen(owner: DaemonSetJob) -> bool:
        return owner.status.record is None or (latest and not progress(owner).current)

    obj = _poll(client, obj, is_unseen, FIRST_SIGHT_SECONDS)
    if is_unseen(read(obj)):
        raise CommandError(f"no controller has seen {obj.name!r} yet; is one running?")
    return obj


def _poll(
    client: Client, obj: Object, is_pending: Callable[[DaemonSetJob], bool], seconds: float
) -> Object:
    """Returns the first state that is not pending or, once the time is up, `obj` itself."""
    if not is_pending(read(obj)):
        return obj
    return Retrying(
        retry=retry_if_result(lambda found: is_pending(read(found))),
        wait=wait_fixed(0.1),
        stop=stop_after_delay(seconds),
        retry_error_callback=lambda _: obj,
    )(find, client, obj.name, obj.namespace)


def _require_eligible(client: Client, owner: DaemonSetJob, names: Sequence[str]) -> None:
    eligibility = placement(owner.spec)
    for name in names:
        node = node_facts(find_node(client, name))
        if (found := eligibility(node)).reason and not (
            node.claim and node.claim.owner == owner.key
        ):
            raise CommandError(f"the node {name!r} cannot run {owner.name!r}: {found.message}")


def _has_nothing_to_repeat(owner: DaemonSetJob) -> bool:
    """A rerun also goes on with the nodes that a stopped run never started."""
    seen = progress(owner)
    has_failed = seen.failed or (seen.gang and seen.gang.failed_first)  # Its node may be gone.
    return (
        seen.current
        and not has_failed
        and seen.phase != Phase.FAILED
        and seen.reason != Reason.STATUS_LOST
    )
