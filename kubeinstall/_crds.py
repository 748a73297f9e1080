"""Waiting until the server serves what a CRD defines."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from kubeclient import Cancellation, Client, Forbidden, NotFound, Object, UnknownKind
from kubeinstall._model import Ref, Status
from kubeinstall._operation import TICK, Operation
from kubeinstall._waiting import TRANSIENT, Subject, Waiter


def wait_for_crd(
    client: Client, crd: Object, *, timeout: float | None = 60.0, cancel: Cancellation | None = None
) -> None:
    """Returns once a CRD, as the server returned it, is established and its routes are served.

    Raises `WorkFailed` if its names are refused or it is deleted, and `WaitTimeout`.
    """
    with Operation(client, timeout, None, cancel) as operation:
        resource = client.resource(crd.api_version, crd.kind, cancel=operation.cancel)
        subject = Subject(resource, Ref.of(crd.api_version, crd.kind, "", crd.name), crd)
        wait_until_served(operation, [subject], Waiter(operation))


def wait_until_served(operation: Operation, crds: Sequence[Subject], waiter: Waiter) -> None:
    waiter.add(crds)
    with suppress(Forbidden):  # Then discovery must tell, which has only established CRDs.
        waiter.wait(crd.ref for crd in crds)
    operation.client.refresh_discovery()
    for crd in crds:
        # Discovery cannot be watched.
        while problem := _not_served(operation, crd.object):
            operation.check([Status(crd.ref, "pending", f"not served: {problem}")])
            operation.cancel.wait(TICK)


def cannot_convert(operation: Operation, crd: Object) -> bool:
    """Whether some of the CRD's objects cannot be read, for want of its conversion webhook."""
    if not _stores_several_versions(crd):
        return False
    spec, cancel = crd["spec"], operation.cancel
    storage = next(each["name"] for each in spec["versions"] if each["storage"])
    try:
        with suppress(UnknownKind, NotFound, Forbidden):
            kind = f"{spec['group']}/{storage}", spec["names"]["kind"]
            operation.client.resource(*kind, cancel=cancel).list(metadata_only=True, cancel=cancel)
    except TRANSIENT as error:
        return "conversion webhook" in str(error)
    return False


def _stores_several_versions(crd: Object) -> bool:
    """Then a list in any version may need the conversion webhook."""
    has_webhook = crd["spec"].get("conversion", {}).get("strategy") == "Webhook"
    return has_webhook and len(crd["status"]["storedVersions"]) > 1


def _not_served(operation: Operation, crd: Object) -> str:
    client, cancel, spec = operation.client, operation.cancel, crd["spec"]
    plural = spec["names"]["plural"]
    try:
        for version in (version for version in spec["versions"] if version["served"]):
            api_version = f"{spec['group']}/{version['name']}"
            # An upgraded CRD's kind is served all along, but a new subresource a moment later.
            routes = {plural, *(f"{plural}/{name}" for name in version.get("subresources", ()))}
            found = msgspec.json.decode(
                client.request("GET", f"/apis/{api_version}", cancel=cancel)
            )
            if missing := routes - {each["name"] for each in found.get("resources") or ()}:
                return f"{api_version} has no {min(missing)}"
            resource = client.resource(api_version, spec["names"]["kind"], cancel=cancel)
            # Other versions may need a conversion webhook that the same set has yet to start.
            if version["storage"] and not _stores_several_versions(crd):
                with suppress(Forbidden):
                    next(resource.pages(page_size=1, metadata_only=True, cancel=cancel))
    except (UnknownKind, NotFound, *TRANSIENT) as error:
        return str(error)
    return ""
