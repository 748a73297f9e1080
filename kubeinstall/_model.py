"""What operations report, as data."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, Self

from kubeclient import Object

GroupKind = tuple[str, str]
Action = Literal[
    "created", "updated", "replaced", "deleted", "unchanged", "ignored", "kept", "released"
]
State = Literal["pending", "ready", "failed", "gone"]


@dataclass(frozen=True, order=True)
class Ref:
    """Names an object. The API version is only the way to reach it, and no part of equality."""

    group: str
    kind: str
    namespace: str
    name: str
    version: str = field(compare=False)

    @classmethod
    def of(cls, api_version: str, kind: str, namespace: str, name: str) -> Self:
        """Takes the parts as a manifest has them. `namespace` is empty at cluster scope."""
        group, _, version = api_version.rpartition("/")
        return cls(group, kind, namespace, name, version)

    @property
    def api_version(self) -> str:
        """As in a manifest: `apps/v1`, or `v1`."""
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def group_kind(self) -> GroupKind:
        """The group and the kind, which name a type in all its versions."""
        return self.group, self.kind

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}{'/' if self.namespace else ''}{self.name}"


@dataclass(frozen=True)
class Outcome:
    """What happened to one object or, in a diff, what would."""

    ref: Ref
    action: Action
    """`created`, `updated`, `replaced`, `deleted` or `unchanged`; `ignored` if it exists outside
    the set; `kept` if it was spared from pruning; `released` if it is no longer the set's."""
    detail: str = ""
    """The reason, for a person."""
    diff: str = field(default="", repr=False)
    """A unified diff with Secrets masked. Only `Bundle.diff` fills it in."""
    object: Object | None = field(default=None, repr=False, compare=False)
    """The object as the server returned it; for a deleted one, as last read."""

    @property
    def changed(self) -> bool:
        """Whether the object was written or deleted."""
        return self.action in ("created", "updated", "replaced", "deleted")


@dataclass(frozen=True)
class Status:
    """How far an object has come."""

    ref: Ref
    state: State
    """`pending`, `ready`, `failed` or `gone`."""
    detail: str = ""
    """What it is waiting for, or why it failed."""


Progress = Callable[[Outcome | Status], None]
