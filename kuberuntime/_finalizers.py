"""Adding and removing one finalizer without disturbing those of other controllers.

A typed object that was current is kept so, which spares its next write a conflict.
"""

from typing import Any

from kubeclient import NotFound, Object, Resource, TypedObject, TypedResource
from kuberuntime._retry import retry_on_conflict


def add_finalizer(
    resource: Resource | TypedResource[Any], obj: Object | TypedObject, finalizer: str
) -> bool:
    """Puts `finalizer` on `obj`, with no request if it is there.

    Returns whether the object is protected. False means that it is gone, or that its deletion
    began without the finalizer: do not create what the finalizer would have to clean up.
    """
    if finalizer in _finalizers(obj):
        return True
    untyped = resource.untyped if isinstance(resource, TypedResource) else resource

    def add() -> bool:
        live = untyped.get(obj.name, obj.namespace or None)
        if live.uid != obj.uid:
            return False
        if finalizer in _finalizers(live):
            return True
        if live.deletion_timestamp is not None:
            return False
        _write(untyped, obj, live, [*_finalizers(live), finalizer])
        return True

    try:
        return retry_on_conflict(add)
    except NotFound:
        return False


def remove_finalizer(
    resource: Resource | TypedResource[Any], obj: Object | TypedObject, finalizer: str
) -> None:
    """Takes `finalizer` off `obj`, with no request if `obj` lacks it. `obj` may be gone."""
    if finalizer not in _finalizers(obj):
        return
    untyped = resource.untyped if isinstance(resource, TypedResource) else resource

    def remove() -> None:
        live = untyped.get(obj.name, obj.namespace or None)
        if live.uid == obj.uid and finalizer in _finalizers(live):
            others = [name for name in _finalizers(live) if name != finalizer]
            _write(untyped, obj, live, others)

    try:
        retry_on_conflict(remove)
    except NotFound:
        return


def _finalizers(obj: Object | TypedObject) -> list[str]:
    if isinstance(obj, TypedObject):
        return obj.metadata.finalizers
    return obj["metadata"].get("finalizers") or []


def _write(
    resource: Resource, obj: Object | TypedObject, live: Object, finalizers: list[str]
) -> None:
    # A merge patch replaces the whole list; the version keeps it from undoing another's change.
    metadata = {"resourceVersion": live.resource_version, "finalizers": finalizers}
    patched = resource.patch(live.name, {"metadata": metadata}, live.namespace or None)
    if isinstance(obj, TypedObject) and obj.resource_version == live.resource_version:
        obj.metadata.finalizers = _finalizers(patched)
        obj.metadata.resource_version = patched.resource_version
