"""Sending the API server to webhooks that a test serves on loopback."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from kubeclient import ApiError, Client, NotFound

from ._control_plane import ControlPlane
from ._errors import SandboxError
from ._net import LOOPBACK

_CANARY_LABEL = "kubesandbox/canary"


class ServesWebhooks(Protocol):
    """What is needed of a `kuberuntime.Manager`."""

    @property
    def webhook_port(self) -> int | None: ...

    def webhook_configurations(self, *, url: str, ca_bundle: bytes) -> list[dict[str, Any]]: ...

    def conversion_configurations(self, *, url: str, ca_bundle: bytes) -> dict[str, Any]: ...


def cert_dir(plane: ControlPlane) -> Path:
    """The API server's own certificate is for loopback, and spares us a key generator."""
    folder = plane.folder / "webhook-certificate"
    folder.mkdir(exist_ok=True)
    for name, target in (("tls.crt", plane.certificate), ("tls.key", plane.key)):
        with suppress(FileExistsError):
            (folder / name).symlink_to(target)
    return folder


@contextmanager
def registered(plane: ControlPlane, client: Client, server: ServesWebhooks) -> Iterator[None]:
    if server.webhook_port is None:
        raise SandboxError("no webhooks are served; start a manager that has webhooks= first")
    url = f"https://{LOOPBACK}:{server.webhook_port}"
    trusted = plane.certificate.read_bytes()
    manifests = server.webhook_configurations(url=url, ca_bundle=trusted)
    conversions = server.conversion_configurations(url=url, ca_bundle=trusted)
    if not (manifests or conversions):
        raise SandboxError("the manager has no webhooks; add them with mutate, validate or convert")
    with ExitStack() as stack:
        for name, conversion in conversions.items():
            stack.enter_context(_converting(plane, client, name, conversion))
        for manifest in manifests:
            stack.enter_context(_in_force(plane, client, url, manifest))
        yield


@contextmanager
def _converting(
    plane: ControlPlane, client: Client, name: str, conversion: dict[str, Any]
) -> Iterator[None]:
    """The server takes up a changed CRD a moment late, and does not say when it has.

    So the schema gets one more field with the webhook. While the server knows it, it calls ours.
    """
    crds = client.resource("apiextensions.k8s.io/v1", "CustomResourceDefinition")
    try:
        spec = crds.get(name)["spec"]
    except NotFound:
        raise SandboxError(f"the CRD {name} is not installed; see crd_for") from None
    canary = f"kubesandboxCanary{os.urandom(4).hex()}"
    version = next(each["name"] for each in spec["versions"] if each["served"])

    def is_known() -> bool:
        # The second unknown field has the request refused before any webhook sees it.
        bait = {"metadata": {"name": "canary"}, canary: True, "kubesandboxBait": True}
        resource = client.resource(f"{spec['group']}/{version}", spec["names"]["kind"])
        try:
            resource.create(bait, "default", dry_run=True, field_validation="Strict")
        except ApiError as error:
            return "kubesandboxBait" in str(error) and canary not in str(error)
        return True

    def set_conversion(wanted: object, *, with_canary: bool) -> None:
        versions = crds.get(name)["spec"]["versions"]
        for each in versions:
            fields = each["schema"]["openAPIV3Schema"].setdefault("properties", {})
            fields.pop(canary, None)
            fields |= {canary: {"type": "boolean"}} if with_canary else {}
        changes = {"/spec/versions": versions, "/spec/conversion": wanted}
        patch = [{"op": "add", "path": path, "value": value} for path, value in changes.items()]
        crds.patch(name, patch, strategy="json")

    set_conversion(conversion, with_canary=True)
    try:
        plane.wait("kube-apiserver", f"call the conversion webhook of {name}", is_known)
        yield
    finally:
        with suppress(NotFound):
            # The block may have changed the CRD, as to drop a version and the webhook with it.
            if crds.get(name)["spec"]["conversion"].get("webhook") == conversion["webhook"]:
                set_conversion(spec["conversion"], with_canary=False)


@contextmanager
def _in_force(
    plane: ControlPlane, client: Client, url: str, manifest: dict[str, Any]
) -> Iterator[None]:
    """The server learns of a configuration through a cache, and does not say when it has.

    So each gets one more webhook, a canary, which fails for one object that nobody else sends.
    While a dry run of that object is refused, the whole configuration is in force.
    """
    tag = os.urandom(4).hex()
    first = manifest["webhooks"][0]
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["podtemplates"]}
    canary = first | {
        "name": f"{tag}.canary.kubesandbox",
        "clientConfig": first["clientConfig"] | {"url": f"{url}/canary"},
        "rules": [rule | {"operations": ["CREATE"]}],
        "namespaceSelector": {},
        "objectSelector": {"matchLabels": {_CANARY_LABEL: tag}},
        "failurePolicy": "Fail",
    }
    bait = {
        "metadata": {"name": "canary", "labels": {_CANARY_LABEL: tag}},
        "template": {"spec": {"containers": [{"name": "canary", "image": "canary"}]}},
    }

    def refused() -> bool:
        try:
            client.resource("v1", "PodTemplate").create(bait, "default", dry_run=True)
        except ApiError as error:
            return canary["name"] in str(error)
        return False

    name = f"{manifest['metadata']['name']}-{tag}"
    resource = client.resource(manifest["apiVersion"], manifest["kind"])
    webhooks = [canary, *manifest["webhooks"]]
    resource.create(manifest | {"metadata": {"name": name}, "webhooks": webhooks})
    try:
        plane.wait("kube-apiserver", f"call the webhooks of {name}", refused)
        yield
    finally:
        with suppress(NotFound):
            resource.delete(name)
        plane.wait("kube-apiserver", f"forget the webhooks of {name}", lambda: not refused())
