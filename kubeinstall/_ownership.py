"""What must be patched before a server-side apply can make an object equal its manifest.

An apply removes a field only if its own manager alone held it, and reads each manager's fields in
the API version that this manager used.
"""

import json
from collections.abc import Mapping
from functools import reduce
from typing import Any

from kubeclient import ApiError, Object
from kubeinstall._inventory import SET_LABEL, Identity
from kubeinstall._targets import LAST_APPLIED, without

Tree = dict[str, Any]
"""Nested mappings: a merge patch, or the `fieldsV1` of an entry of `managedFields`."""

_OTHER_VERSION = ("field not declared in schema", "convert CR to an invalid group/version")


def remedy(error: ApiError, live: Object, body: Mapping[str, Any]) -> Tree:
    """The merge patch after which the server may accept an apply that it refused, if any."""
    if any(phrase in error.message for phrase in _OTHER_VERSION):
        entries = _entries(live)
        moved = [entry | {"apiVersion": body["apiVersion"]} for entry in entries]
        misspelt = "typed patch object" in error.message
        return {} if misspelt or moved == entries else {"metadata": {"managedFields": moved}}
    patches = [_drop_default(cause.field.split("."), live, body) for cause in error.causes]
    return reduce(merge, patches, {}) if all(patches) else {}


def _drop_default(path: list[str], live: Object, body: Mapping[str, Any]) -> Tree:
    """For a field such as `rollingUpdate`, which the server filled in for an earlier `type`.

    Both change in one patch, or it would be filled in again.
    """
    *parents, name = path
    wanted, present = _at(body, parents), _at(live, parents)
    if "type" not in wanted or wanted.get(name) is not None or name not in present:
        return {}
    patch: Tree = {"type": wanted["type"], name: None}
    for parent in reversed(parents):
        patch = {parent: patch}
    return patch if wanted["type"] != present.get("type") else {}


def predecessors(live: Object, identity: Identity) -> list[Tree]:
    """The entries of those who applied the object before the set did: kubectl, or another set."""
    names = {"kubectl-client-side-apply"}
    if not identity.owns(live):
        names |= {"kubectl", f"kubeinstall-{live.labels.get(SET_LABEL)}"}
    annotations = ["fieldsV1", "f:metadata", "f:annotations"]
    return [
        entry
        for entry in _entries(live)
        if entry.get("manager") != identity.manager
        and not entry.get("subresource")
        and (entry.get("manager") in names or f"f:{LAST_APPLIED}" in _at(entry, annotations))
    ]


def take_over(live: Object, identity: Identity) -> Tree:
    """The merge patch that gives the set its predecessors' fields, if there is need of one.

    Other commands of kubectl, such as `create`, only give up the fields that they share with the
    set. So does the entry that a `remedy` has left.
    """
    ours, others = _divide(live, identity)
    if not ours:
        return {}
    fields = _fields(ours)
    entries = [ours[0] | {"manager": identity.manager, "operation": "Apply", "fieldsV1": fields}]
    for entry in others:
        yields = entry.get("manager", "").startswith(("kubectl", identity.manager))
        if not yields or entry.get("subresource"):
            entries.append(entry)
        elif rest := _subtract(_fields([entry]), fields):
            entries.append(entry | {"fieldsV1": rest})
    same = all(entry in entries for entry in _entries(live))
    return {} if same else {"metadata": {"managedFields": entries}}


def as_merge_patch(body: Tree, live: Object, identity: Identity) -> Tree:
    """Comes close to an apply after `take_over`, which no dry run can show. It replaces lists."""
    ours, others = _divide(live, identity)
    return merge(_removals(_fields(ours), _fields(others), live, body), body)


def _removals(ours: Tree, others: Tree, live: Mapping[str, Any], body: Mapping[str, Any]) -> Tree:
    patch: Tree = {}
    for name, value in live.items():
        if (key := f"f:{name}") not in ours:
            continue
        if key not in others and name not in body:
            patch[name] = None
        elif isinstance(value, dict):
            below = ours[key] or {f"f:{each}": {} for each in value}  # An atomic mapping.
            patch[name] = _removals(below, others.get(key, {}), value, _at(body, [name]))
    return patch


def is_applied(body: Tree, live: Object, identity: Identity) -> bool:
    """Whether an apply is sure to change nothing, for when the server cannot be asked."""
    if not identity.owns(live) or predecessors(live, identity):
        return False
    ours, _ = _divide(live, identity)
    return _agrees(without(body, ["status"]), live.to_dict(), _fields(ours))


def _agrees(wanted: Any, live: Any, fields: Tree) -> bool:
    if fields and isinstance(wanted, dict) and isinstance(live, dict):
        dropped = any(key.startswith("f:") and key[2:] not in wanted for key in fields)
        return not dropped and all(
            _agrees(value, live.get(key), fields.get(f"f:{key}", {}))
            for key, value in wanted.items()
        )
    if fields and isinstance(wanted, list) and isinstance(live, list):
        return len(wanted) == len(live) and all(
            _agrees(one, other, _item_fields(other, fields))
            for one, other in zip(wanted, live, strict=True)
        )
    return bool(wanted == live)


def _item_fields(item: Any, fields: Tree) -> Tree:
    for key, below in fields.items():
        if key.startswith("k:") and json.loads(key[2:]).items() <= item.items():
            return dict(below)
    return {}


def merge(one: Tree, other: Tree) -> Tree:
    both = (key for key in one if isinstance(one[key], dict) and isinstance(other.get(key), dict))
    return one | other | {key: merge(one[key], other[key]) for key in both}


def _subtract(fields: Tree, taken: Tree) -> Tree:
    """An item of a list goes whole: its defaults must not outlive what they belong to."""
    rest = {key: below for key, below in fields.items() if key not in taken}
    for key in fields.keys() & taken.keys():
        if key.startswith("f:") and (below := _subtract(fields[key], taken[key])):
            rest[key] = below
    return rest


def _divide(live: Object, identity: Identity) -> tuple[list[Tree], list[Tree]]:
    """The set's own entry and then its predecessors', and all the others."""
    entries, own = _entries(live), (identity.manager, "Apply")
    ours = [entry for entry in entries if (entry.get("manager"), entry.get("operation")) == own]
    ours += predecessors(live, identity)
    return ours, [entry for entry in entries if entry not in ours]


def _entries(live: Object) -> list[Tree]:
    return live["metadata"].get("managedFields") or []


def _fields(entries: list[Tree]) -> Tree:
    return reduce(merge, (entry.get("fieldsV1", {}) for entry in entries), {})


def _at(tree: Mapping[str, Any], path: list[str]) -> Mapping[str, Any]:
    for key in path:
        tree = below if isinstance(below := tree.get(key), dict) else {}
    return tree
