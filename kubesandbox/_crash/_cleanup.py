"""Leaving the cluster so that the next process, or the next trial, starts afresh."""

import json
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from urllib.parse import quote

from kubeclient import ApiError, Client, NotFound

from .._errors import SandboxError
from .._request_proxy import ProxiedRequest
from ._writes import is_event

_AT_ONCE = {"propagationPolicy": "Background", "gracePeriodSeconds": "0"}
_GONE_TIMEOUT = 60.0


def terminating_namespaces(client: Client) -> set[str]:
    namespaces = client.resource("v1", "Namespace").list(metadata_only=True)
    return {each.name for each in namespaces if each.deletion_timestamp}


def expire_leases(client: Client, leases: Iterable[tuple[str, str]]) -> None:
    """Spares the next process the wait for the Leases of one that is dead."""
    for namespace, name in leases:
        with suppress(NotFound):
            resource = client.resource("coordination.k8s.io/v1", "Lease")
            resource.patch(name, {"spec": {"holderIdentity": ""}}, namespace)


def empty_namespace(client: Client, namespace: str, requests: Iterable[ProxiedRequest]) -> None:
    """Removes every object of the resources that the controller used, finalizers or not.

    A command that watches all namespaces would otherwise find them in the next trial.
    """
    used = {(each.api_version, each.plural) for each in requests if not is_event(each)}
    for api_version, plural in sorted(used):
        path = _collection(api_version, namespace, plural)
        with suppress(ApiError):  # The resource may be cluster-scoped, or not one to be listed.
            for each in json.loads(client.request("GET", path))["items"]:
                _remove(client, f"{path}/{quote(each['metadata']['name'], safe='')}")


def remove_created(client: Client, namespace: str, created: Sequence[ProxiedRequest]) -> None:
    """Removes what the controller created outside the trial's namespace, and waits for that."""
    paths = [
        f"{_collection(each.api_version, each.namespace, each.plural)}/{quote(each.name, safe='')}"
        for each in reversed(created)
        if each.namespace != namespace and each.name
    ]
    for path in paths:
        _remove(client, path)
    deadline = time.monotonic() + _GONE_TIMEOUT
    for path in paths:
        with suppress(NotFound):
            while client.request("GET", path):
                if time.monotonic() > deadline:
                    raise SandboxError(f"{path}, which the controller created, cannot be deleted")
                time.sleep(0.05)


def _remove(client: Client, path: str) -> None:
    with suppress(NotFound):
        left = json.loads(client.request("DELETE", path, query=_AT_ONCE))
        metadata = left.get("metadata", {})
        # A CRD's finalizer is the server's own, which deletes the objects.
        if metadata.get("finalizers") and left["kind"] != "CustomResourceDefinition":
            client.resource(left["apiVersion"], left["kind"]).patch(
                metadata["name"], {"metadata": {"finalizers": None}}, metadata.get("namespace")
            )


def _collection(api_version: str, namespace: str, plural: str) -> str:
    root = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
    return f"{root}/namespaces/{namespace}/{plural}" if namespace else f"{root}/{plural}"
