"""What applying a manifest would do, without doing any of it."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from api.defaults import with_defaults
from api.types import DaemonSetJob, Status, read
from api.validation import scaled, validate
from controller.actions.dry_run import check_template
from controller.cache.cluster import Cluster
from controller.cache.facts import NodeFacts
from controller.cache.transforms import node_facts
from controller.planner.eligibility import Eligibility, placement
from controller.planner.load import load
from controller.planner.run import Inputs
from controller.planner.triggers import begin_run
from controller.store.records import FINISHED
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
    UnknownKind,
)

RUN, DONE, SKIP, UNSELECTED = "Run", "Done", "Skip", "Unselected"

# An owner reference needs a UID, and nothing looks at it in a dry run.
_NO_UID = "00000000-0000-0000-0000-000000000000"


class Placement(msgspec.Struct, frozen=True):
    node: str
    action: str
    reason: str = ""
    message: str = ""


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
    nodes: list[Placement]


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
        if problem := check_template(client.resource("batch/v1", "Job"), owner):
            raise CommandError(problem)
    except ApiError as error:
        warnings.append(f"the server did not accept a dry run of the Job: {error}")

    judge, done = placement(owner.spec), _already_done(replace(owner, status=stored), nodes, now)
    rows = [_placement(node, judge(node), done.get(node.id)) for node in nodes.values()]
    rows.sort(key=lambda row: (RUN, SKIP, DONE, UNSELECTED).index(row.action))
    spec, desired = owner.spec, sum(row.action in (RUN, DONE) for row in rows)
    holds = {"spec.abort": spec.abort, "spec.suspend": spec.suspend, "spec.schedule": spec.schedule}
    return Preview(
        name,
        namespace,
        None if spec.max_parallel is None else scaled(spec.max_parallel, desired, round_up=True),
        None if spec.max_failed is None else scaled(spec.max_failed, desired, round_up=False),
        next((field for field, value in holds.items() if value), ""),
        warnings,
        rows,
    )


def _dry_run(client: Client, body: dict[str, Any], warnings: list[str]) -> Status:
    """Has the CRD's schema judge it. Returns the status of the object that it would update."""
    metadata = body["metadata"]
    fresh = {key: value for key, value in metadata.items() if key != "resourceVersion"}
    try:
        api = daemonset_jobs(client)
        try:
            api.create(body | {"metadata": fresh}, dry_run=True, field_validation="Strict")
        except AlreadyExists:  # Validation comes before the store.
            return read(api.get(metadata["name"], metadata["namespace"])).status
    except (BadRequest, Invalid) as error:
        raise CommandError(
            str(error).rpartition("cannot be handled as a DaemonSetJob: ")[2]
        ) from None
    except (Forbidden, NotFound, UnknownKind) as error:
        warnings.append(f"the server did not check the DaemonSetJob: {error}")
    return Status()


def _already_done(
    owner: DaemonSetJob, nodes: dict[str, NodeFacts], now: datetime
) -> dict[str, str]:
    """By node id, the results that would still stand once the manifest's triggers have acted."""
    if owner.spec.schedule:
        return {}
    released = replace(owner, spec=replace(owner.spec, suspend=False, abort=False))
    judge = placement(owner.spec)
    rollout = load(Cluster(nodes).track(released, judge), judge, Inputs(caught_up=False), now)
    begin_run(rollout)
    judged = rollout.nodes.values()
    return {each.id: each.state.status for each in judged if each.state.record.phase in FINISHED}


def _placement(node: NodeFacts, found: Eligibility, result: str | None) -> Placement:
    if not found.selected:
        return Placement(node.name, UNSELECTED, found.reason, found.message)
    if result:
        return Placement(node.name, DONE, result, "has already run this template")
    if found.reason:
        return Placement(node.name, SKIP, found.reason, found.message)
    if node.unreachable_since is not None:
        return Placement(node.name, RUN, "NodeUnreachable", "the node has stopped reporting")
    return Placement(node.name, RUN)
