"""The webhook certificate that an operator makes, shares between its replicas, and renews.

One Secret holds the newest key pair and the one before it. Every replica keeps the CAs of both in
the webhook configurations and the CRDs. It serves the newest only once all of them have held its CA
for a while, so the API server never meets a certificate that it does not trust yet.
"""

import base64
import ssl
import threading
from contextlib import suppress
from typing import Any, Self

from kubeclient import Cancellation, Cancelled, Client, KubeError, NotFound, Object
from kuberuntime._errors import ManagerError
from kuberuntime._lifecycle import Parts
from kuberuntime._log import log
from kuberuntime._operator.key_pairs import LIFETIME, KeyPair
from kuberuntime._operator.names import Names
from kuberuntime._retry import retry_on_conflict
from kuberuntime._threads import join_all, spawn
from kuberuntime._webhooks import CONFIGURATION_KINDS
from workqueue import Clock

_RENEW_WITH = LIFETIME / 3
_POLL_SECONDS = 10.0
# How long every API server gets to learn of a new CA.
_TRUST_SECONDS = 60.0
_FILES = ("ca.crt", "tls.crt", "tls.key")
_PREFIXES = ("previous-", "")


class OwnCertificate:
    """Works from the start of a `with` block to its end. Raises ManagerError if it cannot begin."""

    def __init__(self, client: Client, names: Names, parts: Parts, clock: Clock) -> None:
        self._client, self._names, self._clock = client, names, clock
        verbs = sorted({webhook.verb for webhook in parts.webhooks.values()})
        #: The API version, kind and name of each object that must hold the CAs.
        self._holders = [
            ("admissionregistration.k8s.io/v1", CONFIGURATION_KINDS[verb], names.qualified)
            for verb in verbs
        ] + [
            ("apiextensions.k8s.io/v1", "CustomResourceDefinition", name)
            for name in parts.conversions.crd_names()
        ]
        self._serving: KeyPair | None = None
        #: The newest pair, and since when all the holders have had its CA.
        self._trusted: tuple[KeyPair, float] | None = None
        self._is_complete = False
        self._stopped, self._cancel = threading.Event(), Cancellation()

    def __enter__(self) -> Self:
        try:
            retry_on_conflict(self._sync)
        except (KubeError, OSError) as error:
            raise ManagerError(
                f"cannot keep the webhook certificate in the Secret {self._names.namespace}/"
                f"{self._names.secret}: {error}. Apply what `python -m kuberuntime manifests` "
                "prints, or run with --webhook-cert-dir or --no-webhooks"
            ) from None
        self._thread = spawn(f"{self._names.name}-certificate", self._run)
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._cancel.cancel()
        join_all([self._thread])

    def context(self) -> ssl.SSLContext:
        return self._context

    def _run(self) -> None:
        # The configurations are the last of the manifests, so they may come a moment after the Pod.
        pause = 0.5
        while not self._clock.wait(self._stopped, _POLL_SECONDS if self._is_complete else pause):
            pause = min(2 * pause, _POLL_SECONDS)
            try:
                with self._cancel.covering():
                    retry_on_conflict(self._sync)
            except Cancelled:
                return
            except (KubeError, OSError) as error:
                log.warning("cannot keep the webhook certificate current", error=str(error))

    def _sync(self) -> None:
        # Before the Secret. A write then conflicts if another replica has used a newer one.
        holders = []
        for api_version, kind, name in self._holders:
            with suppress(NotFound):
                holders.append(self._client.resource(api_version, kind).get(name))
        pairs = self._pairs()
        bundle = base64.b64encode(b"".join(pair.ca for pair in pairs)).decode()
        for holder in holders:
            self._trust(holder, bundle)
        self._is_complete = len(holders) == len(self._holders)
        newest, now = pairs[-1], self._clock.monotonic()
        if self._trusted is None or self._trusted[0] != newest:
            self._trusted = newest, now
        if now - self._trusted[1] >= _TRUST_SECONDS:
            self._serve(newest)
        elif self._serving not in pairs:
            self._serve(pairs[0])

    def _pairs(self) -> list[KeyPair]:
        """The valid ones in the Secret, oldest first, after a renewal if one is due."""
        secrets, names, now = self._client.resource("v1", "Secret"), self._names, self._clock.now()
        data: dict[str, Any] = {}
        version = "1"  # With a version that no object has, an apply can only create.
        with suppress(NotFound):
            secret = secrets.get(names.secret, names.namespace)
            data, version = secret.get("data") or {}, secret.resource_version
        stored = [
            KeyPair(*(base64.b64decode(data.get(prefix + file, "")) for file in _FILES))
            for prefix in _PREFIXES
        ]
        left = {
            pair: end - now for pair in stored if (end := pair.expiry(names.host)) and end > now
        }
        if left and max(left.values()) > _RENEW_WITH:
            return list(left)
        pairs = [*list(left)[-1:], KeyPair.issue(names.host, now)]
        data = {
            prefix + file: content
            for prefix, pair in zip(_PREFIXES[-len(pairs) :], pairs, strict=True)
            for file, content in zip(_FILES, pair, strict=True)
        }
        metadata = {"name": names.secret, "labels": names.labels, "resourceVersion": version}
        body = {"metadata": metadata, "data": data}
        secrets.apply(body, names.namespace, field_manager=names.name, force=True)
        log.info("made a new webhook certificate", secret=names.secret)
        return pairs

    def _trust(self, holder: Object, bundle: str) -> None:
        configs: dict[str, Any] = {
            f"/webhooks/{index}/clientConfig": webhook["clientConfig"]
            for index, webhook in enumerate(holder.get("webhooks") or ())
        }
        if webhook := holder.get("spec", {}).get("conversion", {}).get("webhook"):
            configs["/spec/conversion/webhook/clientConfig"] = webhook["clientConfig"]
        ours = {"namespace": self._names.namespace, "name": self._names.name}
        patch = [
            {"op": "add", "path": f"{path}/caBundle", "value": bundle}
            for path, config in configs.items()
            # A CRD may lead to another installation, whose trust is not ours to change.
            if ours.items() <= config.get("service", {}).items()
            and config.get("caBundle") != bundle
        ]
        if patch:
            version = holder.resource_version
            patch.append({"op": "replace", "path": "/metadata/resourceVersion", "value": version})
            resource = self._client.resource(holder.api_version, holder.kind)
            resource.patch(holder.name, patch, strategy="json", field_manager=self._names.name)

    def _serve(self, pair: KeyPair) -> None:
        if pair != self._serving:
            self._context, self._serving = pair.context(), pair
