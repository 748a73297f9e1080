"""What applying a manifest would do, without doing any of it."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from api.defaults import with_defaults
from api.reasons import Reason
from api.rerun import open_request
from api.skip import skips_of
from api.status import NodeStatus
from api.steps import Step
from api.types import DaemonSetJob, read
from api.validation import scaled, validate
from api.windows import next_opening
from controller.explain import (
    FINISHED,
    Explanation,
    NodeFacts,
    blocking_pods,
    is_script,
    new_drainer,
    next_run,
    node_facts,
    steps_of,
    template_problems,
)
from daemonsetjob.client.lookup import CommandError, daemonset_jobs
from kubeclient import (
    AlreadyExists,
    ApiError,
    BadRequest,
    Client,
    Forbidden,
    Invalid,
    NotFound,
    Object,
    Selector,
    UnknownKind,
)
from kuberuntime import Forecast

RUN, DONE, SKIP, UNSELECTED = "Run", "Done", "Skip", "Unselected"
_ORDER = (RUN, SKIP, DONE, UNSELECTED)

# An owner reference needs a UID, and nothing looks at it in a dry run.
_NO_UID = "00000000-0000-0000-0000-000000000000"


class Placement(msgspec.Struct, frozen=True, rename="camel"):
    node: str
    action: str
    reason: str = ""
    message: str = ""
    stage: str = ""
    #: The value of the label that `topologyKey` names.
    domain: str = ""
    #: In a gang.
    rank: int | None = None
    #: What its drain would do today, as in `kuberuntime.Forecast`.
    replaced_first: Sequence[str] = ()
    unavailable: Sequence[str] = ()
    jobs: Sequence[str] = ()


class Preview(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    namespace: str
    #: The limits, as numbers of nodes.
    max_parallel: int | None
    max_failed: int | None
    #: What keeps the Jobs from starting at once.
    held_by: str
    #: The checks that the server would not make.
    warnings: list[str]
    #: Those that would run come first, in their order.
    nodes: list[Placement]
    steps: list[str]
    #: The stages that need an approval.
    approvals: list[str]
    #: None while one is open, and without `windows`.
    next_window: datetime | None

    @property
    def has_blocked_drain(self) -> bool:
        """Says whether the drain of a node that would run would be blocked."""
        return any((row.action, row.reason) == (RUN, Reason.DRAIN_BLOCKED) for row in self.nodes)


def list_nodes(client: Client) -> dict[str, NodeFacts]:
    pages = client.resource("v1", "Node").pages(managed_fields=False)
    return dict(sorted((node.name, node_facts(node)) for page in pages for node in page))


def preview(
    client: Client,
    body: Mapping[str, Any],
    namespace: str,
    nodes: dict[str, NodeFacts],
    now: datetime,
) -> Preview:
    """Raises `CommandError`, with the field's path, for a manifest that could not run."""
    name = body["metadata"]["name"]
    identity = {"name": name, "namespace": namespace}
    invented = identity | {"uid": _NO_UID, "creationTimestamp": now}
    owner = with_defaults(read(Object.from_dict({"metadata": invented, "spec": body.get("spec")})))
    if problem := owner.malformed or validate(owner.spec):
        raise CommandError(problem)
    warnings: list[str] = []
    stored = _dry_run(client, {**body, "metadata": body["metadata"] | identity}, warnings)
    try:
        if problem := template_problems(client, owner):
            raise CommandError(problem)
    except ApiError as error:
        warnings.append(f"the server did not accept a dry run of the Job: {error}")

    explained = next_run(_as_edit_of(owner, stored) if stored else owner, nodes, now)
    to_drain = {name for name, node in nodes.items() if _would_be_drained(explained, node)}
    hold_ups, forecasts = _hold_ups(client, owner, to_drain, warnings)
    rows = [_placement(explained, node, hold_ups.get(node.name)) for node in nodes.values()]
    rows = [_with_forecast(row, forecasts.get(row.node)) for row in rows]
    groups = {name: entry.state.group for name, entry in explained.nodes.items()}
    rows.sort(key=lambda row: (_ORDER.index(row.action), groups.get(row.node, ())))
    if owner.spec.gang:  # Its members come first, in the order of their names.
        rows = [replace(r, rank=n) if r.action == RUN else r for n, r in enumerate(rows)]
    spec, desired = owner.spec, sum(row.action in (RUN, DONE) for row in rows)
    opens = next_opening(spec.windows, spec.time_zone, now) if spec.windows else now
    holds = {"spec.abort": spec.abort, "spec.suspend": spec.suspend, "spec.schedule": spec.schedule}
    return Preview(
        name,
        namespace,
        None if spec.max_parallel is None else scaled(spec.max_parallel, desired, round_up=True),
        None
        if (budget := spec.failure_budget) is None
        else scaled(budget, desired, round_up=False),
        next((field for field, value in holds.items() if value), ""),
        warnings,
        rows,
        [step.value for step in steps_of(spec.maintenance)] if spec.maintenance else [],
        [stage.name for stage in spec.stages if stage.approval],
        opens if opens > now else None,
    )


