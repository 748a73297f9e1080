"""Turns a class's annotations into a structural OpenAPI schema, as a CRD must have."""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from inspect import cleandoc
from typing import Any, Literal

import msgspec
from msgspec import NODEFAULT, UNSET, inspect

from kubeclient._overlay import LIST_MAP_KEYS, outline, overlay
from kubeclient._typed import Condition, ObjectMeta

Schema = dict[str, Any]

_PRESERVE = "x-kubernetes-preserve-unknown-fields"
_VALIDATIONS = "x-kubernetes-validations"
_LIST_TYPE = "x-kubernetes-list-type"
_DEFAULTS, _LIKE = "kubeclient.defaults", "kubeclient.like"
_STRING_FORMATS: dict[type[inspect.Type], str] = {
    inspect.DateTimeType: "date-time",
    inspect.DateType: "date",
    inspect.UUIDType: "uuid",
    inspect.BytesType: "byte",
    inspect.ByteArrayType: "byte",
}
_JSON_TYPES = {str: "string", int: "integer", bool: "boolean"}
_Record = inspect.StructType | inspect.DataclassType | inspect.TypedDictType


@dataclass(frozen=True)
class Rule:
    """A CEL expression that must hold. `self` is the value, and `oldSelf` the one it replaces."""

    rule: str
    message: str = ""
    _: KW_ONLY
    field_path: str = ""
    message_expression: str = ""
    reason: str = ""


def schema(
    *,
    rules: Sequence[Rule] = (),
    format: str | None = None,
    nullable: bool | None = None,
    required: Sequence[str] | None = None,
    default: object = None,
    defaults: bool | None = None,
    list_map_keys: Sequence[str] | None = None,
    map_type: Literal["atomic", "granular"] | None = None,
    preserve_unknown_fields: bool | None = None,
    like: object = None,
) -> msgspec.Meta:
    """For `Annotated`: what a CRD can say of a field and `msgspec.Meta` cannot.

    `default` is the CRD's, in place of the class's. `defaults=False` keeps the class's defaults,
    of this field and all within it, out of the CRD, so that the server does not store them.
    `like` is a type for the CRD to describe instead, such as a struct for a field read as a dict.
    """
    if isinstance(required, str) or isinstance(list_map_keys, str):
        raise TypeError("required and list_map_keys must be lists of names, not one string")
    keywords = {
        "format": format,
        "nullable": nullable,
        "required": required and list(required),
        "default": _json(default),
        _LIST_TYPE: "map" if list_map_keys else None,
        LIST_MAP_KEYS: list_map_keys and list(list_map_keys),
        "x-kubernetes-map-type": map_type,
        _PRESERVE: preserve_unknown_fields or None,
        _VALIDATIONS: _validations(rules) or None,
    }
    return msgspec.Meta(
        extra_json_schema=_given(keywords), extra=_given({_DEFAULTS: defaults, _LIKE: like}) or None
    )


def root_schema(shape: type, rules: Sequence[Rule]) -> Schema:
    root = _schema(inspect.type_info(shape), _Place(shape.__name__, (), defaults=True))
    root["properties"].pop("metadata")
    root["properties"] = {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
        **root["properties"],
    }
    return root | _given({_VALIDATIONS: _validations(rules) or None})


@dataclass(frozen=True)
class _Place:
    path: str
    enclosing: tuple[type, ...]
    defaults: bool

    def refuse(self, problem: str) -> TypeError:
        return TypeError(f"a CRD cannot describe {self.path}: {problem}")


def _schema(node: inspect.Type, place: _Place) -> Schema:
    if isinstance(node, inspect.Metadata):
        like = (node.extra or {}).get(_LIKE)
        described = node.type if like is None else inspect.type_info(like)
        inner = _schema(described, _Place(place.path, place.enclosing, _has_defaults(node, place)))
        added = copy.deepcopy(node.extra_json_schema or {})
        if examples := added.pop("examples", None):
            added["example"] = examples[0]
        return _given({"description": added.get("description")}) | inner | added
    if isinstance(node, inspect.UnionType):
        return _union(node, place)
    if isinstance(node, _Record):
        return _record(node, place)
    if isinstance(node, inspect.DictType):
        values = _member(node.value_type, place)
        free = values == {_PRESERVE: True}
        bounds = _given({"minProperties": node.min_length, "maxProperties": node.max_length})
        return {"type": "object"} | (values if free else {"additionalProperties": values}) | bounds
    if isinstance(node, inspect.CollectionType):
        return _list(node, place)
    return _scalar(node, place)


def _union(node: inspect.UnionType, place: _Place) -> Schema:
    members = [
        _schema(each, place) for each in node.types if not isinstance(each, inspect.NoneType)
    ]
    if len(members) == 1:
        return members[0]
    types = sorted(member.pop("type", "") for member in members)
    if types == ["integer", "string"] and not any("enum" in member for member in members):
        return {"x-kubernetes-int-or-string": True} | members[0] | members[1]
    raise place.refuse("the only unions it has are `int | str` and those with None")


