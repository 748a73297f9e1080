"""`TypedObject`: an API object as an instance of the user's own class."""

import copy
from collections.abc import Mapping
from datetime import datetime
from typing import Any, ClassVar, Literal, NamedTuple, Self

import msgspec

from kubeclient._errors import KubeError
from kubeclient._object import Object, OwnerReference
from kubeclient._overlay import list_items, outline, overlay

_ORIGIN = "_origin"


class DecodeError(KubeError):
    """An object does not fit the class. `object` is what the server holds."""

    def __init__(self, message: str, object: Object) -> None:
        super().__init__(message)
        self.object = object


class Origin(NamedTuple):
    """What a typed object was read from, and the items that its lists then had."""

    shape: type
    stored: Object
    items: list[object]

    def before(self) -> Any:
        """The object's outline when it was read. It is costly, and only a write needs it."""
        unedited: object = self.stored.view(self.shape)
        originals = dict(zip(map(id, list_items(unedited)), self.items, strict=False))
        return outline(unedited, originals=originals)


class _Remembering(msgspec.Struct, dict=True, rename="camel"):
    """Keeps an `Origin` outside its fields, where msgspec's own copies would leave it behind."""

    def __copy__(self) -> Self:
        twin = msgspec.structs.replace(self)
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (type(self), msgspec.structs.asdict(self), vars(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _restore(*copy.deepcopy(self.__reduce__()[1], memo))


def _restore(shape: type[_Remembering], fields: dict[str, Any], rest: dict[str, Any]) -> Any:
    restored = shape(**fields)
    vars(restored).update(rest)
    return restored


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
    """

    api_version: ClassVar[str] = ""
    kind: ClassVar[str] = ""

    metadata: ObjectMeta = msgspec.field(default_factory=ObjectMeta)

    @classmethod
    def from_object(cls, obj: Object) -> Self:
        """Decodes `obj`, or raises `DecodeError`."""
        require_kind(cls)
        try:
            typed = obj.view(cls)
        except (msgspec.ValidationError, RecursionError) as error:
            message = f"{cls.kind} {obj.key} does not fit the class {cls.__name__}: {error}"
            raise DecodeError(message, obj) from None
        origin = Origin(cls, obj, list_items(typed))
        # On both, so that it outlives a `msgspec.structs.replace` of either.
        vars(typed)[_ORIGIN] = vars(typed.metadata)[_ORIGIN] = origin
        return typed

    def to_dict(self, base: Object | None = None) -> dict[str, Any]:
        """The JSON that this was read from, with the changes made since.

        `base` stands in for that JSON, for an object that was built anew or from an older one.
        """
        require_kind(type(self))
        origin = origin_of(self)
        stored, before = (origin.stored.to_dict(), origin.before()) if origin else ({}, {})
        if base is not None and (origin is None or base is not origin.stored):
            newer = base.to_dict()
            # Where it can stay, the old outline is better: it knows this object's own list items.
            same = {name: before[name] for name in before if stored.get(name) == newer.get(name)}
            stored, before = newer, outline(self.from_object(base)) | same
        body = overlay(stored, before, outline(self))
        return {"apiVersion": self.api_version, "kind": self.kind, **body}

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


def origin_of(obj: TypedObject) -> Origin | None:
    """None for an object that was built, not read, even with another kind's metadata."""
    origin: Origin | None = vars(obj).get(_ORIGIN) or vars(obj.metadata).get(_ORIGIN)
    return origin if origin and origin.shape is type(obj) else None


def require_kind(shape: object) -> None:
    if not (isinstance(shape, type) and issubclass(shape, TypedObject) and shape.kind):
        name = getattr(shape, "__name__", type(shape).__name__)
        raise TypeError(f"{name} must be a subclass of TypedObject with @custom_resource(...)")