def _dry_run(client: Client, body: dict[str, Any], warnings: list[str]) -> DaemonSetJob | None:
    """Has the server check it against the CRD. Returns the object that it would update."""
    metadata = body["metadata"]
    fresh = {key: value for key, value in metadata.items() if key != "resourceVersion"}
    try:
        api = daemonset_jobs(client)
        try:
            api.create(body | {"metadata": fresh}, dry_run=True, field_validation="Strict")
        except AlreadyExists:  # Validation comes before the store.
            return read(api.get(metadata["name"], metadata["namespace"]))
    except (BadRequest, Invalid) as error:
        raise CommandError(
            str(error).rpartition("cannot be handled as a DaemonSetJob: ")[2]
        ) from None
    except (Forbidden, NotFound, UnknownKind) as error:
        warnings.append(f"the server did not check the DaemonSetJob: {error}")
    return None


def _as_edit_of(owner: DaemonSetJob, stored: DaemonSetJob) -> DaemonSetJob:
    """Gives a manifest the stored object's status, and the rerun and skips asked of that."""
    request = open_request(stored, stored.status.run)
    annotations = (request.annotation if request else {}) | skips_of(stored).annotation
    return replace(owner, uid=stored.uid, annotations=annotations, status=stored.status)


def _would_be_drained(explained: Explanation, node: NodeFacts) -> bool:
    row = _placement(explained, node, None)
    if row.reason == "Claimed" and node.claim:
        is_resumed = bool(node.claim.reason) and node.claim.step in (Step.RUN, Step.REBOOT)
        return is_resumed or node.claim.step in (Step.PREPARE, Step.CORDON, Step.DRAIN)
    return row.action == RUN


def _hold_ups(
    client: Client, owner: DaemonSetJob, to_drain: set[str], warnings: list[str]
) -> tuple[dict[str, tuple[str, str]], dict[str, Forecast]]:
    """Returns by node what would hold its maintenance up today, and what its drain would do."""
    forecasts: dict[str, Forecast] = {}
    settings = owner.spec.maintenance
    found: dict[str, tuple[str, str]] = {}
    if settings is None:
        return found, forecasts
    awaited = Selector.from_spec(settings.blocked_by) if settings.blocked_by else None

    def is_not_evicted(pod: Object) -> bool:
        # The controller spares its own Pods, and no drain begins while `blockedBy` matches one.
        is_controller = pod.labels.get("app.kubernetes.io/name") == "daemonsetjob"
        is_awaited = awaited is not None and awaited.matches(pod.labels)
        return is_controller or is_awaited or is_script(pod)

    try:
        for node, why in blocking_pods(client, owner, settings).items():
            found[node] = Reason.BLOCKED, why
        if settings.drain:
            forecasts = new_drainer(client, settings.drain, is_not_evicted).forecast(to_drain)
            found |= {
                node: (Reason.DRAIN_BLOCKED, "; ".join(each.blockers))
                for node, each in forecasts.items()
                if each.blockers
            }
    except Forbidden as error:
        warnings.append(f"cannot tell which Pods would block a node: {error}")
    return found, forecasts


def _with_forecast(row: Placement, found: Forecast | None) -> Placement:
    if found is None:
        return row
    return replace(
        row, replaced_first=found.replaced_first, unavailable=found.unavailable, jobs=found.jobs
    )


def _placement(
    explained: Explanation, node: NodeFacts, hold_up: tuple[str, str] | None
) -> Placement:
    entry, stages = explained.nodes.get(node.name), explained.owner.spec.stages
    found = explained.placement(node)
    if entry is None or not (found.selected or entry.state.is_claimed):
        return Placement(node.name, UNSELECTED, found.reason, found.message)
    state, number = entry.state, entry.state.record.stage
    stage = stages[number - 1].name if 0 < number <= len(stages) else ""
    row = partial(Placement, node.name, stage=stage, domain=state.group.domain)
    if state.record.phase in FINISHED:
        return row(DONE, state.status or "", "has already run this template")
    if state.excluded and explained.run.status_lost:
        return row(SKIP, Reason.STATUS_LOST, "may have run already, so it waits for a rerun")
    if state.excluded and explained.run.gang:
        return row(SKIP, "CameLate", "waits for the gang's next run")
    if state.status == NodeStatus.SKIPPED or (found.reason and not state.is_claimed):
        return row(SKIP, state.reason, state.message)
    if (
        hold_up and hold_up[0] == Reason.DRAIN_BLOCKED
    ):  # It fails the node, and the rest only delay it.
        return row(RUN, *hold_up)
    if state.is_claimed and node.claim and node.claim.has_taken_out:
        return row(RUN, "Claimed", f"is out of service in the step {node.claim.step}")
    if state.passed_over:
        return row(RUN, state.reason, state.message)
    if node.unreachable_since is not None:
        return row(RUN, Reason.NODE_UNREACHABLE, "the node has stopped reporting")
    return row(RUN, *hold_up) if hold_up else row(RUN)
