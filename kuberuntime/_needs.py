"""A right that a manager needs."""

from dataclasses import dataclass

from kubeclient import TypedObject

VERBS = ("get", "list", "watch", "create", "update", "patch", "delete", "deletecollection")


@dataclass(frozen=True)
class Need:
    api_version: str
    kind: str
    shape: type[TypedObject] | None
    verbs: tuple[str, ...]
    #: None for all.
    namespaces: frozenset[str] | None
    subresource: str = ""
    #: Empty for all.
    names: tuple[str, ...] = ()
