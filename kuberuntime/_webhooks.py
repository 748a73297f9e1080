"""What a webhook is, and the configurations that make the API server call it."""

import base64
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from kubeclient import Selector, TypedObject
from kuberuntime._server import parse_address

Operation = Literal["CREATE", "UPDATE", "DELETE"]
FailurePolicy = Literal["Fail", "Ignore"]

_OPERATIONS = {"mutate": ("CREATE", "UPDATE"), "validate": ("CREATE", "UPDATE", "DELETE")}
CONFIGURATION_KINDS = {
    "mutate": "MutatingWebhookConfiguration",
    "validate": "ValidatingWebhookConfiguration",
}
_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


@dataclass(frozen=True, kw_only=True)
class WebhookServer:
    """Where a manager serves its webhooks, over HTTPS.

    `cert_dir` holds `tls.crt` and `tls.key`, as a mounted TLS Secret does. A new connection gets
    the certificate that is there at the time. Without it, the manager makes and renews its own,
    for the objects that `python -m kuberuntime manifests` prints.

    A pair that cannot be loaded fails the start. Later it is logged, and the previous one stays.
    With port 0, `Manager.webhook_port` has the port that was chosen.

    The server opens before the probes, and closes after the workers have stopped, when reviews
    under way get 5 s. A body may have 7 MiB, or 256 MiB for a conversion. Each connection has a
    thread. The newest 256 idle ones are kept, for at most 2 minutes.
    """

    listen: str = ":9443"
    cert_dir: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        parse_address(self.listen)


@dataclass(frozen=True)
class Webhook:
    verb: Literal["mutate", "validate"]
    api_version: str
    kind: str
    shape: type[TypedObject] | None
    handler: Callable[..., object]
    name: str
    operations: tuple[str, ...]
    selector: Selector
    failure_policy: str
    timeout: int

    def __post_init__(self) -> None:
        allowed = _OPERATIONS[self.verb]
        if not self.operations or not set(self.operations) <= set(allowed):
            raise ValueError(f"operations must be a list out of {allowed}, got {self.operations}")
        if not _DNS_LABEL.fullmatch(self.name):
            raise ValueError(f"a webhook's name takes a-z, 0-9 and '-', got {self.name!r}")
        if self.failure_policy not in ("Fail", "Ignore"):
            raise ValueError(f"failure_policy is 'Fail' or 'Ignore', got {self.failure_policy!r}")
        if not (isinstance(self.timeout, int) and 1 <= self.timeout <= 30):
            raise ValueError(f"timeout must be whole seconds from 1 to 30, got {self.timeout!r}")

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def version(self) -> str:
        return self.api_version.rpartition("/")[2]

    @property
    def path(self) -> str:
        """As controller-runtime forms it, such as /validate-apps-v1-deployment."""
        return f"/{self.verb}-{self.group.replace('.', '-')}-{self.version}-{self.name}"


def client_config(
    url: str | None, service: Mapping[str, Any] | None, ca_bundle: bytes | str | None
) -> Callable[[str], dict[str, Any]]:
    """Checks where the API server is to call. The result gives the `clientConfig` for a path."""
    if (url is None) == (service is None):
        raise ValueError("give either url= or service=")
    if url is not None and not url.startswith("https://"):
        raise ValueError(f"the API server calls only an https:// url, got {url!r}")
    if service is not None and not (
        isinstance(service, Mapping) and service.keys() - {"port"} == {"namespace", "name"}
    ):
        raise ValueError(f"service is a dict of namespace, name and maybe port, got {service!r}")
    trust = {} if ca_bundle is None else {"caBundle": _encode_bundle(ca_bundle)}
    if url is None:
        return lambda path: {"service": {**(service or {}), "path": path}, **trust}
    return lambda path: {"url": url.rstrip("/") + path, **trust}


def configurations(
    name: str,
    webhooks: Collection[Webhook],
    plural_of: Callable[[Webhook], str],
    namespaces: Iterable[str] | None,
    target: Callable[[str], dict[str, Any]],
) -> list[dict[str, Any]]:
    """One for the mutating webhooks and one for the validating ones, if there are any."""

    def entry(webhook: Webhook) -> dict[str, Any]:
        rule = {
            "apiGroups": [webhook.group],
            "apiVersions": [webhook.version],
            "resources": [plural_of(webhook)],
            "operations": list(webhook.operations),
        }
        return {
            "name": f"{webhook.name}.{webhook.version}.{webhook.group or 'core'}",
            "clientConfig": target(webhook.path),
            "rules": [rule],
            "namespaceSelector": _select_namespaces(namespaces),
            "objectSelector": webhook.selector.to_spec(),
            "failurePolicy": webhook.failure_policy,
            "timeoutSeconds": webhook.timeout,
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
        }

    return [
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": name},
            "webhooks": entries,
        }
        for verb, kind in CONFIGURATION_KINDS.items()
        if (entries := [entry(webhook) for webhook in webhooks if webhook.verb == verb])
    ]


def _select_namespaces(namespaces: Iterable[str] | None) -> dict[str, Any]:
    if namespaces is None:
        return {}
    term = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": sorted(namespaces)}
    return {"matchExpressions": [term]}


def _encode_bundle(ca_bundle: bytes | str) -> str:
    pem = ca_bundle.encode() if isinstance(ca_bundle, str) else ca_bundle
    if not isinstance(pem, bytes) or b"-----BEGIN CERTIFICATE-----" not in pem:
        raise ValueError("ca_bundle must be the text of PEM certificates, not a path or base64")
    if b"PRIVATE KEY-----" in pem:
        raise ValueError("ca_bundle holds a private key, which the configuration would publish")
    return base64.b64encode(pem).decode()
