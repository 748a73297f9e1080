"""Telling what a person wrote in a Job from what the server added."""

import copy
import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec

from kubeclient import Object
from kubeinstall._targets import LAST_APPLIED

MANAGER = "kubeinstall-job"
SPEC_HASH = "kubeinstall/spec-hash"

_GENERATED_LABELS = [
    prefix + name
    for prefix in ("", "batch.kubernetes.io/")
    for name in ("controller-uid", "job-name")
]
_GENERATED_ANNOTATIONS = [SPEC_HASH, LAST_APPLIED, "batch.kubernetes.io/job-tracking"]


def portable(job: Mapping[str, Any], *, keep: tuple[str, ...] = ()) -> dict[str, Any]:
    """A copy that can be created again. `keep` names further fields of the metadata."""
    fields = ("name", "namespace", "labels", "annotations", *keep)
    metadata = {key: job["metadata"][key] for key in fields if job["metadata"].get(key)}
    rest = {key: job[key] for key in job if key not in ("apiVersion", "kind", "metadata", "status")}
    body = copy.deepcopy({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, **rest})
    _drop(body, ["metadata", "annotations"], _GENERATED_ANNOTATIONS)
    _drop(body, ["spec", "template", "metadata"], ["creationTimestamp"])
    if not body["spec"].get("manualSelector"):
        _drop(body, ["metadata", "labels"], _GENERATED_LABELS)
        _drop(body, ["spec", "selector", "matchLabels"], _GENERATED_LABELS)
        _drop(body, ["spec", "template", "metadata", "labels"], _GENERATED_LABELS)
    return body


def _drop(node: dict[str, Any], path: list[str], keys: list[str]) -> None:
    """Removes the keys under `path`, and every mapping on the way that is then empty."""
    if not path:
        for key in keys:
            node.pop(key, None)
    elif isinstance(child := node.get(path[0]), dict):
        _drop(child, path[1:], keys)
        if not child and path[0] != "spec":
            del node[path[0]]


def spec_hash(body: Mapping[str, Any]) -> str:
    return hashlib.sha256(msgspec.json.encode(body["spec"], order="sorted")).hexdigest()[:32]


def metadata_patch(body: Mapping[str, Any], live: Object) -> dict[str, Any]:
    """The merge patch for the metadata. It removes only labels and annotations that we set."""
    wanted, current = dict(body["metadata"]), live["metadata"]
    if not wanted.get("labels"):  # The server gives such a Job the labels of its Pods.
        wanted["labels"] = portable(live)["spec"]["template"].get("metadata", {}).get("labels")
    patch: dict[str, Any] = {}
    for section in ("labels", "annotations"):
        new, old = wanted.get(section) or {}, current.get(section) or {}
        removed = _our_keys(current, section) - {*new, *_GENERATED_LABELS, SPEC_HASH}
        changes = {key: value for key, value in new.items() if old.get(key) != value}
        if changes := changes | dict.fromkeys(removed & old.keys()):
            patch[section] = changes
    for section in ("finalizers", "ownerReferences"):
        present = current.get(section) or []
        if missing := [each for each in wanted.get(section) or () if each not in present]:
            patch[section] = present + missing
    return patch


def _our_keys(metadata: Mapping[str, Any], section: str) -> set[str]:
    return {
        key.removeprefix("f:")
        for entry in metadata.get("managedFields") or ()
        if entry.get("manager") == MANAGER
        for key in entry.get("fieldsV1", {}).get("f:metadata", {}).get(f"f:{section}", ())
    }
