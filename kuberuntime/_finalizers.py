"""Adding and removing one finalizer without disturbing those of other controllers.

A typed object that was current is kept so, which spares its next write a conflict.
"""

from typing import Any, TypeVar

import msgspec

from kubeclient import NotFound, Object, Resource, TypedObject, TypedResource
from kuberuntime._retry import retry_on_conflict

T = TypeVar("T", bound=Object | TypedObject)


class _Metadata(msgspec.Struct):
    finalizers: list[str] = msgspec.field(default_factory=list)


class _Head(msgspec.Struct):
    metadata: _Metadata


def add_finalizer(
    resource: Resource | TypedResource[Any], obj: Object | TypedObject, finalizer: str
) -> bool:
    """Puts `finalizer` on `obj`, with no request if it is there.

    Returns whether the object is protected. False means that it is gone, or that its deletion
    began without the finalizer: do not create what the finalizer would have to clean up.
    """
    result = set_finalizer(resource, obj, finalizer, present=True)
    return result is not None and finalizer in finalizers_of(result)


def remove_finalizer(
    resource: Resource | TypedResource[Any], obj: Object | TypedObject, finalizer: str
) -> None:
    """Takes `finalizer` off `obj`, with no request if `obj` lacks it. `obj` may be gone."""
    set_finalizer(resource, obj, finalizer, present=False)


def finalizers_of(obj: Object | TypedObject) -> list[str]:
    return (obj if isinstance(obj, TypedObject) else obj.view(_Head)).metadata.finalizers


def set_finalizer(
    resource: Resource | TypedResource[Any],
    obj: T,
    finalizer: str,
    *,
    present: bool,
    note: str | None = None,
) -> T | Object | None:
    """Returns the object as it then is, or None if it is gone. A terminating one gets none.

    With a `note`, the annotation of the finalizer's name is set to it, or removed if it is empty.
    """

    def is_done(each: Object | TypedObject) -> bool:
        has_note = note is None or each.annotations.get(finalizer, "") == note
        return has_note and (finalizer in finalizers_of(each)) == present

    if is_done(obj):
        return obj
    untyped = resource.untyped if isinstance(resource, TypedResource) else resource
    # The first try takes an unedited object for current, and so needs no read.
    known = [obj] if isinstance(obj, Object) else []

    def change() -> Object | None:
        live: Object = known.pop() if known else untyped.get(obj.name, obj.namespace or None)
        if live.uid != obj.uid:
            return None
        if is_done(live) or (present and live.deletion_timestamp):
            return live
        others = [each for each in finalizers_of(live) if each != finalizer]
        names = [*others, finalizer] if present else others
        # A merge patch replaces the whole list; the version keeps it from undoing another's change.
        metadata: dict[str, Any] = {"resourceVersion": live.resource_version, "finalizers": names}
        if note is not None:
            metadata["annotations"] = {finalizer: note or None}
        patched = untyped.patch(live.name, {"metadata": metadata}, live.namespace or None)
        if isinstance(obj, TypedObject) and obj.resource_version == live.resource_version:
            obj.metadata.finalizers = finalizers_of(patched)
            obj.metadata.resource_version = patched.resource_version
        return patched

    try:
        return retry_on_conflict(change)
    except NotFound:
        return None