def _record(node: _Record, place: _Place) -> Schema:
    if node.cls in place.enclosing:
        raise place.refuse(f"{node.cls.__name__} contains itself; use dict[str, Any] there")
    if isinstance(node, inspect.StructType) and (node.array_like or node.tag_field):
        raise place.refuse(f"{node.cls.__name__} is tagged or array_like")
    enclosing = (*place.enclosing, node.cls)
    defaults = place.defaults and node.cls is not ObjectMeta
    properties = {
        field.encode_name: _field(field, _Place(f"{place.path}.{field.name}", enclosing, defaults))
        for field in node.fields
    }
    required = [field.encode_name for field in node.fields if field.required]
    # A dataclass without a docstring is given its signature for one.
    doc = vars(node.cls).get("__doc__") or ""
    described = None if doc.startswith(f"{node.cls.__name__}(") else cleandoc(doc) or None
    return _given(
        {
            "description": described,
            "type": "object",
            "required": required or None,
            "properties": properties,
        }
    )


def _field(field: inspect.Field, place: _Place) -> Schema:
    if field.default is None:  # Written by leaving the field out, so null is never needed.
        return _schema(field.type, place)
    result = _member(field.type, place)
    if "default" in result or not _has_defaults(field.type, place):
        return result
    if field.default is not NODEFAULT and field.default is not UNSET:
        result["default"] = _json(field.default)
    elif field.default_factory is not NODEFAULT:
        default = _json(field.default_factory())
        # A factory such as `uuid4` has no one value for the server to store.
        if default == _json(field.default_factory()):
            result["default"] = default
    return result


def _member(node: inspect.Type, place: _Place) -> Schema:
    bare = node.type if isinstance(node, inspect.Metadata) else node
    nullable = isinstance(bare, inspect.UnionType) and bare.includes_none
    return _schema(node, place) | ({"nullable": True} if nullable else {})


def _list(node: inspect.CollectionType, place: _Place) -> Schema:
    result = {"type": "array", "items": _member(node.item_type, place)}
    if isinstance(node, inspect.SetType | inspect.FrozenSetType):
        result[_LIST_TYPE] = "set"
    elif isinstance(node.item_type, inspect.StructType) and node.item_type.cls is Condition:
        result |= {_LIST_TYPE: "map", LIST_MAP_KEYS: ["type"]}
    return result | _given({"minItems": node.min_length, "maxItems": node.max_length})


def _scalar(node: inspect.Type, place: _Place) -> Schema:
    match node:
        case inspect.AnyType() | inspect.RawType():
            return {_PRESERVE: True}
        case inspect.BoolType():
            return {"type": "boolean"}
        case inspect.IntType() | inspect.FloatType():
            return _number(node)
        case inspect.StrType(min_length=least, max_length=most, pattern=pattern):
            bounds = {"minLength": least, "maxLength": most, "pattern": pattern}
            return {"type": "string"} | _given(bounds)
        case inspect.LiteralType():
            return _enum(list(node.values), place)
        case inspect.EnumType():
            return _enum([member.value for member in node.cls], place)
    if format := _STRING_FORMATS.get(type(node)):
        return {"type": "string", "format": format}
    name = node.cls.__name__ if isinstance(node, inspect.CustomType) else type(node).__name__
    raise place.refuse(f"it has no type for a {name.removesuffix('Type')}")


def _number(node: inspect.IntType | inspect.FloatType) -> Schema:
    return _given(
        {
            "type": "integer" if isinstance(node, inspect.IntType) else "number",
            "minimum": node.ge if node.gt is None else node.gt,
            "exclusiveMinimum": node.gt is not None or None,
            "maximum": node.le if node.lt is None else node.lt,
            "exclusiveMaximum": node.lt is not None or None,
            "multipleOf": node.multiple_of,
        }
    )


def _enum(values: list[Any], place: _Place) -> Schema:
    types = {_JSON_TYPES.get(type(value)) for value in values}
    if len(types) != 1 or None in types:
        raise place.refuse("its choices must be all strings or all integers")
    return {"type": types.pop(), "enum": values}


def _has_defaults(node: inspect.Type, place: _Place) -> bool:
    extra = node.extra if isinstance(node, inspect.Metadata) else None
    return bool((extra or {}).get(_DEFAULTS, place.defaults))


def _validations(rules: Sequence[Rule]) -> list[Schema]:
    return [
        _given(
            {
                "rule": rule.rule,
                "fieldPath": rule.field_path or None,
                "message": rule.message or None,
                "messageExpression": rule.message_expression or None,
                "reason": rule.reason or None,
            }
        )
        for rule in rules
    ]


def _json(value: object) -> Any:
    return overlay(UNSET, UNSET, outline(value))


def _given(keywords: Schema) -> Schema:
    return {name: value for name, value in keywords.items() if value is not None}
