"""`TypedObject`: an API object as an instance of the user's own class."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar

import msgspec

from kubeclient._errors import KubeError
from kubeclient._objects.object import Object, OwnerReference
from kubeclient._objects.split import split
from kubeclient._typed.outline import outline
from kubeclient._typed.overlay import overlay
from kubeclient._typed.strict import fits_exactly, has_own_checks
from kubeclient._typed.undeclared import Remembers, remember_undeclared

T = TypeVar("T", bound="TypedObject")

_ORIGIN = "_origin"


class DecodeError(KubeError):
    """An object does not fit the class. `object` is what the server holds."""

    def __init__(self, message: str, object: Object) -> None:
        super().__init__(message)
        self.object = object


class _Origin(NamedTuple):
    shape: type
    stored: Object


class _Remembering(Remembers, msgspec.Struct, dict=True, rename="camel"):
    """Has room for an `_Origin` outside its fields."""


class ObjectMeta(_Remembering, kw_only=True, omit_defaults=True):
    """An object's `metadata`. What is empty is not sent."""

    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: list[str] = []
    owner_references: list[OwnerReference] = []


class Condition(msgspec.Struct, kw_only=True, omit_defaults=True, rename="camel"):
    """One aspect of an object's state."""

    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str | None = None
    message: str | None = None
    observed_generation: int | None = None
    last_transition_time: datetime | None = None


class TypedObject(_Remembering, kw_only=True):
    """The base of a class that `custom_resource` names. An instance is its reader's own to edit.

    One that was read remembers its JSON, so writing it keeps the fields that the class lacks.

    A nested struct takes such fields along when you move it, even to another object. One that has
    any is an instance of a subclass, which compares as your class does. `copy.copy`,
    `copy.deepcopy` and `copy.replace` keep them, but `msgspec.structs.replace` cannot.
    """

    api_version: ClassVar[str] = ""
    kind: ClassVar[str] = ""

    metadata: ObjectMeta = msgspec.field(default_factory=ObjectMeta)

    @classmethod
    def from_object(cls, obj: Object) -> Self:
        """Decodes `obj`, or raises `DecodeError`."""
        typed = _decode(cls, obj)
        if not _shows_all(cls, obj):
            parts = split(obj.to_json())
            # An object's metadata is often given to a new object, which must not get the rest.
            parts.pop("metadata", None)
            remember_undeclared(typed, parts, (obj.uid, obj.resource_version))
        # On both, so that it outlives a `msgspec.structs.replace` of either.
        vars(typed)[_ORIGIN] = vars(typed.metadata)[_ORIGIN] = _Origin(cls, obj)
        return typed

    def to_dict(self, base: Object | None = None) -> dict[str, Any]:
        """The JSON that this was read from, with the changes made since.

        `base` stands in for that JSON, for an object that was built anew or from an older one.
        """
        require_kind(type(self))
        origin = origin_of(self)
        stored, before, version = {}, {}, None
        if target := base or origin:
            unedited = target.view(type(self)) if target is origin else self.from_object(target)
            stored, before = target.to_dict(), outline(unedited)
            version = target.uid, target.resource_version
        body = overlay(stored, before, outline(self, version))
        return {"apiVersion": self.api_version, "kind": self.kind, "metadata": {}, **body}

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def key(self) -> str:
        """`namespace/name`, or the name alone for a cluster-scoped object."""
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def resource_version(self) -> str:
        return self.metadata.resource_version

    @property
    def generation(self) -> int:
        return self.metadata.generation

    @property
    def deletion_timestamp(self) -> datetime | None:
        return self.metadata.deletion_timestamp

    @property
    def labels(self) -> Mapping[str, str]:
        return self.metadata.labels

    @property
    def annotations(self) -> Mapping[str, str]:
        return self.metadata.annotations

    @property
    def owner_references(self) -> tuple[OwnerReference, ...]:
        return tuple(self.metadata.owner_references)


def check_fit(shape: type[TypedObject], obj: Object) -> None:
    """Raises what `shape.from_object(obj)` would, and does half of the work for later calls."""
    if not _shows_all(shape, obj) or has_own_checks(shape):
        _decode(shape, obj)


def _decode(shape: type[T], obj: Object) -> T:
    require_kind(shape)
    try:
        return obj.view(shape)
    except (msgspec.ValidationError, RecursionError) as error:
        message = f"{shape.kind} {obj.key} does not fit the class {shape.__name__}: {error}"
        raise DecodeError(message, obj) from None


def _shows_all(shape: type[TypedObject], obj: Object) -> bool:
    """Whether an instance has all of the object, so that nothing must be noted for a write."""
    if obj._fits_exactly is not shape and fits_exactly(shape, obj.to_json(), is_object=True):
        obj._fits_exactly = shape
    return obj._fits_exactly is shape


def origin_of(obj: TypedObject) -> Object | None:
    """What `obj` was read from. None if it was built, even with another kind's metadata."""
    origin: _Origin | None = vars(obj).get(_ORIGIN) or vars(obj.metadata).get(_ORIGIN)
    return origin.stored if origin and origin.shape is type(obj) else None


def require_kind(shape: object) -> None:
    if not (isinstance(shape, type) and issubclass(shape, TypedObject) and shape.kind):
        name = getattr(shape, "__name__", type(shape).__name__)
        raise TypeError(f"{name} must be a subclass of TypedObject with @custom_resource(...)")
