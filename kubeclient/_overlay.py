"""Lays the changes to a typed object over the JSON that it was read from.

A class may declare only some of an object's fields, so its own encoding cannot be written back.
Three versions take part: `stored` is the JSON, `before` the outline of the object that was decoded
from it, and `after` its outline now. Only what differs between the last two is written.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, inspect
from msgspec.structs import astuple

from kubeclient._object import encode

LIST_MAP_KEYS = "x-kubernetes-list-map-keys"
_SCALARS = frozenset({str, int, float, bool, type(None)})
_SEQUENCES = (list, tuple)


class _Items(list[Any]):
    """The outline of a list, with what can tell its items apart after they have moved."""

    members: tuple[object, ...]
    keys: Sequence[str]


class _Field(NamedTuple):
    name: str
    json_name: str
    #: The value that is written by leaving the field out.
    omitted: object
    keys: Sequence[str]


def list_items(root: object) -> list[object]:
    """The items of every list in `root`, at any depth. Equal roots give them in the same order."""
    items: list[object] = []
    containers: list[Any] = [root]
    for value in containers:
        members: Iterable[object]
        if isinstance(value, msgspec.Struct):
            members = filter(None, astuple(value))
        elif isinstance(value, dict):
            members = value.values()
        elif isinstance(value, _SEQUENCES):
            members = value
            items += value
        else:
            continue
        for member in members:
            if type(member) not in _SCALARS:
                containers.append(member)
    return items


def outline(value: Any, keys: Sequence[str] = (), originals: Mapping[int, object] = {}) -> Any:
    """`value` as JSON's types, with UNSET for each field that is declared but left out.

    If `value` is a copy, `originals` has the list item that each of its own stands for, by `id`.
    """
    if type(value) in _SCALARS or value is UNSET:
        return value
    if isinstance(value, msgspec.Struct) and not value.__struct_config__.array_like:
        config = value.__struct_config__
        fields: dict[str, Any] = {config.tag_field: config.tag} if config.tag_field else {}
        for field in _fields(type(value)):
            member = getattr(value, field.name)
            fields[field.json_name] = (
                UNSET if member == field.omitted else outline(member, field.keys, originals)
            )
        return fields
    if isinstance(value, Mapping):
        names = msgspec.to_builtins(dict.fromkeys(value), str_keys=True)
        values = (outline(member, originals=originals) for member in value.values())
        return dict(zip(names, values, strict=True))
    if isinstance(value, _SEQUENCES):
        items = _Items(outline(member, originals=originals) for member in value)
        items.members = tuple(originals.get(id(member), member) for member in value)
        items.keys = keys
        return items
    if isinstance(value, set | frozenset):
        return outline(sorted(value, key=encode))
    return outline(msgspec.json.decode(encode(value)))


def overlay(stored: Any, before: Any, after: Any, path: str = "") -> Any:
    """`stored`, changed as `before` was changed into `after`. With UNSET for both, all is new."""
    if isinstance(after, dict):
        if not (isinstance(stored, dict) and isinstance(before, dict)):
            stored, before = {}, {}
        result = dict(stored)
        for name in after | before:
            old, new = before.get(name, UNSET), after.get(name, UNSET)
            if new is UNSET and old is not UNSET:
                result.pop(name, None)
            elif new != old or (name in stored and isinstance(new, dict | list)):
                result[name] = overlay(stored.get(name), old, new, f"{path}.{name}")
        return result
    if isinstance(after, _Items):
        if not (isinstance(stored, list) and isinstance(before, _Items)):
            return [overlay(UNSET, UNSET, item) for item in after]
        if len(stored) != len(before):  # A set that was stored with repeats.
            return stored if after == before else overlay(UNSET, UNSET, after)
        sources = _pair(stored, before, after, path)
        return [
            overlay(stored[sources[index]], before[sources[index]], item, f"{path}[{index}]")
            if index in sources
            else overlay(UNSET, UNSET, item)
            for index, item in enumerate(after)
        ]
    return stored if after == before else after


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


def _pair(stored: list[Any], before: _Items, after: _Items, path: str) -> dict[int, int]:
    """For each item of `after` that is not new, its index in `before`."""
    if not any(isinstance(item, dict | list) for item in before):
        return {index: index for index in range(min(len(before), len(after)))}
    keys = before.keys or _usual_keys(before, path)
    marks: list[Callable[[_Items, int], object]] = [
        lambda items, index: id(items.members[index]),
        lambda items, index: repr(items[index]),
    ]
    if keys:
        marks.append(lambda items, index: _key(items[index], keys))
    sources: dict[int, int] = {}
    free = set(range(len(before)))
    for mark in marks:
        candidates: dict[object, list[int]] = {}
        for index in sorted(free, reverse=True):
            candidates.setdefault(mark(before, index), []).append(index)
        for index in range(len(after)):
            if index not in sources and (found := candidates.get(mark(after, index))):
                sources[index] = found.pop()
                free.remove(sources[index])
    if not keys and len(sources) < len(after):
        # Guessing would either drop those fields or give them to an item that never had them.
        for index in sorted(free):
            if undeclared := sorted(_undeclared(stored[index], before[index])):
                raise ValueError(
                    f"cannot tell whether {path[1:]}[{index}] was changed or removed, and it has "
                    f"fields that its class does not declare: {', '.join(undeclared)}. Edit the "
                    "item in place, or name the list's keys with schema(list_map_keys=...)"
                )
    return sources


def _usual_keys(items: _Items, path: str) -> Sequence[str]:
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


@cache
def _fields(struct: type[msgspec.Struct]) -> list[_Field]:
    omits_defaults = struct.__struct_config__.omit_defaults
    fields = []
    for field in msgspec.structs.fields(struct):
        omitted: object = UNSET
        if field.default is None or (omits_defaults and field.default is not msgspec.NODEFAULT):
            omitted = field.default
        elif omits_defaults and field.default_factory in (list, dict, set):
            omitted = field.default_factory()
        keys = _list_map_keys(inspect.type_info(field.type))
        fields.append(_Field(field.name, field.encode_name, omitted, keys))
    return fields


def _list_map_keys(node: inspect.Type) -> Sequence[str]:
    if isinstance(node, inspect.Metadata):
        return (node.extra_json_schema or {}).get(LIST_MAP_KEYS) or _list_map_keys(node.type)
    if isinstance(node, inspect.UnionType):
        return next(filter(None, map(_list_map_keys, node.types)), ())
    return ()
