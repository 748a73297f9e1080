"""The verbs, for one class. A write must also keep what the class does not declare."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal, TypeVar, Unpack

import msgspec

from kubeclient._errors import Conflict
from kubeclient._http.transport import Transport
from kubeclient._objects.models import Model
from kubeclient._objects.object import Object, ObjectList
from kubeclient._typed.overlay import as_json, merge_patch
from kubeclient._typed.typed_object import TypedObject, origin_of
from kubeclient._verbs.aio import AsyncVerbs
from kubeclient._verbs.discovery import Served
from kubeclient._verbs.options import ApplyOptions, RequestOptions, WriteOptions
from kubeclient._verbs.resource import Resource
from kubeclient._verbs.status import ATTEMPTS, edited_status, erased_fields, save_status, status_of
from kubeclient._verbs.typed_results import TypedList, TypedWatch, TypedWatchEvent
from kubeclient._verbs.verbs import Body, Strategy, Verbs
from kubeclient._verbs.watch import Watch

T = TypeVar("T", bound=TypedObject)


class TypedResource(Verbs[T, TypedList[T], TypedWatch[T], T, Literal["status"]]):
    """`Resource`'s verbs and options, which here give and take instances of one class.

    A verb raises `DecodeError` if its one result does not fit, even when that follows a write. A
    watch skips bookmarks and objects that do not fit, so resume from its `resource_version`.
    """

    def __init__(self, transport: Transport, shape: type[T], served: Served) -> None:
        super().__init__(transport, shape.api_version, served)
        self._shape = shape

    @cached_property
    def untyped(self) -> Resource:
        """Reaches an object that does not fit, and the subresources that are of another kind."""
        return Resource(self._transport, self.api_version, self._served)

    @cached_property
    def aio(self) -> AsyncVerbs[T, TypedList[T], TypedWatchEvent[T], T, Literal["status"]]:
        """The same verbs, as awaitables."""
        return AsyncVerbs(self, self._transport.session.submit)

    def update(
        self,
        body: T,
        namespace: str | None = None,
        *,
        subresource: Literal["status"] | None = None,
        **options: Unpack[WriteOptions],
    ) -> T:
        """Replaces the fields that the class declares.

        Unless `body` was read at its `resource_version`, a read comes first, to learn the others.
        """
        origin = origin_of(self._own(body))
        if origin and origin.resource_version == body.resource_version != "":
            stored = origin
        else:
            stored = self._stored(body.name, namespace or body.namespace, options)
        if subresource and not body.resource_version:
            self._refuse_erasing(stored, getattr(body, "status", None))
        whole = body.to_dict(stored)
        whole["metadata"].setdefault("resourceVersion", stored.resource_version)
        updated = self.untyped.update(whole, namespace, subresource=subresource, **options)
        return self._as_object(
            updated if subresource else self._with_status(body, updated, options)
        )

    def apply(
        self,
        body: T,
        namespace: str | None = None,
        *,
        field_manager: str,
        force: bool = False,
        subresource: Literal["status"] | None = None,
        **options: Unpack[ApplyOptions],
    ) -> T:
        """Server-side apply. The manager comes to own every field that is not None."""
        whole = self._own(body).to_dict()
        whole["metadata"].pop("managedFields", None)
        applied = self.untyped.apply(
            whole,
            namespace,
            field_manager=field_manager,
            force=force,
            subresource=subresource,
            **options,
        )
        if origin_of(body) and not subresource:
            managed = {**options, "field_manager": field_manager}
            applied = self._with_status(body, applied, managed)
        return self._as_object(applied)

    def patch(
        self,
        name: str,
        patch: T | Body | Sequence[Body],
        namespace: str | None = None,
        *,
        strategy: Strategy = "merge",
        subresource: Literal["status"] | None = None,
        **options: Unpack[WriteOptions],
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
            if not subresource and "status" in self.subresources:
                patch.pop("status", None)  # It gets a request of its own.
        patched = self.untyped.patch(
            name, patch, namespace, strategy=strategy, subresource=subresource, **options
        )
        return self._as_object(self._with_status(edited, patched, options) if edited else patched)

    def patch_status(
        self,
        name: str,
        status: Body | Model | msgspec.Struct,
        namespace: str | None = None,
        *,
        resource_version: str | None = None,
        **options: Unpack[RequestOptions],
    ) -> T:
        """A mapping is merged in. A struct replaces the fields that it declares, after a read.

        A struct that would erase a stored value raises `ValueError`, unless `resource_version`
        shows that the caller has read that value.
        """
        if not isinstance(status, msgspec.Struct):
            return super().patch_status(
                name, status, namespace, resource_version=resource_version, **options
            )
        if isinstance(status, TypedObject) or "status" not in self._shape.__struct_fields__:
            raise TypeError(f"a {type(status).__name__} is not the status of a {self.kind}")

        def replace() -> T:
            stored = self.untyped.get(name, namespace, **options)
            if not resource_version:
                self._refuse_erasing(stored, status)
            wanted = msgspec.structs.replace(self._as_object(stored), status=status)
            patch = _changes(stored, wanted.to_dict())
            if resource_version:
                patch["metadata"] = {"resourceVersion": resource_version}
            return self.patch(name, patch, namespace, subresource="status", **options)

        if not resource_version:
            for _ in range(ATTEMPTS - 1):
                with suppress(Conflict):
                    return replace()
        return replace()

    def _as_object(self, obj: Object) -> T:
        return self._shape.from_object(obj)

    def _as_list(self, objects: ObjectList) -> TypedList[T]:
        return TypedList(self._shape, objects)

    def _as_watch(self, watch: Watch, resource_version: str) -> TypedWatch[T]:
        return TypedWatch(self._shape, watch, resource_version)

    def _as_body(self, body: T) -> Body:
        return self._own(body).to_dict()

    def _refuse_erasing(self, stored: Object, status: object) -> None:
        """For a status that was built without a look at the stored one."""
        if erased := erased_fields(getattr(self._as_object(stored), "status", None), status):
            raise ValueError(
                f"this {type(status).__name__} would erase {', '.join(erased)} of {self.kind} "
                f"{stored.key}. Edit the status of an object that you have read and update() it, "
                "or give patch_status a dict with only the fields to change"
            )

    def _with_status(self, obj: TypedObject, written: Object, options: Body) -> Object:
        """Stores an edit of the status too, which a write to the object itself has ignored."""
        if not ("status" in obj.__struct_fields__ and "status" in self.subresources):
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
