"""Owner references, and the adoption of orphans."""

from typing import Any, TypeVar, overload

import msgspec

from kubeclient import (
    NotFound,
    Object,
    OwnerReference,
    Resource,
    Selector,
    TypedObject,
    TypedResource,
)
from kuberuntime._errors import OwnerGone
from kuberuntime._retry import retry_on_conflict

T = TypeVar("T", bound=TypedObject)


def owner_reference(
    owner: Object | TypedObject, *, controller: bool = True, block_owner_deletion: bool = True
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


def set_controller_reference(
    child: TypedObject, owner: Object | TypedObject, *, block_owner_deletion: bool = True
) -> None:
    """Makes `owner` the controller in a typed child's metadata, and sends nothing.

    A child with no namespace gets its owner's.
    """
    if not owner.uid:
        raise ValueError(f"{owner.kind} {owner.key} has no uid; use the one that the server gave")
    _check_namespace(owner, child.namespace or None)
    if (current := controller_of(child)) is not None and current.uid != owner.uid:
        raise ValueError(f"{child.kind} {child.key} is controlled by {current.kind} {current.name}")
    entry = owner_reference(owner, block_owner_deletion=block_owner_deletion)
    by_uid = {reference.uid: reference for reference in child.owner_references}
    by_uid[owner.uid] = msgspec.convert(entry, OwnerReference)
    child.metadata.owner_references = list(by_uid.values())
    child.metadata.namespace = child.namespace or owner.namespace


def controller_of(obj: Object | TypedObject) -> OwnerReference | None:
    """The one owner that manages `obj`, if it has one."""
    return next((ref for ref in obj.owner_references if ref.controller), None)


@overload
def adopt(
    resource: Resource,
    child_name: str,
    child_uid: str,
    owner: Object | TypedObject,
    *,
    owner_resource: Resource | TypedResource[Any],
    namespace: str | None = None,
    selector: Selector | None = None,
) -> Object | None: ...
@overload
def adopt(
    resource: TypedResource[T],
    child_name: str,
    child_uid: str,
    owner: Object | TypedObject,
    *,
    owner_resource: Resource | TypedResource[Any],
    namespace: str | None = None,
    selector: Selector | None = None,
) -> T | None: ...
def adopt(
    resource: Resource | TypedResource[T],
    child_name: str,
    child_uid: str,
    owner: Object | TypedObject,
    *,
    owner_resource: Resource | TypedResource[Any],
    namespace: str | None = None,
    selector: Selector | None = None,
) -> Object | T | None:
    """Makes `owner` the controller of an orphan, and returns the child as it now is.

    Returns None when the child is gone, replaced, being deleted, controlled by another owner or
    no longer matches `selector`. Its other owners stay. `namespace` is the child's, and is needed
    only when the owner is cluster-scoped.

    Raises OwnerGone unless an uncached read confirms the owner: the garbage collector would
    delete a child given to an owner that exists only in a stale cache.
    """
    _check_namespace(owner, namespace)
    namespace = owner.namespace or namespace

    def claim() -> Object | T | None:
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
        fields = child if isinstance(child, Object) else child.to_dict()
        references = fields["metadata"].get("ownerReferences") or []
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


def _check_namespace(owner: Object | TypedObject, namespace: str | None) -> None:
    if owner.namespace and namespace not in (None, owner.namespace):
        raise ValueError(f"{owner.kind} {owner.key} cannot own an object in {namespace}")


def _confirm(resource: Resource | TypedResource[Any], owner: Object | TypedObject) -> None:
    untyped = resource.untyped if isinstance(resource, TypedResource) else resource
    try:
        live = untyped.get(owner.name, owner.namespace or None)
    except NotFound:
        raise OwnerGone(f"{owner.kind} {owner.key} was deleted") from None
    if live.uid != owner.uid:
        raise OwnerGone(f"{owner.kind} {owner.key} was replaced")
    if live.deletion_timestamp is not None:
        raise OwnerGone(f"{owner.kind} {owner.key} is being deleted")
