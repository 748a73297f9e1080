"""A class with every field of a Pod, as Go's `v1.Pod` has, made from the server's OpenAPI."""

from datetime import datetime
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct, field

from kubeclient import Client, TypedObject, custom_resource

_SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool}


class _Schema(Struct, rename="camel"):
    type: str = ""
    format: str = ""
    ref: str = field(default="", name="$ref")
    all_of: "list[_Schema]" = []
    items: "_Schema | None" = None
    properties: "dict[str, _Schema]" = {}
    additional_properties: "_Schema | None" = None


class _Components(Struct):
    schemas: dict[str, _Schema]


class _Document(Struct):
    components: _Components


def pod_class(client: Client) -> type[TypedObject]:
    document = msgspec.json.decode(client.request("GET", "/openapi/v3/api/v1"), type=_Document)

    @cache
    def named(name: str) -> Any:
        schema = document.components.schemas[name]
        if not schema.properties:
            return type_of(schema)
        fields = [(key, type_of(each) | None, None) for key, each in schema.properties.items()]
        return msgspec.defstruct(
            name.rpartition(".")[2], fields, forbid_unknown_fields=True, gc=False
        )

    def type_of(schema: _Schema) -> Any:
        if schema.ref:
            return named(schema.ref.rpartition("/")[2])
        if schema.all_of:
            return type_of(schema.all_of[0])
        if schema.items:
            return tuple[type_of(schema.items), ...]  # type: ignore[misc]
        if schema.additional_properties:
            return dict[str, type_of(schema.additional_properties)]  # type: ignore[misc]
        return datetime if schema.format == "date-time" else _SCALARS.get(schema.type, Any)

    fields = [(part, named(f"io.k8s.api.core.v1.Pod{part.title()}")) for part in ("spec", "status")]
    shape: Any = msgspec.defstruct("Pod", fields, bases=(TypedObject,))
    return custom_resource("v1", plural="pods")(shape)
