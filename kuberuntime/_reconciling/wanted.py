"""Turns a child as its author gave it into the body to apply, and finds the cache that shows it."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import msgspec

from informers import Informer
from kubeclient import Object, TypedObject
from kuberuntime._ownership import owner_reference

Owner: TypeAlias = Object | TypedObject
Child: TypeAlias = TypedObject | Mapping[str, Any]

#: `MANAGER/CONTROLLER DIGEST`: who made a child, and from what. It is stored on users' objects.
ANNOTATION = "kuberuntime/applied"
CREATE_ONLY = "create-only"
_OWN_METADATA = ("name", "labels", "annotations", "finalizers", "ownerReferences")


@dataclass(frozen=True)
class Wanted:
    cache: Informer[Object]
    key: str
    body: dict[str, Any]
    shape: type[TypedObject] | None
    create_only: bool


def read_child(
    child: Child, owner: Owner, caches: Sequence[Informer[Object]], maker: str, *, create_only: bool
) -> Wanted:
    """Leaves `child` as it is. Raises ValueError unless one of `caches` would show it."""
    if isinstance(child, TypedObject):
        shape, body = type(child), child.to_dict()
    else:
        shape, body = None, Object.from_dict(child).to_dict()
    caches = _of_its_kind(caches, body)
    body["metadata"] = _metadata(body["metadata"], owner, caches[0])
    body.pop("status", None)
    obj = Object.from_dict(body)
    if (cache := next((each for each in caches if each.selects(obj)), None)) is None:
        raise ValueError(f"the {obj.kind} {obj.name} does not match the selector of its informer")
    if is_secret(body):
        _encode_string_data(body)
    digest = CREATE_ONLY if create_only else _digest(body)
    body["metadata"]["annotations"][ANNOTATION] = f"{maker} {digest}"
    return Wanted(cache, obj.key, body, shape, create_only)


def is_secret(body: dict[str, Any]) -> bool:
    return (body["apiVersion"], body["kind"]) == ("v1", "Secret")


def _of_its_kind(
    caches: Sequence[Informer[Object]], body: dict[str, Any]
) -> list[Informer[Object]]:
    api_version, kind = body.get("apiVersion"), body.get("kind")
    if not (api_version and kind and (body.get("metadata") or {}).get("name")):
        raise ValueError("each child needs an apiVersion, a kind and a metadata.name")
    found = [each for each in caches if each.kind == kind and each.api_version == api_version]
    if not found:
        raise ValueError(
            f"{kind} in {api_version} must be in this controller's owns=, with no transform "
            "and not metadata_only, for apply_children to keep such a child"
        )
    return found


def _metadata(given: dict[str, Any], owner: Owner, cache: Informer[Object]) -> dict[str, Any]:
    """Without what the server sets, since the child may have been read from it."""
    metadata = {name: given[name] for name in _OWN_METADATA if given.get(name)}
    if namespace := _namespace_for(owner, cache, given):
        metadata["namespace"] = namespace
    others = [each for each in metadata.get("ownerReferences", ()) if each.get("uid") != owner.uid]
    metadata["ownerReferences"] = [*others, owner_reference(owner)]
    metadata.setdefault("annotations", {}).pop(ANNOTATION, None)
    return metadata


def _namespace_for(owner: Owner, cache: Informer[Object], metadata: dict[str, Any]) -> str:
    child, namespace = f"{cache.kind} {metadata['name']}", metadata.get("namespace")
    namespace = (namespace or owner.namespace) if cache.namespaced else ""
    if owner.namespace and namespace != owner.namespace:
        where = f"in {namespace}" if namespace else "which is cluster-scoped"
        raise ValueError(f"{owner.kind} {owner.key} cannot own the {child}, {where}")
    if cache.namespaced and not namespace:
        raise ValueError(f"the {child} needs a namespace, since its owner {owner.key} has none")
    if namespace and cache.namespaces and namespace not in cache.namespaces:
        raise ValueError(f"the {child} is in {namespace}, which the manager does not watch")
    return str(namespace)


def _digest(body: dict[str, Any]) -> str:
    """Of a Secret's data it covers the keys alone: a password can be guessed from its hash."""
    if is_secret(body):
        body = body | {"data": sorted(body.get("data") or ())}
    return hashlib.sha256(msgspec.json.encode(body, order="sorted")).hexdigest()[:20]


def _encode_string_data(secret: dict[str, Any]) -> None:
    """The server stores `stringData` as `data`, so only `data` can be owned."""
    for name, text in (secret.pop("stringData", None) or {}).items():
        if not isinstance(text, str):
            raise TypeError(f"stringData[{name!r}] must be a string, not {type(text).__name__}")
        secret["data"] = (secret.get("data") or {}) | {
            name: base64.b64encode(text.encode()).decode()
        }
