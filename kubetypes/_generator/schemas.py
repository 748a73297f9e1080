"""From one OpenAPI schema to an annotation, for built-in kinds and CRDs alike."""

import re
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import msgspec
from msgspec import field

from kubeclient import TypedObject
from kubetypes._generator.names import class_name, field_names
from kubetypes._generator.source import Module

_SCALARS = {"boolean": "bool", "integer": "int", "number": "float", "string": "str"}
_ENVELOPE = ("apiVersion", "kind", "metadata")
_NOT_IN_A_NAME = re.compile('["\\\\\x00-\x1f\ud800-\udfff]')


class GeneratorError(Exception):
    """The input cannot become classes. The text says where, and why."""


class Schema(msgspec.Struct, rename="camel"):
    """One level. It has no `oneOf` and the like: in a CRD they limit values, and add no field."""

    type: str = ""
    format: str = ""
    description: str = ""
    nullable: bool = False
    default: Any = msgspec.UNSET
    enum: list[Any] | None = None
    required: list[str] | None = None
    properties: dict[str, Any] | None = None
    additional_properties: Any = None
    items: Any = None
    all_of: list[Any] | None = None
    ref: str = field(default="", name="$ref")
    is_int_or_string: bool = field(default=False, name="x-kubernetes-int-or-string")
    is_free: bool = field(default=False, name="x-kubernetes-preserve-unknown-fields")
    list_type: str = field(default="", name="x-kubernetes-list-type")
    list_keys: list[str] | None = field(default=None, name="x-kubernetes-list-map-keys")
    map_type: str = field(default="", name="x-kubernetes-map-type")


class Place(NamedTuple):
    #: For messages.
    path: str
    #: What a class for the schema here would be called.
    name: str

    def member(self, json_name: str) -> "Place":
        shown = json_name if json_name.isidentifier() else repr(json_name)
        return Place(f"{self.path}.{shown}", self.name + class_name(json_name))

    def item(self) -> "Place":
        return Place(f"{self.path}[*]", self.name)

    def refuse(self, problem: str) -> GeneratorError:
        return GeneratorError(f"cannot describe {self.path}: {problem}")

    def read(self, schema: object) -> Schema:
        if isinstance(schema, dict):  # To the server, a key with no value is not there.
            schema = {key: value for key, value in schema.items() if value is not None}
        try:
            return msgspec.convert(schema, Schema)
        except msgspec.ValidationError as error:
            raise self.refuse(f"it is not a schema: {error}") from None


class Member(NamedTuple):
    name: str
    json_name: str
    schema: Schema
    place: Place


def members(schema: Schema, place: Place, *, is_kind: bool) -> list[Member]:
    """The fields of a class. `TypedObject` has a kind's first three, and takes some more names."""
    properties = {
        name: each
        for name, each in (schema.properties or {}).items()
        if not (is_kind and name in _ENVELOPE)
    }
    names = field_names(properties, dir(TypedObject) if is_kind else ())
    found = []
    for json_name, each in properties.items():
        inner = place.member(json_name)
        if not json_name or _NOT_IN_A_NAME.search(json_name):
            raise inner.refuse("its name is empty, or has a quote, backslash or control character")
        found.append(Member(names[json_name], json_name, inner.read(each), inner))
    return found


class Translator(ABC):
    def __init__(self, module: Module) -> None:
        self.module = module

    @abstractmethod
    def named(self, schema: Schema, place: Place) -> str | None:
        """The annotation of a schema that has a class or refers to one. None for any other."""

    def annotation(self, schema: Schema, place: Place) -> str:
        if named := self.named(schema, place):
            return named
        if schema.is_int_or_string or schema.format == "int-or-string":
            return "int | str"
        match schema.type, schema.format:
            case "string", "date-time":
                return self.module.use("datetime", "datetime")
            case "string", "byte":
                return "bytes"
            case "array", _:
                if schema.items is None:
                    raise place.refuse("an array needs `items`")
                return f"list[{self._element(schema.items, place)}]"
            case "object", _ if schema.additional_properties not in (None, True, False, {}):
                return f"dict[str, {self._element(schema.additional_properties, place)}]"
            case "object", _:
                return f"dict[str, {self.module.use('typing', 'Any')}]"
            case "", _ if schema.is_free:
                return self.module.use("typing", "Any")
            case "", _:
                raise place.refuse("it needs a `type`, or x-kubernetes-preserve-unknown-fields")
        if schema.type not in _SCALARS:
            raise place.refuse(f"OpenAPI has no type {schema.type!r}")
        return _SCALARS[schema.type]

    def _element(self, element: object, place: Place) -> str:
        schema = place.item().read(element)
        annotation = self.annotation(schema, place.item())
        return optional(annotation) if schema.nullable else annotation


def optional(annotation: str) -> str:
    return annotation if annotation == "Any" else f"{annotation} | None"
