"""Turns a class's annotations into a structural OpenAPI schema, as a CRD must have."""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from inspect import cleandoc
from typing import Any, Literal

import msgspec
from msgspec import NODEFAULT, UNSET, inspect

from kubeclient._objects.lenient import takes_none
from kubeclient._typed.outline import LIST_MAP_KEYS
from kubeclient._typed.overlay import as_json
from kubeclient._typed.typed_object import Condition, ObjectMeta, TypedObject

Schema = dict[str, Any]

_PRESERVE = "x-kubernetes-preserve-unknown-fields"
_VALIDATIONS = "x-kubernetes-validations"
_LIST_TYPE = "x-kubernetes-list-type"
_MAP_TYPE = "x-kubernetes-map-type"
_ATOMIC = {"object": _MAP_TYPE, "array": _LIST_TYPE}
_DEFAULTS, _LIKE = "kubeclient.defaults", "kubeclient.like"
_STRING_FORMATS: dict[type[inspect.Type], str] = {
    inspect.DateTimeType: "date-time",
    inspect.DateType: "date",
    inspect.UUIDType: "uuid",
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
    As a struct's attribute `__schema__`, it applies wherever that struct is used.
    """
    if isinstance(required, str) or isinstance(list_map_keys, str):
        raise TypeError("required and list_map_keys must be lists of names, not one string")
    keywords = {
        "format": format,
        "nullable": nullable,
        "required": required and list(required),
        "default": as_json(default),
        _LIST_TYPE: "map" if list_map_keys else None,
        LIST_MAP_KEYS: list_map_keys and list(list_map_keys),
        _MAP_TYPE: map_type,
        _PRESERVE: preserve_unknown_fields or None,
        _VALIDATIONS: _validations(rules) or None,
    }
    return msgspec.Meta(
        extra_json_schema=_given(keywords), extra=_given({_DEFAULTS: defaults, _LIKE: like}) or None
    )


def root_schema(shape: type, rules: Sequence[Rule]) -> Schema:
    root = _schema(inspect.type_info(shape), _Place(shape.__name__, (), defaults=True))
    if "status" in root.get("required", ()):
        raise _Place(f"{shape.__name__}.status", (), True).refuse(
            "the server drops the status of a new object, so it needs a default, such as None"
        )
    root["properties"].pop("metadata")
    root["properties"] = {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
        **root["properties"],
    }
    return root | _given({_VALIDATIONS: _validations(rules) or None})


class _Place(msgspec.Struct, frozen=True):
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
        if keys := added.get(LIST_MAP_KEYS):
            _check_keys(keys, inner.get("items", {}), place)
        return _given({"description": added.get("description")}) | inner | added
    if isinstance(node, inspect.UnionType):
        return _union(node, place)
    if isinstance(node, _Record):
        return _record(node, place)
    if isinstance(node, inspect.DictType):
        if node.key_type not in (inspect.StrType(), inspect.AnyType()):
            raise place.refuse("it cannot limit the keys of a map, so they must be plain `str`")
        values = _member(node.value_type, place)
        free = values == {_PRESERVE: True, "nullable": True}
        bounds = _given({"minProperties": node.min_length, "maxProperties": node.max_length})
        return (
            {"type": "object"}
            | ({_PRESERVE: True} if free else {"additionalProperties": values})
            | bounds
        )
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
    own = getattr(node.cls, "__schema__", None) or msgspec.Meta()
    defaults = (own.extra or {}).get(_DEFAULTS, place.defaults) and node.cls is not ObjectMeta
    properties = {
        field.encode_name: _field(field, _Place(f"{place.path}.{field.name}", enclosing, defaults))
        for field in node.fields
    }
    if place.enclosing and isinstance(node.cls, type) and issubclass(node.cls, TypedObject):
        properties = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}} | properties
    if defaults:
        _check_defaults(node, properties, place)
    added = copy.deepcopy(own.extra_json_schema or {})
    required = [field.encode_name for field in node.fields if field.required]
    required += [name for name in added.pop("required", ()) if name not in required]
    # A dataclass without a docstring is given its signature for one.
    doc = vars(node.cls).get("__doc__") or ""
    described = None if doc.startswith(f"{node.cls.__name__}(") else cleandoc(doc) or None
    return (
        _given(
            {
                "description": described,
                "type": "object",
                "required": required or None,
                "properties": properties,
            }
        )
        | added
    )


def _check_defaults(node: _Record, properties: Schema, place: _Place) -> None:
    """The server refuses a CRD whose default breaks the field's own rules."""
    if not isinstance(node, inspect.StructType):
        return
    for field in msgspec.structs.fields(node.cls):
        if "default" in (described := properties[field.encode_name]):
            try:
                msgspec.convert(described["default"], field.type)
                problem = _lacks_required(described["default"], described)
            except msgspec.ValidationError as error:
                problem = str(error)
            if problem:
                at = _Place(f"{place.path}.{field.name}", (), True)
                raise at.refuse(f"its default is not a valid value: {problem}")


def _lacks_required(value: object, described: Schema) -> str:
    given = value if isinstance(value, dict) else described.get("required", ())
    missing = [name for name in described.get("required", ()) if name not in given]
    return f"it lacks {', '.join(missing)}" if missing else ""


def _check_keys(keys: Sequence[str], item: Schema, place: _Place) -> None:
    for key in keys:
        described = item.get("properties", {}).get(key)
        if described is None or not (key in item.get("required", ()) or "default" in described):
            raise place.refuse(f"the key {key!r} must be a field that is required or has a default")


def _field(field: inspect.Field, place: _Place) -> Schema:
    if field.default is None:  # Written by leaving the field out, so null is never needed.
        return _schema(field.type, place)
    result = _member(field.type, place)
    if "default" in result or not _has_defaults(field.type, place):
        return result
    if field.default is not NODEFAULT and field.default is not UNSET:
        result["default"] = as_json(field.default)
    elif field.default_factory is not NODEFAULT:
        default = as_json(field.default_factory())
        # A factory such as `uuid4` has no one value for the server to store.
        if default == as_json(field.default_factory()):
            result["default"] = default
    return result


def _member(node: inspect.Type, place: _Place) -> Schema:
    result = _schema(node, place)
    if result.pop("nullable", takes_none(node)):
        result["nullable"] = True
        if "enum" in result:  # No `enum` takes a null, but a null skips `allOf`.
            result["allOf"] = [*result.get("allOf", ()), {"enum": result.pop("enum")}]
    return result


def _list(node: inspect.CollectionType, place: _Place) -> Schema:
    result: Schema = {"type": "array", "items": _member(node.item_type, place)}
    if isinstance(node, inspect.SetType | inspect.FrozenSetType):
        result[_LIST_TYPE] = "set"
        item = result["items"]
        if item.get("nullable") or _PRESERVE in item:
            raise place.refuse("the items of a set cannot be None or Any")
        if item.get("type") in _ATOMIC:  # The server compares such items only as wholes.
            item[_ATOMIC[item["type"]]] = "atomic"
            item.pop(LIST_MAP_KEYS, None)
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
        case inspect.BytesType() | inspect.ByteArrayType():
            if node.min_length or node.max_length is not None:
                raise place.refuse("it cannot limit the length of bytes")
            # To the server, the empty string is not base64.
            return {"type": "string", "anyOf": [{"format": "byte"}, {"maxLength": 0}]}
        case inspect.DateTimeType(tz=False):
            raise place.refuse("its times have a zone")
        case inspect.LiteralType():
            return _enum([value for value in node.values if value is not None], place)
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


def _given(keywords: Schema) -> Schema:
    return {name: value for name, value in keywords.items() if value is not None}
