"""Manifests to what is sent: placed in a namespace, labelled, and rid of the server's fields."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from kubeclient import Object, Resource, ServerError, TooManyRequests
from kubeinstall._errors import ManifestError, ObjectError, about
from kubeinstall._inventory import Identity
from kubeinstall._kinds import CRD, JOB, SECRET, extended_groups, fetch, follows_jobs, served
from kubeinstall._manifests import Manifest, refuse_duplicates
from kubeinstall._model import GroupKind, Ref
from kubeinstall._operation import Operation

SERVER_METADATA = (
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
)
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


@dataclass(frozen=True)
class Target:
    manifest: Manifest
    ref: Ref
    body: dict[str, Any] = field(repr=False)
    resource: Resource | None
    """None while the server does not have the kind, or cannot serve it before a repair."""
    live: Object | None = None

    @property
    def place(self) -> str:
        return self.manifest.place


def without(mapping: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}


def ref_of(manifest: Manifest, namespace: str = "") -> Ref:
    return Ref.of(manifest.api_version, manifest.kind, namespace, manifest.name)


def defined_kind(crd: Mapping[str, Any]) -> GroupKind | None:
    match crd:
        case {"spec": {"group": str(group), "names": {"kind": str(kind)}}}:
            return group, kind
    return None


class Resolver:
    """Reads discovery and the live objects. It writes nothing."""

    def __init__(
        self,
        operation: Operation,
        identity: Identity,
        manifests: Sequence[Manifest],
        respect_namespaces: bool,
        recorded: Sequence[Ref],
    ) -> None:
        self._recorded = set(recorded)
        self._own_groups = extended_groups(recorded)
        self._operation = operation
        self._identity = identity
        self._respect_namespaces = respect_namespaces
        self._has_job = any(ref_of(each).group_kind == JOB for each in manifests)
        self.crds = {
            kind: each.body["spec"]
            for each in manifests
            if ref_of(each).group_kind == CRD and (kind := defined_kind(each.body))
        }

    def resolve(self, manifests: Sequence[Manifest], *, last_chance: bool = False) -> list[Target]:
        resources: dict[tuple[str, str], Resource | None] = {}
        targets = []
        for manifest in manifests:
            if (key := (manifest.api_version, manifest.kind)) not in resources:
                resources[key] = self._resource(manifest, last_chance)
            targets.append(self._target(manifest, resources[key]))
        refuse_duplicates((target.manifest, target.ref.namespace) for target in targets)
        return self._operation.each(partial(self._with_live, last_chance=last_chance), targets)

    def _resource(self, manifest: Manifest, last_chance: bool) -> Resource | None:
        ref = ref_of(manifest)
        with self._unless_repairable(ref, last_chance), about(ref):
            resource = served(self._operation.client, ref, self._operation.cancel)
            if resource is None and (last_chance or not self._may_appear(ref)):
                raise manifest.error(
                    f"the server has no kind {ref.kind!r} in {ref.api_version!r}; "
                    "check the spelling, or add its CRD to the set"
                )
            return resource
        return None

    @contextmanager
    def _unless_repairable(self, ref: Ref, last_chance: bool) -> Iterator[None]:
        """Suppresses the failure of an API that the set itself provides, and may be correcting."""
        try:
            yield
        except ObjectError as error:
            failing = isinstance(error.__cause__, ServerError | TooManyRequests)
            if last_chance or not (failing and ref.group in self._own_groups):
                raise

    def _may_appear(self, ref: Ref) -> bool:
        if spec := self.crds.get(ref.group_kind):
            versions = spec.get("versions")
            return isinstance(versions, list) and any(
                isinstance(each, dict) and each.get("name") == ref.version for each in versions
            )
        # A Job may make a CRD, whose group must have a dot.
        return self._has_job and "." in ref.group and follows_jobs(ref.group_kind)

    def _target(self, manifest: Manifest, resource: Resource | None) -> Target:
        ref = ref_of(manifest)
        scope = self.crds.get(ref.group_kind, {}).get("scope")
        scope = "Cluster" if ref in self._recorded else scope
        metadata = without(manifest.body["metadata"], (*SERVER_METADATA, "namespace"))
        if resource.namespaced if resource else scope != "Cluster":
            own = manifest.namespace if self._respect_namespaces else ""
            ref = replace(ref, namespace=own or self._identity.namespace)
            metadata["namespace"] = ref.namespace
        if ref == self._identity.inventory:
            raise manifest.error(f"{ref} is the set's own inventory")
        metadata["labels"] = (metadata.get("labels") or {}) | self._identity.labels
        body = manifest.body | {"metadata": metadata}
        if ref.group_kind == SECRET:
            body = without(body, ["stringData"]) | {"data": _secret_data(manifest)}
        return Target(manifest, ref, body, resource)

    def _with_live(self, target: Target, last_chance: bool) -> Target:
        if target.resource is None:
            return target
        with self._unless_repairable(target.ref, last_chance), about(target.ref, target.place):
            return replace(target, live=fetch(target.resource, target.ref, self._operation.cancel))
        return replace(target, resource=None)


def _secret_data(manifest: Manifest) -> dict[str, str]:
    """The server tracks no owner for what `stringData` writes, so a removed key would stay."""
    data = _secret_section(manifest, "data")
    for key, text in _secret_section(manifest, "stringData").items():
        data[key] = base64.b64encode(text.encode()).decode()
    return data


def _secret_section(manifest: Manifest, section: str) -> dict[str, str]:
    """Checked here, because the server's complaint would quote the value."""
    if not isinstance(entries := manifest.body.get(section) or {}, dict):
        raise manifest.error(f"{section} must be a mapping")
    for key, value in entries.items():
        if not isinstance(value, str | None):
            raise manifest.error(f"{section}[{key!r}] must be a string; put it in quotes")
    return {key: value or "" for key, value in entries.items()}


def as_manifests(given: Sequence[Manifest | Mapping[str, Any]]) -> list[Manifest]:
    if not given:
        raise ManifestError("no objects to apply; to delete a set, purge it")
    return [each if isinstance(each, Manifest) else Manifest(dict(each)) for each in given]
