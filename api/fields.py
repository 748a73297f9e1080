"""What the CRD says of a field, beyond its type.

The structs read more than the CRD admits. A spec that was stored under a laxer CRD, or that
`create` has yet to send, gets the messages of `validation.py`, and its `abort` still works.
"""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from kubeclient import Rule, schema

DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
DNS_LABEL = "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"
TIME_OF_DAY = "^([01]?[0-9]|2[0-3]):[0-5][0-9]$"
LARGEST = 2**31 - 1


class Struct(msgspec.Struct, frozen=True, rename="camel"):
    pass


def doc(description: str) -> Meta:
    return Meta(description=description)


def only_in_crd(**keywords: Any) -> Meta:
    """OpenAPI's keywords, which msgspec does not enforce."""
    return Meta(extra_json_schema=keywords)


def at_least(least: int) -> Meta:
    return only_in_crd(format="int32", minimum=least, maximum=LARGEST)


def rule(cel: str, message: str, field_path: str = "") -> Meta:
    return schema(rules=[Rule(cel, message, field_path=field_path)])


class _Requirement(Struct, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()


class _LabelSelector(Struct, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[_Requirement, ...] = ()


class _TemplateMetadata(Struct, frozen=True):
    """The labels and annotations go on each Job. The rest is ignored."""

    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    creation_timestamp: Annotated[str, schema(nullable=True)] = ""


class _JobTemplate(Struct, frozen=True, kw_only=True):
    metadata: _TemplateMetadata | None = None
    spec: Annotated[
        dict[str, Any], doc("A batch/v1 JobSpec. The controller checks it by a dry run.")
    ]


# These two stay as they were stored: one is hashed, and a misspelt selector must not match all.
JobTemplate = Annotated[dict[str, Any], schema(like=_JobTemplate)]
LabelSelector = Annotated[dict[str, Any] | None, schema(like=_LabelSelector, map_type="atomic")]
ShortText = Annotated[str, only_in_crd(maxLength=253)]
