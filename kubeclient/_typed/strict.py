"""Tells in one pass whether JSON fits a struct and has no field that the struct lacks.

It decodes into a twin of the class, in which every struct refuses unknown fields.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Optional, Union, get_args, get_origin

import msgspec
from msgspec import Raw, Struct, inspect, structs

from kubeclient._objects.lenient import type_nodes

_CONTAINERS = (list, tuple, dict, Sequence, Mapping)
_twins: dict[object, Any] = {}


class _Unchecked(Struct):
    """Stands where the twin cannot follow the class, as in a cycle. No JSON fits it."""

    def __post_init__(self) -> None:
        raise ValueError


def fits_exactly(shape: type[Struct], json: bytes | Raw, *, is_object: bool = False) -> bool:
    """False can also mean that it cannot tell. It runs no `__post_init__`.

    With `is_object`, the JSON may have `apiVersion`, `kind`, and more metadata than is declared.
    """
    try:
        _decoder(shape, is_object).decode(json)
    except (msgspec.ValidationError, RecursionError):
        return False
    return True


@cache
def has_own_checks(shape: type[Struct]) -> bool:
    return any(hasattr(each, "__post_init__") for each in _structs_in(shape))


@cache
def _decoder(shape: type[Struct], is_object: bool) -> msgspec.json.Decoder[Any]:
    if not is_object:
        return msgspec.json.Decoder(_twin(shape, ()))
    [metadata] = (each.type for each in structs.fields(shape) if each.name == "metadata")
    envelope = {"apiVersion": str, "kind": str, "metadata": metadata}
    return msgspec.json.Decoder(_twin_of_struct(shape, (), envelope))


def _twin(annotation: Any, enclosing: tuple[object, ...]) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        inner = _twin(arguments[0], enclosing)
        return inner if inner is _Unchecked else Annotated[inner, *arguments[1:]]
    if origin in (Union, UnionType):
        members = [_twin(each, enclosing) for each in arguments]
        if _Unchecked in members:  # A union cannot have it beside another struct.
            members = [each for each in members if each in (_Unchecked, NoneType)]
        return Union[*members]
    if origin in _CONTAINERS and arguments:
        return origin[*(each if each is ... else _twin(each, enclosing) for each in arguments)]
    if isinstance(shape := origin or annotation, type) and issubclass(shape, Struct):
        if shape.__struct_config__.array_like:
            return annotation
        if annotation in enclosing:
            return _Unchecked
        if annotation not in _twins:
            _twins[annotation] = _twin_of_struct(annotation, enclosing, {})
        return _twins[annotation]
    return _Unchecked if _structs_in(annotation) else annotation


def _twin_of_struct(shape: Any, enclosing: tuple[object, ...], given: dict[str, Any]) -> type:
    """`given` has the types of fields that are added to it, or replace its own."""
    fields = {name: (type, msgspec.field(default=None, name=name)) for name, type in given.items()}
    for field in structs.fields(shape):
        if (name := field.encode_name) not in given:
            twin = _twin(field.type, (*enclosing, shape))
            # As in Go, a null stands for a field that is left out.
            optional = Optional[twin], msgspec.field(default=None, name=name)  # noqa: UP045
            fields[name] = (twin, msgspec.field(name=name)) if field.required else optional
    config = (get_origin(shape) or shape).__struct_config__
    return msgspec.defstruct(
        "Twin",
        [(f"field_{index}", *field) for index, field in enumerate(fields.values())],
        tag=config.tag,
        tag_field=config.tag_field,
        forbid_unknown_fields=True,
        kw_only=True,
        gc=False,
    )


def _structs_in(annotation: Any) -> list[type]:
    nodes = type_nodes(annotation)
    classes = (node.cls for node in nodes if isinstance(node, inspect.StructType))
    return [get_origin(each) or each for each in classes]
