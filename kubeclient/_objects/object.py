"""`Object`: an API object of any kind, kept as JSON until someone reads it."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from functools import lru_cache
from types import MappingProxyType
from typing import Any, ClassVar, TypeVar

import msgspec
from msgspec import Raw

from kubeclient._objects.dictionary import Dictionary
from kubeclient._objects.lenient import decode_as
from kubeclient._objects.models import as_mapping, to_model
from kubeclient._objects.partial import note_copy
from kubeclient._objects.spelling import warn_of_missed_fields
from kubeclient._objects.split import Fields, split

T = TypeVar("T")


class OwnerReference(msgspec.Struct, frozen=True, rename="camel", gc=False):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False
    block_owner_deletion: bool = False


class _Identity(msgspec.Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    deletion_timestamp: datetime | None = None


class _Metadata(msgspec.Struct, rename="camel"):
    generation: int = 0
    annotations: dict[str, str] | None = None
    owner_references: tuple[OwnerReference, ...] | None = None


class _Head(msgspec.Struct, rename="camel"):
    api_version: str = ""
    kind: str = ""
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


class _ManagedFields(msgspec.Struct, gc=False):
    manager: str = ""
    operation: str = ""
    subresource: str = ""
    fields: Raw = msgspec.field(default=Raw(b"{}"), name="fieldsV1")


def _plain(value: object) -> object:
    if isinstance(value, Object):
        return Raw(value.to_json())
    if isinstance(value, Mapping):
        return dict(value)
    return as_mapping(value)


encode = msgspec.json.Encoder(enc_hook=_plain).encode
_decode_identity = msgspec.json.Decoder(_Identity).decode
_decode_head = msgspec.json.Decoder(_Head).decode
_decode_labels = msgspec.json.Decoder(dict[str, str] | None).decode
_decode_managed_fields = msgspec.json.Decoder(list[_ManagedFields] | None).decode
_NO_LABELS: Mapping[str, str] = MappingProxyType({})


@lru_cache(maxsize=2048)
def _shared_labels(encoded: bytes) -> Mapping[str, str]:
    """The replicas of a workload share one mapping; other objects share at least its keys."""
    labels = _decode_labels(encoded) or {}
    return MappingProxyType({sys.intern(key): value for key, value in labels.items()})


def _without_managed_fields(metadata: bytes | Raw) -> Raw:
    """They mirror the object, and are the only part of its metadata that can nest deeply."""
    return Raw(encode(split(metadata) | {"managedFields": None}))


def _applied_by(manager: str, managed_fields: bytes) -> bytes | None:
    if b"Apply" in managed_fields:
        with contextlib.suppress(RecursionError):
            for entry in _decode_managed_fields(managed_fields) or ():
                if (entry.manager, entry.operation, entry.subresource) == (manager, "Apply", ""):
                    return bytes(entry.fields)
    return None


class Object(Mapping[str, Any]):
    """A read-only mapping. Each read decodes anew, so the result is the reader's own copy.

    So `obj["spec"]["replicas"] = 5` changes nothing. Edit `body = obj.to_dict()` and send that.

    The name, namespace, UID, version, labels and deletion time are stored. The other properties and
    `view` scan the JSON, and `to_model` is by far the slowest. `repr` never shows the contents. If
    an object is nested too deeply for Python, only `view` and reading that part raise
    `RecursionError`.
    """

    __slots__ = (
        "_applied",
        "_data",
        "_deletion_timestamp",
        "_dictionary",
        "_fits_exactly",
        "_labels",
        "_name",
        "_namespace",
        "_resource_version",
        "_uid",
    )

    _is_partial: ClassVar[bool] = False

    def __init__(self, fields: Fields, managed_fields: bool | str = True) -> None:
        """Not for users, who call `from_dict`. Takes over `fields` and keeps no slice of it."""
        metadata = split(fields.get("metadata", b"{}"))
        entries = None if managed_fields is True else metadata.pop("managedFields", None)
        self._applied = None
        if entries and isinstance(managed_fields, str):
            applied = _applied_by(managed_fields, bytes(entries))
            self._applied = (managed_fields, applied) if applied else None
        labels = metadata.get("labels")
        self._labels = _shared_labels(bytes(labels)) if labels else _NO_LABELS
        encoded = encode(metadata)
        try:
            identity = _decode_identity(encoded)
        except RecursionError:
            identity = _decode_identity(_without_managed_fields(encoded))
        self._name = identity.name
        self._namespace = sys.intern(identity.namespace)
        self._uid = identity.uid
        self._resource_version = identity.resource_version
        self._deletion_timestamp = identity.deletion_timestamp
        if "metadata" in fields:
            fields["metadata"] = Raw(encoded)
        # The encoder's result keeps the spare room that it grew; a copy has the exact size.
        self._data = bytes(memoryview(encode(fields)))
        #: With one, `_data` is compressed. Without, it is the JSON.
        self._dictionary: Dictionary | None = None
        #: A typed class that is known to fit this object and to declare all its fields.
        self._fits_exactly: type | None = None

    @classmethod
    def from_dict(cls, body: Mapping[str, Any]) -> "Object":
        try:
            return cls(split(encode(body)))
        except msgspec.ValidationError as error:
            raise ValueError(f"the object's metadata is malformed: {error}") from None

    @property
    def name(self) -> str:
        return self._name

    @property
    def namespace(self) -> str:
        """Empty for a cluster-scoped object."""
        return self._namespace

    @property
    def key(self) -> str:
        """`namespace/name`, or the name alone for a cluster-scoped object."""
        return f"{self._namespace}/{self._name}" if self._namespace else self._name

    @property
    def uid(self) -> str:
        return self._uid

    @property
    def resource_version(self) -> str:
        return self._resource_version

    @property
    def deletion_timestamp(self) -> datetime | None:
        return self._deletion_timestamp

    @property
    def labels(self) -> Mapping[str, str]:
        return self._labels

    @property
    def annotations(self) -> Mapping[str, str]:
        return MappingProxyType(self._head().metadata.annotations or {})

    @property
    def owner_references(self) -> tuple[OwnerReference, ...]:
        return self._head().metadata.owner_references or ()

    @property
    def generation(self) -> int:
        return self._head().metadata.generation

    @property
    def api_version(self) -> str:
        return self._head().api_version

    @property
    def kind(self) -> str:
        return self._head().kind

    def applied_fields(self, field_manager: str) -> dict[str, Any]:
        """The `fieldsV1` of what that manager owns by server-side apply, or else an empty dict.

        It needs a read with `managed_fields` true, or set to that manager's name.
        """
        manager, applied = self._applied or ("", None)
        if manager != field_manager:
            entries = split(split(self.to_json()).get("metadata", b"{}")).get("managedFields", b"")
            applied = _applied_by(field_manager, bytes(entries))
        return msgspec.json.decode(applied or b"{}", type=dict[str, Any])

    def view(self, struct: type[T]) -> T:
        """Decodes only the fields that a `msgspec.Struct` declares.

        Names must match the JSON's, so a struct in snake_case needs `rename="camel"`.
        """
        json = self.to_json()
        warn_of_missed_fields(struct, json)
        return decode_as(struct, json)

    def to_json(self) -> bytes:
        return self._dictionary.decompress(self._data) if self._dictionary else self._data

    def to_dict(self) -> dict[str, Any]:
        note_copy(self._uid, self._resource_version, in_part=self._is_partial)
        return msgspec.json.decode(self.to_json(), type=dict[str, Any])

    def to_model(self) -> Any:
        """The official client's class for this kind, such as `V1Pod`."""
        return to_model(self.api_version, self.kind, self.to_dict())

    def _compressed(self, data: bytes, dictionary: Dictionary) -> "Object":
        """A copy, since another thread may be reading this one."""
        twin = object.__new__(type(self))
        twin._data, twin._dictionary = data, dictionary
        twin._name, twin._namespace, twin._uid = self._name, self._namespace, self._uid
        twin._resource_version, twin._labels = self._resource_version, self._labels
        twin._deletion_timestamp, twin._applied = self._deletion_timestamp, self._applied
        twin._fits_exactly = self._fits_exactly
        return twin

    def _head(self) -> _Head:
        try:
            return _decode_head(self.to_json())
        except RecursionError:
            fields = split(self.to_json())
            head = {name: raw for name, raw in fields.items() if name in ("apiVersion", "kind")}
            head["metadata"] = _without_managed_fields(fields.get("metadata", b"{}"))
            return _decode_head(encode(head))

    def __getitem__(self, field: str) -> Any:
        if field == "metadata":
            note_copy(self._uid, self._resource_version, in_part=self._is_partial)
        return msgspec.json.decode(split(self.to_json())[field])

    def __contains__(self, field: object) -> bool:
        return field in split(self.to_json())

    def __iter__(self) -> Iterator[str]:
        return iter(split(self.to_json()))

    def __len__(self) -> int:
        return len(split(self.to_json()))

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Object):
            return self.to_json() == other.to_json() or self.to_dict() == other.to_dict()
        return self.to_dict() == dict(other) if isinstance(other, Mapping) else NotImplemented

    def __hash__(self) -> int:
        return hash((self._namespace, self._name, self._resource_version))

    def __reduce__(self) -> tuple[Any, ...]:
        return Object.from_dict, (self.to_dict(),)

    def __repr__(self) -> str:
        # Never the contents: this may be a Secret on its way into a log.
        return f"<{self.kind or 'Object'} {self.key} at version {self._resource_version!r}>"


class _PartialObject(Object):
    """The result of a metadata-only read."""

    __slots__ = ()
    _is_partial = True


class ObjectList(list[Object]):
    """Objects, with the version of the collection from which a watch can go on."""

    def __init__(self, items: Iterable[Object] = (), resource_version: str = "") -> None:
        super().__init__(items)
        self.resource_version = resource_version


class ObjectReader:
    """Makes `Object`s of one kind. List items and metadata-only answers do not name it."""

    def __init__(
        self, api_version: str, kind: str, managed_fields: bool | str, metadata_only: bool = False
    ) -> None:
        self._class = _PartialObject if metadata_only else Object
        self._type = {"apiVersion": Raw(encode(api_version)), "kind": Raw(encode(kind))}
        self._managed_fields = managed_fields

    def read(self, fields: Fields) -> Object:
        # The type goes first and wins, so listed and watched objects are the same bytes.
        return self._class({**self._type, **fields, **self._type}, self._managed_fields)
