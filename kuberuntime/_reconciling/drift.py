"""Tells from a cached object alone whether applying a body again would change it.

Values cannot tell, since the server respells and defaults them. Ownership can: whoever changes or
removes a field takes it out of the set that its applier owns.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

_NOT_OWNED = {"": ("apiVersion", "kind"), ".metadata": ("name", "namespace")}


def still_owns(fields: dict[str, Any], wanted: Any, live: Any, path: str = "") -> bool:
    """Whether `fields`, which is a `fieldsV1`, covers all of `wanted`."""
    if not fields:
        # Owned as a whole. But a free-form map whose members were all taken looks the same.
        return not isinstance(wanted, dict) or _includes(live, wanted)
    if isinstance(wanted, dict):
        return isinstance(live, dict) and _owns_members(fields, wanted, live, path)
    if isinstance(wanted, list):
        return isinstance(live, list) and all(
            any(_item_matches(fields, item, live, path)) for item in wanted
        )
    return False


def _owns_members(
    fields: dict[str, Any], wanted: dict[str, Any], live: dict[str, Any], path: str
) -> bool:
    not_owned = _NOT_OWNED.get(path, ())
    for name, value in wanted.items():
        if value is None or name in not_owned:
            continue
        inner, stored = fields.get(f"f:{name}"), live.get(name)
        if inner is not None and still_owns(inner, value, stored, f"{path}.{name}"):
            continue
        if not (_is_empty(value) and _is_empty(stored)):
            return False
    return True


def _item_matches(fields: dict[str, Any], item: Any, live: list[Any], path: str) -> Iterator[bool]:
    for name, inner in fields.items():
        if name.startswith("v:"):
            yield msgspec.json.decode(name[2:]) == item
        elif name.startswith("k:") and isinstance(item, dict):
            key = msgspec.json.decode(name[2:])
            # The server fills in a part of the key that was left out, such as a port's protocol.
            if all(item.get(part, value) == value for part, value in key.items()):
                for each in live:
                    yield _includes(each, key) and still_owns(inner, item, each, f"{path}[]")


def _includes(live: Any, wanted: Any) -> bool:
    if live == wanted:
        return True
    if isinstance(wanted, dict) and isinstance(live, dict | None):
        return all(_includes((live or {}).get(name), value) for name, value in wanted.items())
    if isinstance(wanted, list) and isinstance(live, list):
        return len(live) == len(wanted) and all(map(_includes, live, wanted))
    # The server leaves zero values out.
    return wanted is None or (live is None and not wanted)


def _is_empty(value: Any) -> bool:
    """Such a value has nothing in it to own."""
    if isinstance(value, dict):
        return all(map(_is_empty, value.values()))
    return value is None or value == []
