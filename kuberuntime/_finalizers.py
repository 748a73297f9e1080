"""Adding and removing one finalizer without disturbing those of other controllers."""

from kubeclient import NotFound, Object, Resource
from kuberuntime._retry import retry_on_conflict


def add_finalizer(resource: Resource, obj: Object, finalizer: str) -> bool:
    """Puts `finalizer` on `obj`, with no request if it is there.

    Returns whether the object is protected. False means that it is gone, or that its deletion
    began without the finalizer: do not create what the finalizer would have to clean up.
    """
    if finalizer in _finalizers(obj):
        return True

    def add() -> bool:
        live = resource.get(obj.name, obj.namespace or None)
        if live.uid != obj.uid:
            return False
        if finalizer in _finalizers(live):
            return True
        if live.deletion_timestamp is not None:
            return False
        _write(resource, live, [*_finalizers(live), finalizer])
        return True

    try:
        return retry_on_conflict(add)
    except NotFound:
        return False


def remove_finalizer(resource: Resource, obj: Object, finalizer: str) -> None:
    """Takes `finalizer` off `obj`, with no request if `obj` lacks it. `obj` may be gone."""
    if finalizer not in _finalizers(obj):
        return

    def remove() -> None:
        live = resource.get(obj.name, obj.namespace or None)
        if live.uid == obj.uid and finalizer in _finalizers(live):
            _write(resource, live, [name for name in _finalizers(live) if name != finalizer])

    try:
        retry_on_conflict(remove)
    except NotFound:
        return


def _finalizers(obj: Object) -> list[str]:
    return obj["metadata"].get("finalizers") or []


def _write(resource: Resource, live: Object, finalizers: list[str]) -> None:
    # A merge patch replaces the whole list; the version keeps it from undoing another's change.
    metadata = {"resourceVersion": live.resource_version, "finalizers": finalizers}
    resource.patch(live.name, {"metadata": metadata}, live.namespace or None)
