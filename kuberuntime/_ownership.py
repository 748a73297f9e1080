"""Owner references, and the adoption of orphans."""

from typing import Any

from kubeclient import NotFound, Object, OwnerReference, Resource, Selector
from kuberuntime._errors import OwnerGone
from kuberuntime._retry import retry_on_conflict


def owner_reference(
    owner: Object, *, controller: bool = True, block_owner_deletion: bool = True
) -> dict[str, Any]:
    """An entry for a child's `metadata.ownerReferences`.

    Some clusters allow `block_owner_deletion` only with `update` on the owner's `finalizers`.
    """
    return {
        "apiVersion": owner.api_version,
        "kind": owner.kind,
        "name": owner.name,
        "uid": owner.uid,
        "controller": controller,
        "blockOwnerDeletion": block_owner_deletion,
    }


def controller_of(obj: Object) -> OwnerReference | None:
    """The one owner that manages `obj`, if it has one."""
    return next((ref for ref in obj.owner_references if ref.controller), None)


def adopt(
    resource: Resource,
    child_name: str,
    child_uid: str,
    owner: Object,
    *,
    owner_resource: Resource,
    namespace: str | None = None,
    selector: Selector | None = None,
) -> Object | None:
    """Makes `owner` the controller of an orphan, and returns the child as it now is.

    Returns None when the child is gone, replaced, being deleted, controlled by another owner or
    no longer matches `selector`. Its other owners stay. `namespace` is the child's, and is needed
    only when the owner is cluster-scoped.

    Raises OwnerGone unless an uncached read confirms the owner: the garbage collector would
    delete a child given to an owner that exists only in a stale cache.
    """
    if owner.namespace and namespace not in (None, owner.namespace):
        raise ValueError(f"{owner.kind} {owner.key} cannot own an object in {namespace}")
    namespace = owner.namespace or namespace

    def claim() -> Object | None:
        child = resource.get(child_name, namespace)
        if child.uid != child_uid:
            return None
        if (current := controller_of(child)) is not None:
            return child if current.uid == owner.uid else None
        if child.deletion_timestamp is not None:
            return None
        if selector is not None and not selector.matches(child.labels):
            return None
        _confirm(owner_resource, owner)
        references = child["metadata"].get("ownerReferences") or []
        others = [reference for reference in references if reference["uid"] != owner.uid]
        metadata = {
            "resourceVersion": child.resource_version,
            "ownerReferences": [*others, owner_reference(owner)],
        }
        return resource.patch(child_name, {"metadata": metadata}, namespace)

    try:
        return retry_on_conflict(claim)
    except NotFound:
        return None


def _confirm(resource: Resource, owner: Object) -> None:
    try:
        live = resource.get(owner.name, owner.namespace or None)
    except NotFound:
        raise OwnerGone(f"{owner.kind} {owner.key} was deleted") from None
    if live.uid != owner.uid:
        raise OwnerGone(f"{owner.kind} {owner.key} was replaced")
    if live.deletion_timestamp is not None:
        raise OwnerGone(f"{owner.kind} {owner.key} is being deleted")
