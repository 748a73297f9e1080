"""What the generated classes of the built-in kinds are made of."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import msgspec

from kubeclient import TypedObject, schema

_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)"
_SUFFIX = r"([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?"

#: An amount such as "500m", "1Gi" or 2. The server gives those of built-in kinds as strings.
Quantity = Annotated[
    int | str, msgspec.Meta(extra_json_schema={"pattern": f"^{_NUMBER}{_SUFFIX}$"})
]
SET = msgspec.Meta(extra_json_schema={"x-kubernetes-list-type": "set"})
ATOMIC = schema(map_type="atomic")


def Keys(*names: str) -> msgspec.Meta:
    return schema(list_map_keys=names)


def Default(value: object) -> msgspec.Meta:
    """For a list's key that may be left out. A CRD must say what it is then."""
    return schema(default=value)


def Schema(required: Sequence[str] = (), *, atomic: bool = False) -> msgspec.Meta:
    """A class's defaults stand for "not set", so the server must not store them."""
    return schema(defaults=False, required=required or None, map_type="atomic" if atomic else None)


class Part(msgspec.Struct, omit_defaults=True, rename="camel", gc=False):
    """Parts form trees, so the garbage collector need not visit them."""

    __schema__: ClassVar = Schema()


class Kind(TypedObject, omit_defaults=True):
    __schema__: ClassVar = Schema()


class Confidential:
    """Keeps the fields out of logs and tracebacks."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {getattr(self, 'key', '(not shown)')}>"

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        return [("key", getattr(self, "key", "(not shown)"))]
