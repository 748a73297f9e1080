"""Names a class's kind, and writes its CustomResourceDefinition."""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeVar

from kubeclient._schema import Rule, root_schema
from kubeclient._typed import TypedObject, require_kind

T = TypeVar("T", bound=TypedObject)

_API_VERSION = re.compile(r"([a-z0-9][a-z0-9.-]*/)?[a-z][a-z0-9-]*")
_PLURAL = re.compile(r"[a-z]([a-z0-9-]*[a-z0-9])?")
_DEFINITION = "_definition"
_COLUMN_TYPES = ("integer", "number", "boolean", "string")


@dataclass(frozen=True)
class Column:
    """A column of `kubectl get`. Its `type` is by default that of the field at `json_path`.

    With a `priority` above 0, only `-o wide` shows it.
    """

    name: str
    json_path: str
    _: KW_ONLY
    type: Literal["integer", "number", "boolean", "string", "date"] | None = None
    priority: int = 0
    description: str = ""


@dataclass(frozen=True)
class Scale:
    """The fields behind the scale subresource, which `kubectl scale` and autoscalers use."""

    spec_replicas_path: str = ".spec.replicas"
    status_replicas_path: str = ".status.replicas"
    label_selector_path: str = ""


@dataclass(frozen=True)
class _Definition:
    names: dict[str, Any]
    scope: str
    annotations: Mapping[str, str]
    columns: Sequence[Column]
    rules: Sequence[Rule]
    scale: Scale | None


def custom_resource(
    api_version: str,
    *,
    plural: str,
    kind: str | None = None,
    singular: str | None = None,
    namespaced: bool = True,
    short_names: Sequence[str] = (),
    categories: Sequence[str] = (),
    annotations: Mapping[str, str] | None = None,
    columns: Sequence[Column] = (),
    rules: Sequence[Rule] = (),
    scale: Scale | None = None,
) -> Callable[[type[T]], type[T]]:
    """Gives a `TypedObject` its `api_version` and its `kind`, by default the class's name.

    The other arguments are for `crd_for`. `annotations` go on the CRD itself.
    """
    if not (isinstance(api_version, str) and _API_VERSION.fullmatch(api_version)):
        raise ValueError(f"api_version must be like 'example.com/v1', got {api_version!r}")
    if not _PLURAL.fullmatch(plural):
        raise ValueError(f"plural must be a name in lower case, like 'widgets', got {plural!r}")
    if isinstance(short_names, str) or isinstance(categories, str):
        raise TypeError("short_names and categories must be lists of names, not one string")

    def decorate(shape: type[T]) -> type[T]:
        if not issubclass(shape, TypedObject):
            raise TypeError(f"{shape.__name__} must be a subclass of TypedObject")
        if taken := {"api_version", "kind"}.intersection(shape.__struct_fields__):
            raise TypeError(f"{shape.__name__} must not declare {min(taken)}: its class has one")
        shape.api_version, shape.kind = api_version, kind or shape.__name__
        names = _present(
            kind=shape.kind,
            listKind=f"{shape.kind}List",
            plural=plural,
            singular=singular or shape.kind.lower(),
            shortNames=list(short_names),
            categories=list(categories),
        )
        scope = "Namespaced" if namespaced else "Cluster"
        definition = _Definition(names, scope, annotations or {}, columns, rules, scale)
        setattr(shape, _DEFINITION, definition)
        return shape

    return decorate


def crd_for(shape: type[TypedObject]) -> dict[str, Any]:
    """The class's CustomResourceDefinition. A `status` field gives the status subresource."""
    require_kind(shape)
    definition: _Definition = getattr(shape, _DEFINITION)
    group, _, version = shape.api_version.rpartition("/")
    if "." not in group:
        raise ValueError(f"a CRD needs a group with a dot, and {shape.kind} has {group!r}")
    schema = root_schema(shape, definition.rules)
    subresources: dict[str, Any] = {"status": {}} if "status" in schema["properties"] else {}
    if definition.scale:
        subresources["scale"] = _scale(definition.scale, schema)
    served = _present(
        name=version,
        served=True,
        storage=True,
        subresources=subresources,
        additionalPrinterColumns=[_column(column, schema) for column in definition.columns],
        schema={"openAPIV3Schema": schema},
    )
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": _present(
            name=f"{definition.names['plural']}.{group}", annotations=dict(definition.annotations)
        ),
        "spec": {
            "group": group,
            "scope": definition.scope,
            "names": copy.deepcopy(definition.names),
            "versions": [served],
        },
    }


def _column(column: Column, schema: dict[str, Any]) -> dict[str, Any]:
    field = _field_at(column.json_path, schema)
    inferred = field["type"] if field.get("type") in _COLUMN_TYPES else "string"
    if field.get("format") == "date-time" or column.json_path == ".metadata.creationTimestamp":
        inferred = "date"
    return _present(
        name=column.name,
        type=column.type or inferred,
        jsonPath=column.json_path,
        priority=column.priority,
        description=column.description,
    )


def _scale(scale: Scale, schema: dict[str, Any]) -> dict[str, Any]:
    paths = _present(
        specReplicasPath=scale.spec_replicas_path,
        statusReplicasPath=scale.status_replicas_path,
        labelSelectorPath=scale.label_selector_path,
    )
    for path in paths.values():
        _field_at(path, schema)
    return paths


def _field_at(path: str, schema: dict[str, Any]) -> dict[str, Any]:
    """Empty where the schema does not say. The server would accept a misspelt path in silence."""
    if not path.startswith("."):
        raise ValueError(f"the path {path!r} must start with a dot")
    plain, bracket, _ = path.partition("[")
    for name in plain.split(".")[1:]:
        known = schema.get("properties", {})
        if name in known:
            schema = known[name]
        elif not known or not name or schema.get("x-kubernetes-preserve-unknown-fields"):
            return {}
        else:
            raise ValueError(f"the path {path!r} names {name!r}, not one of {', '.join(known)}")
    return {} if bracket else schema


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
