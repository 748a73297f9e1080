"""Rewrites a custom resource's stored objects, so that an old version can be dropped."""

import base64
import hashlib
import time
from contextlib import suppress
from typing import Any

import msgspec

from kubeclient import Client, NotFound, Object, Resource, TimedOut, TypedObject, kind_info
from kuberuntime._retry import retry_on_conflict

_WAIT_SECONDS = 60.0


def migrate_stored_objects(client: Client, shape: type[TypedObject]) -> int:
    """Stores every object as the class's version, and takes the others off `storedVersions`.

    The CRD must store that version already, and its conversion webhook must be running. It is safe
    to run beside other writers, and to run again after a failure. Returns the number of objects.
    """
    info, version = kind_info(shape), shape.api_version.rpartition("/")[2]
    crds = client.resource("apiextensions.k8s.io/v1", "CustomResourceDefinition")
    crd = crds.get(f"{info.plural}.{info.group}")
    [stored] = (each["name"] for each in crd["spec"]["versions"] if each["storage"])
    if stored != version:
        raise ValueError(f"{crd.name} stores {stored}; first apply a CRD that stores {version}")
    _wait_until_stored_as(client, shape)
    resource = client.resource(shape.api_version, shape.kind)
    objects = resource.list(metadata_only=True)
    for obj in objects:
        with suppress(NotFound):
            _rewrite(resource, obj)

    def finish() -> None:
        latest = crds.get(crd.name)
        if (latest.uid, latest.generation) != (crd.uid, crd.generation):
            raise ValueError(f"{crd.name} was changed meanwhile; run the migration again")
        status = {"storedVersions": [version]}
        crds.patch_status(crd.name, status, resource_version=latest.resource_version)

    retry_on_conflict(finish)
    return len(objects)


def _wait_until_stored_as(client: Client, shape: type[TypedObject]) -> None:
    """The server takes up a new storage version a moment late. Discovery has its hash."""
    digest = hashlib.sha256(f"{shape.api_version}/{shape.kind}".encode()).digest()
    wanted, deadline = base64.b64encode(digest[:8]).decode(), time.monotonic() + _WAIT_SECONDS
    while time.monotonic() < deadline:
        with suppress(NotFound):
            served = msgspec.json.decode(client.request("GET", f"/apis/{shape.api_version}"))
            if any(each.get("storageVersionHash") == wanted for each in served["resources"]):
                return
        time.sleep(0.1)
    raise TimedOut(f"the server has not begun to store {shape.kind} as {shape.api_version}")


def _rewrite(resource: Resource, listed: Object) -> None:
    """Any write stores an object anew, if its stored version is not the CRD's."""
    known = [listed]

    def write() -> None:
        obj = known.pop() if known else resource.get(listed.name, listed.namespace)
        metadata: dict[str, Any] = {}
        entries = obj["metadata"].get("managedFields") or []
        # An entry for a version that is gone would fail every later server-side apply.
        if any(entry["apiVersion"] != resource.api_version for entry in entries):
            relabelled = _relabelled(entries, resource.api_version)
            metadata = {"resourceVersion": obj.resource_version, "managedFields": relabelled}
        resource.patch(obj.name, {"metadata": metadata}, obj.namespace)

    retry_on_conflict(write)


def _relabelled(entries: list[dict[str, Any]], api_version: str) -> list[dict[str, Any]]:
    """One manager's entries for several versions are merged, or the server would keep only one."""
    merged: dict[tuple[str, ...], dict[str, Any]] = {}
    for entry in entries:
        key = tuple(entry.get(name, "") for name in ("manager", "operation", "subresource"))
        fields = _union(merged.get(key, {}).get("fieldsV1", {}), entry.get("fieldsV1", {}))
        merged[key] = entry | {"apiVersion": api_version, "fieldsV1": fields}
    return list(merged.values())


def _union(one: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    return {name: _union(one.get(name, {}), other.get(name, {})) for name in one | other}
