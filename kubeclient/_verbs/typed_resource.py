"""The verbs, for one class."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    TypedDict,
    TypeVar,
    Unpack,
)

import msgspec
import tenacity

from kubeclient._cancel import Cancellation
from kubeclient._errors import Conflict
from kubeclient._objects.object import Object
from kubeclient._objects.selector import Selector
from kubeclient._typed.overlay import as_json, merge_patch
from kubeclient._typed.typed_object import TypedObject, origin_of
from kubeclient._verbs.resource import Body, FieldValidation, Resource
from kubeclient._verbs.status import ATTEMPTS, edited_status, erased_fields, save_status, status_of
from kubeclient._verbs.typed_results import TypedList, TypedWatch

if TYPE_CHECKING:
    from kubeclient._verbs.aio import AsyncTypedResource

T = TypeVar("T", bound=TypedObject)


class _Call(TypedDict, total=False):
    timeout: float | None
    cancel: Cancellation | None


class _Write(_Call, total=False):
    dry_run: bool
    field_validation: FieldValidation | None


class _ManagedWrite(_Write, total=False):
    field_manager: str | None


class _Selection(TypedDict, total=False):
    label_selector: str | Selector | None
    field_selector: str | None
    managed_fields: bool
    cancel: Cancellation | None


class _List(_Selection, total=False):
    page_size: int
    timeout: float | None


class _Watch(_Selection, total=False):
    resource_version: str | None
    send_initial_events: bool
    timeout_seconds: int
    idle_timeout: float | None


class TypedResource(Generic[T]):
    """`Resource`'s verbs and options, which here give and take instances of one class.

    A verb raises `DecodeError` if its one result does not fit, even when that follows a write.
    `untyped` reaches such an object, and the subresources that are of another kind.
    """

    def __init__(self, shape: type[T], untyped: Resource) -> None:
        self._shape = shape
        self._read = shape.from_object
        self.untyped = untyped
        self.api_version = untyped.api_version
        self.kind = untyped.kind
        self.plural = untyped.plural
        self.namespaced = untyped.namespaced
        self.verbs = untyped.verbs
        self.delete = untyped.delete
        self.delete_collection = untyped.delete_collection
        self.wait_for_deletion = untyped.wait_for_deletion

    @cached_property
    def aio(self) -> "AsyncTypedResource[T]":
        """The same verbs, as awaitables."""
        from kubeclient._verbs.aio import AsyncTypedResource

        return AsyncTypedResource(self)

    def __repr__(self) -> str:
        return f"<TypedResource {self.api_version} {self.kind}>"

    def get(self, name: str, namespace: str | None = None, **options: Unpack[_Call]) -> T:
        return self._read(self.untyped.get(name, namespace, **options))

    def pages(
        self, namespace: str | None = None, **options: Unpack[_List]
    ) -> Iterator[TypedList[T]]:
        for page in self.untyped.pages(namespace, **options):
            yield TypedList(self._shape, page)

    def list(self, namespace: str | None = None, **options: Unpack[_List]) -> TypedList[T]:
        return TypedList(self._shape, self.untyped.list(namespace, **options))

    def watch(self, namespace: str | None = None, **options: Unpack[_Watch]) -> TypedWatch[T]:
        watch = self.untyped.watch(namespace, **options)
        return TypedWatch(self._shape, watch, options.get("resource_version") or "")

    def wait_for(
        self,
        name: str,
        condition: str | Callable[[T], object],
        namespace: str | None = None,
        **options: Unpack[_Call],
    ) -> T:
        test = condition if isinstance(condition, str) else lambda obj: condition(self._read(obj))
        return self._read(self.untyped.wait_for(name, test, namespace, **options))

    def create(self, obj: T, namespace: str | None = None, **options: Unpack[_ManagedWrite]) -> T:
        return self._read(self.untyped.create(self._own(obj).to_dict(), namespace, **options))

    def update(
        self,
        obj: T,
        namespace: str | None = None,
        *,
        subresource: Literal["status"] | None = None,
        **options: Unpack[_ManagedWrite],
    ) -> T:
        """Replaces the fields that the class declares.

        Unless `obj` was read at its `resource_version`, a read comes first, to learn the others.
        """
        origin = origin_of(self._own(obj))
        if origin and origin.resource_version == obj.resource_version != "":
            stored = origin
        else:
            stored = self.untyped.get(
                obj.name,
                namespace or obj.namespace,
                timeout=options.get("timeout"),
                cancel=options.get("cancel"),
            )
        if subresource and not obj.resource_version:
            self._refuse_erasing(stored, getattr(obj, "status", None))
        body = obj.to_dict(stored)
        body["metadata"].setdefault("resourceVersion", stored.resource_version)
        updated = self.untyped.update(body, namespace, subresource=subresource, **options)
        return self._read(updated if subresource else self._with_status(obj, updated, options))

    def apply(
        self,
        obj: T,
        namespace: str | None = None,
        *,
        field_manager: str,
        force: bool = False,
        subresource: Literal["status"] | None = None,
        **options: Unpack[_Write],
    ) -> T:
        """Server-side apply. The manager comes to own every field that is not None."""
        body = self._own(obj).to_dict()
        body["metadata"].pop("managedFields", None)
        applied = self.untyped.apply(
            body,
            namespace,
            field_manager=field_manager,
            force=force,
            subresource=subresource,
            **options,
        )
        if origin_of(obj) and not subresource:
            managed = {**options, "field_manager": field_manager}
            applied = self._with_status(obj, applied, managed)
        return self._read(applied)

    def patch(
        self,
        name: str,
        patch: T | Body | Sequence[Body],
        namespace: str | None = None,
        *,
        strategy: Literal["merge", "json", "strategic"] = "merge",
        subresource: Literal["status"] | None = None,
        **options: Unpack[_ManagedWrite],
    ) -> T:
        """An instance stands for a merge patch of what has changed in it since it was read."""
        edited = patch if isinstance(patch, TypedObject) and not subresource else None
        if isinstance(patch, TypedObject):
            origin = origin_of(self._own(patch))
            if origin is None or strategy != "merge":
                raise ValueError(
                    f"a {self.kind} can only be a merge patch of the changes since it was read; "
                    "get() it first, or use apply()"
                )
            namespace = namespace or patch.namespace
            patch = _changes(origin, patch.to_dict())
            if not subresource and "status" in self.untyped.subresources:
                patch.pop("status", None)  # It gets a request of its own.
        patched = self.untyped.patch(
            name, patch, namespace, strategy=strategy, subresource=subresource, **options
        )
        return self._read(self._with_status(edited, patched, options) if edited else patched)

    def patch_status(
        self,
        name: str,
        status: msgspec.Struct | Body,
        namespace: str | None = None,
        *,
        resource_version: str | None = None,
        **options: Unpack[_Call],
    ) -> T:
        """A mapping is merged in. A struct replaces the fields that it declares, after a read.

        A struct that would erase a stored value raises `ValueError`, unless `resource_version`
        shows that the caller has read that value.
        """
        if not isinstance(status, msgspec.Struct):
            return self._read(
                self.untyped.patch_status(
                    name, status, namespace, resource_version=resource_version, **options
                )
            )
        if isinstance(status, TypedObject) or "status" not in self._shape.__struct_fields__:
            raise TypeError(f"a {type(status).__name__} is not the status of a {self.kind}")

        def replace() -> T:
            stored = self.untyped.get(name, namespace, **options)
            if not resource_version:
                self._refuse_erasing(stored, status)
            wanted = msgspec.structs.replace(self._read(stored), status=status)
            patch = _changes(stored, wanted.to_dict())
            if resource_version:
                patch["metadata"] = {"resourceVersion": resource_version}
            return self.patch(name, patch, namespace, subresource="status", **options)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Conflict),
            stop=tenacity.stop_after_attempt(1 if resource_version else ATTEMPTS),
            reraise=True,
        )
        return retrying(replace)

    def _refuse_erasing(self, stored: Object, status: object) -> None:
        """For a status that was built without a look at the stored one."""
        if erased := erased_fields(getattr(self._read(stored), "status", None), status):
            raise ValueError(
                f"this {type(status).__name__} would erase {', '.join(erased)} of {self.kind} "
                f"{stored.key}. Edit the status of an object that you have read and update() it, "
                "or give patch_status a dict with only the fields to change"
            )

    def _with_status(self, obj: TypedObject, written: Object, options: Body) -> Object:
        """Stores an edit of the status too, which a write to the object itself has ignored."""
        if not ("status" in obj.__struct_fields__ and "status" in self.untyped.subresources):
            return written
        if origin := origin_of(obj):
            before, after = status_of(origin), edited_status(obj, origin)
        else:
            before, after = _default_status(self._shape), status_of(obj.to_dict())
        return save_status(self.untyped, written, before, after, **options)

    def _own(self, obj: T) -> T:
        if not isinstance(obj, self._shape):
            raise TypeError(
                f"expected a {self._shape.__name__}, got a {type(obj).__name__}; "
                "`untyped` has the verbs for other bodies"
            )
        return obj


def _default_status(shape: type[TypedObject]) -> dict[str, Any]:
    """What an object that was built anew says of its status without its author's doing."""
    [field] = (each for each in msgspec.structs.fields(shape) if each.name == "status")
    factory = field.default_factory
    default = field.default if factory is msgspec.NODEFAULT else factory()
    return {} if default is msgspec.NODEFAULT else status_of({"status": as_json(default)})


def _changes(stored: Object, wanted: Body) -> dict[str, Any]:
    patch = merge_patch(stored.to_dict(), wanted)
    # A merge patch replaces a list whole, which would undo what others have added to it since.
    if _has_list(patch.values()):
        patch.setdefault("metadata", {}).setdefault("resourceVersion", stored.resource_version)
    return patch


def _has_list(values: Iterable[object]) -> bool:
    return any(
        _has_list(value.values()) if isinstance(value, Mapping) else isinstance(value, list)
        for value in values
    )
