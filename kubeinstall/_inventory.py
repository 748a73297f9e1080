"""A set's identity, and the ConfigMap that records which objects may belong to it.

Invariant: an object is recorded before it is written, and forgotten only after it is gone.
"""

import hashlib
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import tenacity

from kubeclient import (
    AlreadyExists,
    Cancellation,
    Client,
    Conflict,
    NotFound,
    Object,
    Selector,
    SelectorError,
)
from kubeinstall._errors import InstallError, ObjectError, about
from kubeinstall._kinds import fetch
from kubeinstall._model import Ref

VERSION = 1
SET_LABEL = "kubeinstall/set"
INVENTORY_LABEL = "kubeinstall/inventory"

_NAMESPACE_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{,61}[a-z0-9])?")


class Identity:
    """A set is its namespace and its owner labels. All its names derive from those."""

    def __init__(self, namespace: str, owner: Mapping[str, str]) -> None:
        if not _NAMESPACE_NAME.fullmatch(namespace):
            raise InstallError(f"{namespace!r} is not a valid namespace name")
        if not owner:
            raise InstallError("a set needs at least one owner label")
        if reserved := owner.keys() & {SET_LABEL, INVENTORY_LABEL}:
            raise InstallError(f"the label {min(reserved)} is reserved")
        try:
            Selector.from_labels(owner)
        except SelectorError as error:
            raise InstallError(f"invalid owner: {error}") from None
        self.namespace = namespace
        self.owner = dict(sorted(owner.items()))
        pairs = ",".join(f"{key}={value}" for key, value in self.owner.items())
        self.id = hashlib.sha256(f"{namespace}/{pairs}".encode()).hexdigest()[:16]
        self.manager = f"kubeinstall-{self.id}"
        self.labels = {**self.owner, SET_LABEL: self.id}
        self.inventory = Ref.of("v1", "ConfigMap", namespace, self.manager)

    def owns(self, obj: Object) -> bool:
        """Labels can be copied; the field manager cannot.

        A set that takes an object over shares its fields with us, but takes the set label.
        """
        entries = obj["metadata"].get("managedFields") or ()
        managed = any(entry.get("manager") == self.manager for entry in entries)
        return managed and obj.labels.get(SET_LABEL, self.id) == self.id


@dataclass(frozen=True)
class Inventory:
    """A set as the cluster records it: its namespace, its owner labels and its objects."""

    namespace: str
    owner: Mapping[str, str]
    objects: tuple[Ref, ...]


class _Entry(msgspec.Struct, rename="camel", kw_only=True, omit_defaults=True):
    api_version: str
    kind: str
    namespace: str = ""
    name: str


def _encode(identity: Identity, refs: Collection[Ref]) -> dict[str, str]:
    entries = [
        _Entry(api_version=ref.api_version, kind=ref.kind, namespace=ref.namespace, name=ref.name)
        for ref in refs
    ]
    return {
        "version": str(VERSION),
        "owner": msgspec.json.encode(identity.owner).decode(),
        "objects": msgspec.json.Encoder().encode_lines(entries).decode(),
    }


def _decode(stored: Object) -> Inventory:
    ref = Ref.of("v1", "ConfigMap", stored.namespace, stored.name)
    data = stored.get("data") or {}
    version = data.get("version", "")
    if re.fullmatch("[0-9]{1,9}", version) and int(version) > VERSION:
        raise ObjectError(
            ref,
            f"this inventory has format version {version}, and this release reads only "
            f"version {VERSION}; upgrade daemonsetjob",
        )
    try:
        if version != str(VERSION):
            raise ValueError(f"its version is {version!r}")
        owner = msgspec.json.decode(data["owner"], type=dict[str, str])
        entries = msgspec.json.Decoder(_Entry).decode_lines(data["objects"])
    except (KeyError, ValueError, msgspec.DecodeError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise ObjectError(
            ref, f"this inventory is damaged ({problem}); delete it and apply the set again"
        ) from None
    refs = tuple(Ref.of(e.api_version, e.kind, e.namespace, e.name) for e in entries)
    return Inventory(stored.namespace, owner, refs)


def list_bundles(client: Client, namespace: str | None = None) -> list[Inventory]:
    """Returns the sets of one namespace, or of all if it is None."""
    stored = client.resource("v1", "ConfigMap").list(namespace, label_selector=INVENTORY_LABEL)
    return sorted(map(_decode, stored), key=lambda each: (each.namespace, list(each.owner.items())))


class InventoryStore:
    """Each write changes the latest entries under their resourceVersion, so none is ever lost."""

    def __init__(self, client: Client, identity: Identity, cancel: Cancellation) -> None:
        self._config_maps = client.resource("v1", "ConfigMap", cancel=cancel)
        self._identity = identity
        self._ref = identity.inventory
        self._cancel = cancel

    def read(self) -> tuple[Ref, ...]:
        with about(self._ref):
            stored = fetch(self._config_maps, self._ref, self._cancel)
        return _decode(stored).objects if stored else ()

    def record(self, refs: Collection[Ref]) -> None:
        # Equal references may differ in their API version: the new one wins, in the old place.
        self._change(lambda old: list({ref: ref for ref in (*old, *refs)}.values()))

    def forget(self, refs: Collection[Ref]) -> None:
        """The ConfigMap goes with its last entry."""
        self._change(lambda old: [ref for ref in old if ref not in refs])

    def _change(self, change: Callable[[tuple[Ref, ...]], list[Ref]]) -> None:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((Conflict, AlreadyExists)),
            stop=tenacity.stop_after_attempt(30),
            wait=tenacity.wait_random_exponential(0.01, max=1),
            reraise=True,
        )
        with about(self._ref):
            retrying(self._attempt, change)

    def _attempt(self, change: Callable[[tuple[Ref, ...]], list[Ref]]) -> None:
        ref, api, cancel = self._ref, self._config_maps, self._cancel
        stored = fetch(api, ref, cancel)
        refs = change(_decode(stored).objects if stored else ())
        data = _encode(self._identity, refs)
        if stored is None:
            if refs:
                metadata = {"name": ref.name, "labels": {INVENTORY_LABEL: self._identity.id}}
                api.create({"metadata": metadata, "data": data}, ref.namespace, cancel=cancel)
            return
        try:
            if not refs:
                version = stored.resource_version
                api.delete(ref.name, ref.namespace, resource_version=version, cancel=cancel)
            elif data != stored["data"]:
                body: dict[str, Any] = stored.to_dict() | {"data": data}
                api.update(body, cancel=cancel)
        except NotFound as error:
            raise Conflict("another run deleted the inventory") from error
