"""Names a class's kind, and writes its CustomResourceDefinition."""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec

from kubeclient._typed.schema import Rule, root_schema
from kubeclient._typed.typed_object import TypedObject, require_kind

T = TypeVar("T", bound=TypedObject)

_API_VERSION = re.compile(r"([a-z0-9][a-z0-9.-]*/)?[a-z][a-z0-9-]*")
_PLURAL = re.compile(r"[a-z]([a-z0-9-]*[a-z0-9])?")
_DEFINITION = "_definition"
# Without a webhook the server would only relabel an object, and drop what the version lacks. With
# this one, a request that needs a conversion fails until the real one takes its place.
_NO_WEBHOOK_YET = {"namespace": "kube-system", "name": "conversion-webhook-is-not-configured"}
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


class _Definition(msgspec.Struct, frozen=True):
    names: dict[str, Any]
    scope: str
    annotations: Mapping[str, str]
    columns: Sequence[Column]
    rules: Sequence[Rule]
    scale: Scale | None
    external: bool


class KindInfo(NamedTuple):
    """What `custom_resource` was told of a class."""

    group: str
    plural: str
    namespaced: bool
    external: bool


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
    external: bool = False,
) -> Callable[[type[T]], type[T]]:
    """Gives a `TypedObject` its `api_version` and its `kind`, by default the class's name.

    The other arguments are for `crd_for`. `annotations` go on the CRD itself. `external` says that
    the kind is someone else's, so that a manager leaves its CRD and its `observedGeneration` alone.
    `rules` apply to the whole object.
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
        definition = _Definition(names, scope, annotations or {}, columns, rules, scale, external)
        setattr(shape, _DEFINITION, definition)
        return shape

    return decorate


def kind_info(shape: type[TypedObject]) -> KindInfo:
    """The names under which the class's kind is served, with no request."""
    definition, group = _definition(shape), shape.api_version.rpartition("/")[0]
    namespaced = definition.scope == "Namespaced"
    return KindInfo(group, definition.names["plural"], namespaced, definition.external)


def crd_for(shape: type[TypedObject], *others: type[TypedObject]) -> dict[str, Any]:
    """The CustomResourceDefinition with one version for each class, which stores the first.

    A `status` field gives the status subresource. Versions whose schemas differ need a conversion
    webhook; until one is configured, the server refuses to convert between them.
    """
    definition, info = _definition(shape), kind_info(shape)
    if "." not in info.group:
        raise ValueError(f"a CRD needs a group with a dot, and {shape.kind} has {info.group!r}")
    for other in others:
        if (kind_info(other)[:3], other.kind) != (info[:3], shape.kind):
            raise ValueError(
                f"{other.__name__} and {shape.__name__} are not versions of one kind: give "
                "custom_resource the same group, kind=, plural= and namespaced= for both"
            )
    versions = [_version(each, stored=each is shape) for each in (shape, *others)]
    if len(names := {each["name"] for each in versions}) < len(versions):
        raise ValueError(f"each class needs a version of its own, not {', '.join(sorted(names))}")
    spec = {
        "group": info.group,
        "scope": definition.scope,
        "names": copy.deepcopy(definition.names),
        "versions": versions,
    }
    if any(each["schema"] != versions[0]["schema"] for each in versions):
        target = {"service": dict(_NO_WEBHOOK_YET)}
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": target}
        spec["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": _present(
            name=f"{info.plural}.{info.group}", annotations=dict(definition.annotations)
        ),
        "spec": spec,
    }


def _definition(shape: type[TypedObject]) -> _Definition:
    require_kind(shape)
    definition: _Definition = getattr(shape, _DEFINITION)
    return definition


def _version(shape: type[TypedObject], *, stored: bool) -> dict[str, Any]:
    definition = _definition(shape)
    schema = root_schema(shape, definition.rules)
    subresources: dict[str, Any] = {"status": {}} if "status" in schema["properties"] else {}
    if definition.scale:
        subresources["scale"] = _scale(definition.scale, schema)
    name = shape.api_version.rpartition("/")[2]
    return {"name": name, "served": True, "storage": stored} | _present(
        subresources=subresources,
        additionalPrinterColumns=[_column(column, schema) for column in definition.columns],
        schema={"openAPIV3Schema": schema},
    )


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
