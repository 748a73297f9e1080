"""The work of `nodes`, and what `delete` says of the nodes that it leaves."""

from collections.abc import Collection, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from daemonsetjob.client.claimed_nodes import ClaimedNode, claimed_nodes, left_by
from daemonsetjob.client.lookup import daemonset_jobs
from daemonsetjob.client.presence import Presence
from daemonsetjob.render.live import terminal_width
from daemonsetjob.render.output import Cell, Format, count, note, print_document, print_lines
from daemonsetjob.render.unattended import warn_unattended
from daemonsetjob.render.views import with_reasons
from kubeclient import BadRequest, Client, Forbidden, KubeError, NotFound, Object, UnknownKind


def show_claimed_nodes(client: Client, namespace: str | None, output: Format | None) -> None:
    """Prints every claimed node, or those whose owner is or may be in `namespace`."""
    rows = [
        row
        for row in claimed_nodes(client)
        if not (namespace and row.owner) or row.owner.startswith(f"{namespace}/")
    ]
    owners = _read_owners(client, {row.owner for row in rows})
    rows = [
        replace(row, owner_exists=owners[row.owner] is not None) if row.owner in owners else row
        for row in rows
    ]
    if output:
        print_document({"items": msgspec.to_builtins(rows)}, output)
    elif rows:
        headers = ["NODE", "CORDONED", "OWNER", "STEP", "REASON"]
        header, blocks = with_reasons(headers, [_cells(row) for row in rows], terminal_width())
        print_lines([header, *(each for block in blocks for each in block)])
    else:
        note(f"no node is claimed{f' from the namespace {namespace!r}' if namespace else ''}")
    presence = Presence(client)
    warn_unattended({key: presence.absence(obj) for key, obj in owners.items() if obj is not None})


def report_nodes_left(client: Client, deleted: Sequence[Object], attended: Collection[str]) -> None:
    """Names the nodes that stay cordoned. An object can have claims after `maintenance` is gone."""
    try:
        left = left_by(client, {obj.key for obj in deleted}, attended)
    except KubeError as error:
        if any(map(_may_have_claims, deleted)):
            note(f"warning: cannot tell whether a node is left cordoned: {error}", "yellow")
        return
    for row in (each for each in left if each.out_of_service):
        namespace, _, name = row.owner.partition("/")
        until = "you run" if row.stays else "a controller puts it back, or you run"
        note(
            f"warning: the node {row.node} stays cordoned, in the step {row.step}, until {until}: "
            f"daemonsetjob release {name} -n {namespace}",
            "yellow",
        )
    # Such a claim still holds the lock.
    if in_service := sum(each.stays and not each.out_of_service for each in left):
        note(f"note: a claim stays on {count(in_service, 'node')} in service: daemonsetjob nodes")


def _may_have_claims(obj: Object) -> bool:
    has_maintenance = (obj.get("spec") or {}).get("maintenance") is not None
    return has_maintenance or bool((obj.get("status") or {}).get("activeNodes"))


def _read_owners(client: Client, keys: Collection[str]) -> dict[str, Object | None]:
    """Returns None for an owner that is gone, and leaves out one that cannot be asked for."""
    owners: dict[str, Object | None] = {}
    for key in sorted(filter(None, keys)):
        namespace, _, name = key.partition("/")
        with suppress(Forbidden, BadRequest):
            try:
                owners[key] = daemonset_jobs(client).get(name, namespace)
            except (NotFound, UnknownKind):
                owners[key] = None
    return owners


def _cells(row: ClaimedNode) -> list[Cell]:
    return [
        row.node,
        ("yes", "yellow") if row.cordoned else "no",
        f"{row.owner} (deleted)" if row.owner_exists is False else row.owner or "-",
        row.step or "-",
        ": ".join(filter(None, [row.reason, row.message])),
    ]
