"""Reads the JSON that the API server accepts and msgspec does not."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect, structs

T = TypeVar("T")

# The server's `date-time` takes any mark before the fraction, any offset, and text after a `T`.
_TIME = re.compile(r"(.{10}T\d\d:\d\d:\d\d)(?:.(\d+))?(?:Z|([+-])(\d\d):(\d\d))(?:T.*)?", re.DOTALL)
_YEAR_ZERO = "0000-"

type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)


def decode_as(shape: type[T], json: bytes) -> T:
    """As in Go, a null stands for a field that is left out, unless the field takes None."""
    try:
        return msgspec.json.decode(json, type=shape)
    except msgspec.ValidationError:
        plain = _respelt(type_info(shape), msgspec.json.decode(json))
    return msgspec.json.decode(msgspec.json.encode(plain), type=shape)


def type_nodes(shape: Any) -> Iterator[inspect.Type | inspect.Field]:
    """Each type and field within `shape`, at any depth, once."""
    seen = set()
    pending: list[Any] = [type_info(shape)]
    while pending:
        node = pending.pop()
        if isinstance(node, tuple):
            pending += node
        elif isinstance(node, inspect.Type | inspect.Field) and id(node) not in seen:
            seen.add(id(node))
            pending += structs.astuple(node)
            yield node


def takes_none(node: inspect.Type) -> bool:
    if isinstance(node, inspect.Metadata):
        return takes_none(node.type)
    if isinstance(node, inspect.UnionType):
        return node.includes_none
    if isinstance(node, inspect.LiteralType):
        return None in node.values
    return isinstance(node, inspect.AnyType | inspect.RawType | inspect.NoneType)


def _respelt(node: inspect.Type, value: Any) -> Any:
    match node, value:
        case inspect.Metadata(), _:
            return _respelt(node.type, value)
        case inspect.UnionType(), _:
            for member in node.types:
                value = _respelt(member, value)
        case inspect.StructType() | inspect.DataclassType() | inspect.TypedDictType(), dict():
            types = {field.encode_name: field.type for field in node.fields}
            return {
                name: _respelt(types[name], member) if name in types else member
                for name, member in value.items()
                if member is not None or name not in types or takes_none(types[name])
            }
        case inspect.DictType(), dict():
            return {name: _respelt(node.value_type, member) for name, member in value.items()}
        case inspect.CollectionType(), list():
            return [_respelt(node.item_type, item) for item in value]
        case inspect.DateTimeType(), str():
            return _time(value)
        case inspect.DateType(), str() if value.startswith(_YEAR_ZERO):
            return "0001-01-01"
        case inspect.UUIDType(), str():
            return value.replace("-", "")
    return value


def _time(text: str) -> str:
    """A time outside the years that Python has becomes the first or the last that it has."""
    if not (found := _TIME.fullmatch(text.upper())):
        return text
    local, fraction, sign, hours, minutes = found.groups("0")
    moment = datetime.max if local.startswith("9") else datetime.min  # noqa: DTZ901
    offset = timedelta(hours=int(hours), minutes=int(minutes))
    try:
        if not local.startswith(_YEAR_ZERO):
            exact = datetime.fromisoformat(f"{local}.{fraction}")
            with suppress(OverflowError):
                moment = exact + offset if sign == "-" else exact - offset
    except ValueError:
        return text
    return f"{moment.isoformat()}Z"
