"""Lays the changes to a typed object over the JSON that it was read from.

A class may declare only some of an object's fields, so its own encoding cannot be written back.
Three versions take part: `stored` is the JSON, `before` the outline of the object that was decoded
from it, and `after` its outline now. Only what differs between the last two is written.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import UNSET

from kubeclient._objects.lenient import decode_as
from kubeclient._typed.outline import Items, PartialOutline, Unsendable, outline


def overlay(stored: Any, before: Any, after: Any, path: str = "") -> Any:
    """`stored`, changed as `before` was changed into `after`. With UNSET for both, all is new."""
    if isinstance(after, PartialOutline):
        stored, before = _own_json(stored, before, after, path)
    if isinstance(after, dict):
        before = before if isinstance(stored, dict) and isinstance(before, dict) else {}
        stored = stored if isinstance(stored, dict) else {}
        result = dict(stored)
        for name in after | before:
            old, new = before.get(name, UNSET), after.get(name, UNSET)
            may_hide_changes = name in stored and isinstance(new, dict | list)
            if new is UNSET and old is not UNSET:
                result.pop(name, None)
            elif new != old or may_hide_changes or isinstance(new, PartialOutline):
                result[name] = overlay(stored.get(name), old, new, f"{path}.{name}")
        return result
    if isinstance(after, Items):
        sources = {}
        if isinstance(stored, list) and isinstance(before, Items):
            if len(stored) == len(before):
                sources = _pair(stored, before, after, path)
            elif after == before:  # A set that was stored with repeats.
                return stored
        return [
            overlay(stored[sources[index]], before[sources[index]], item, f"{path}[{index}]")
            if index in sources
            else overlay(UNSET, UNSET, item, f"{path}[{index}]")
            for index, item in enumerate(after)
        ]
    if after == before:
        return stored
    if isinstance(after, Unsendable):
        raise after.error(f"cannot write {path[1:] or 'the value'}: {after.problem}")
    return after


def as_json(value: object) -> Any:
    """`value` in JSON's types, as it is written where nothing is stored."""
    return overlay(UNSET, UNSET, outline(value))


def _own_json(stored: Any, before: Any, after: PartialOutline, path: str) -> tuple[Any, Any]:
    """What to lay a partial struct over. It may have come here from another place or object."""
    here = stored if isinstance(stored, dict) else None
    if after.read_from is None:
        if lost := after.undeclared.difference(here or ()):
            raise ValueError(
                f"{path[1:]} would lose fields that {after.shape.__name__} does not declare: "
                f"{', '.join(sorted(lost))}. msgspec.structs.replace cannot carry them to another "
                "place; edit the struct or a copy.copy() of it, or use its __replace__"
            )
        return stored, before
    version, json = after.read_from
    if here is None or version == after.target:
        return msgspec.json.decode(json), outline(decode_as(after.shape, json))
    if after.target and version[0] == after.target[0] != "":
        return here, before  # The same object has moved on, and what it has now counts.
    own = msgspec.json.decode(json)
    if isinstance(before, dict):  # Within a generic struct, it was decoded with all its fields.
        before = {name: old for name, old in before.items() if name not in after.undeclared}
    return here | {name: own[name] for name in after.undeclared}, before


def merge_patch(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """The JSON merge patch that turns `old` into `new`."""
    patch: dict[str, Any] = dict.fromkeys(old.keys() - new.keys())
    for name, value in new.items():
        if (previous := old.get(name, UNSET)) == value:
            continue
        if value is None:
            raise ValueError(f"a merge patch would remove {name}, not store null; use update()")
        if isinstance(value, dict):
            value = merge_patch(previous if isinstance(previous, dict) else {}, value)
        patch[name] = value
    return patch


def _pair(stored: list[Any], before: Items, after: Items, path: str) -> dict[int, int]:
    """For each item of `after` that is not new, its index in `before`."""
    if not any(isinstance(item, dict | list) for item in before):
        return {index: index for index in range(min(len(before), len(after)))}
    keys = before.keys or _usual_keys(before, path)
    read_from = [
        msgspec.json.decode(item.read_from.json)
        if isinstance(item, PartialOutline) and item.read_from
        else UNSET
        for item in after
    ]
    # Each way to match has what to compare on both sides, and what to compare of it.
    ways: list[tuple[list[Any], list[Any], Callable[[Any], str]]] = [
        (stored, read_from, repr),
        (before, after, repr),
    ]
    if keys:
        ways.append((before, after, lambda item: _key(item, keys)))
    sources: dict[int, int] = {}
    free = set(range(len(before)))
    for old, new, mark in ways:
        candidates: dict[str, list[int]] = {}
        for index in sorted(free, reverse=True):
            candidates.setdefault(mark(old[index]), []).append(index)
        for index, item in enumerate(new):
            if index not in sources and (found := candidates.get(mark(item))):
                sources[index] = found.pop()
                free.remove(sources[index])
    if not keys and any(i not in sources and read_from[i] is UNSET for i in range(len(after))):
        # Guessing would either drop those fields or give them to an item that never had them.
        for index in sorted(free):
            if undeclared := sorted(_undeclared(stored[index], before[index])):
                raise ValueError(
                    f"cannot tell whether {path[1:]}[{index}] was changed or removed, and it has "
                    f"fields that its class does not declare: {', '.join(undeclared)}. Edit the "
                    "item in place, or name the list's keys with schema(list_map_keys=...)"
                )
    return sources


def _usual_keys(items: Items, path: str) -> Sequence[str]:
    """By Kubernetes' API conventions, if the items bear them out."""
    key = "type" if path.endswith(".conditions") else "name"
    names = [item.get(key) if isinstance(item, dict) else None for item in items]
    distinct = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    return [key] if distinct else []


def _key(item: Any, keys: Sequence[str]) -> str:
    return repr([item.get(key) for key in keys] if isinstance(item, dict) else item)


def _undeclared(stored: Any, before: Any) -> Iterable[str]:
    if isinstance(stored, dict) and isinstance(before, dict):
        for name, value in stored.items():
            yield from _undeclared(value, before[name]) if name in before else [name]
    elif isinstance(stored, list) and isinstance(before, list):
        for pair in zip(stored, before, strict=False):
            yield from _undeclared(*pair)
