"""The outline of a typed value: JSON's types, with UNSET for each field that is left out."""

import math
import typing
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from types import UnionType
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import UNSET

from kubeclient._objects.object import encode
from kubeclient._typed.undeclared import Partial, ReadFrom, Version, read_from

LIST_MAP_KEYS = "x-kubernetes-list-map-keys"
#: Kubernetes' fields of the type MicroTime, which must have six digits after the second.
MICRO_TIMES = frozenset({"acquireTime", "eventTime", "lastObservedTime", "renewTime"})
_SCALARS = frozenset({str, int, bool, type(None)})


class Items(list[Any]):
    """The outline of a list, with the names of the fields that tell its items apart."""

    keys: Sequence[str]


class PartialOutline(dict[str, Any]):
    """The outline of a `Partial` struct."""

    shape: type
    undeclared: frozenset[str]
    read_from: ReadFrom | None
    #: The version of the stored object that it is to be laid over, if there is one.
    target: Version | None


class Unsendable(NamedTuple):
    """A value that the server would refuse or change. It is an error only once it is written."""

    problem: str
    error: type[Exception] = ValueError


class _Field(NamedTuple):
    name: str = ""
    json_name: str = ""
    #: The value that is written by leaving the field out.
    omitted: object = UNSET
    keys: Sequence[str] = ()


_NO_FIELD = _Field()


def outline(value: Any, target: Version | None = None, field: _Field = _NO_FIELD) -> Any:
    if type(value) in _SCALARS or value is UNSET:
        return value
    if isinstance(value, msgspec.Struct) and not value.__struct_config__.array_like:
        return _struct(value, target)
    if isinstance(value, Mapping):
        names = msgspec.to_builtins(dict.fromkeys(value), str_keys=True)
        return dict(zip(names, (outline(each, target) for each in value.values()), strict=True))
    if isinstance(value, list | tuple):
        items = Items(outline(member, target) for member in value)
        items.keys = field.keys
        return items
    if isinstance(value, set | frozenset):
        return outline(sorted(value, key=encode), target)
    if isinstance(value, datetime):
        return _time(value, field)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else Unsendable(f"JSON has no {value}")
    try:
        return outline(msgspec.json.decode(encode(value)))
    except TypeError as error:
        return Unsendable(str(error), TypeError)


def _struct(value: msgspec.Struct, target: Version | None) -> dict[str, Any]:
    shape, fields = type(value), dict[str, Any]()
    if isinstance(value, Partial):
        fields = PartialOutline()
        fields.shape, fields.undeclared = value._declared, value._undeclared
        shape, fields.read_from = value._declared, read_from(value)
        fields.target = target
    if tag_field := shape.__struct_config__.tag_field:
        fields[tag_field] = shape.__struct_config__.tag
    for field in _fields(shape):
        member = getattr(value, field.name)
        is_omitted = not isinstance(member, Partial) and member == field.omitted
        fields[field.json_name] = UNSET if is_omitted else outline(member, target, field)
    return fields


def _time(moment: datetime, field: _Field) -> str | Unsendable:
    if moment.utcoffset() is None:
        return Unsendable(f"the time {moment} has no zone; give it one, such as tzinfo=UTC")
    precision = "microseconds" if field.json_name in MICRO_TIMES else "auto"
    return moment.astimezone(UTC).isoformat(timespec=precision).replace("+00:00", "Z")


@cache
def _fields(struct: type[msgspec.Struct]) -> list[_Field]:
    omits_defaults = struct.__struct_config__.omit_defaults
    fields = []
    for field in msgspec.structs.fields(struct):
        omitted: object = UNSET
        factory = field.default_factory
        is_struct = isinstance(factory, type) and issubclass(factory, msgspec.Struct)
        if field.default is None or (omits_defaults and field.default is not msgspec.NODEFAULT):
            omitted = field.default
        elif omits_defaults and factory in (list, dict, set):
            omitted = factory()
        elif omits_defaults and is_struct:
            # Only a struct that says nothing. Nobody may fill in the defaults of any other.
            is_empty = all(each is UNSET for each in outline(factory()).values())
            omitted = factory() if is_empty else UNSET
        fields.append(_Field(field.name, field.encode_name, omitted, _list_map_keys(field.type)))
    return fields


def _list_map_keys(annotation: object) -> Sequence[str]:
    if isinstance(annotation, msgspec.Meta):
        keys: Sequence[str] = (annotation.extra_json_schema or {}).get(LIST_MAP_KEYS, ())
        return keys
    if typing.get_origin(annotation) in (Annotated, typing.Union, UnionType):
        return next(filter(None, map(_list_map_keys, typing.get_args(annotation))), ())
    return ()
