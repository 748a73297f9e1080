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
TEMPLATE_HASH = "kubeinstall/template-hash"

_GENERATED_LABELS = [
    prefix + name
    for prefix in ("", "batch.kubernetes.io/")
    for name in ("controller-uid", "job-name")
]
_GENERATED_ANNOTATIONS = [
    SPEC_HASH,
    TEMPLATE_HASH,
    LAST_APPLIED,
    "batch.kubernetes.io/job-tracking",
]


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


def hashes(body: Mapping[str, Any]) -> dict[str, str]:
    """Annotations that hold whatever webhooks and controllers do to the Job later."""
    parts = {SPEC_HASH: body["spec"], TEMPLATE_HASH: body["spec"].get("template")}
    return {
        key: hashlib.sha256(msgspec.json.encode(part, order="sorted")).hexdigest()[:32]
        for key, part in parts.items()
    }


def spec_patch(body: Mapping[str, Any], defaulted: Object, live: Object) -> dict[str, Any]:
    """The merge patch for the spec. `defaulted` is what the server would make of `body`."""
    old, new = portable(live)["spec"], portable(defaulted)["spec"]
    patch = _difference(old, new)
    if live.annotations.get(TEMPLATE_HASH) == hashes(body)[TEMPLATE_HASH]:
        patch.pop("template", None)
    # The server filled this in while there was no `parallelism`, and it cannot be changed.
    if old.get("completions") == 1 and "completions" not in new:
        del patch["completions"]
    if SPEC_HASH in live.annotations:  # We made it, so what we never set is another's doing.
        ours = _our_keys(live, "spec") | body["spec"].keys()
        patch = {key: value for key, value in patch.items() if key in ours}
    return patch


def _difference(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    patch = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        if (before := old.get(key)) != value:
            nested = isinstance(before, dict) and isinstance(value, dict)
            patch[key] = _difference(old[key], value) if nested else value
    return patch


def metadata_patch(body: Mapping[str, Any], live: Object) -> dict[str, Any]:
    """The merge patch for the metadata. It removes only labels and annotations that we set."""
    wanted, current = dict(body["metadata"]), live["metadata"]
    if not wanted.get("labels"):  # The server gives such a Job the labels of its Pods.
        wanted["labels"] = portable(live)["spec"]["template"].get("metadata", {}).get("labels")
    patch: dict[str, Any] = {}
    for section in ("labels", "annotations"):
        new, old = wanted.get(section) or {}, current.get(section) or {}
        removed = _our_keys(live, "metadata", section) - {*new, *_GENERATED_LABELS, *hashes(body)}
        changes = {key: value for key, value in new.items() if old.get(key) != value}
        if changes := changes | dict.fromkeys(removed & old.keys()):
            patch[section] = changes
    for section in ("finalizers", "ownerReferences"):
        present = current.get(section) or []
        if missing := [each for each in wanted.get(section) or () if each not in present]:
            patch[section] = present + missing
    return patch


def _our_keys(live: Object, *path: str) -> set[str]:
    keys: set[str] = set()
    for entry in live["metadata"].get("managedFields") or ():
        fields = entry.get("fieldsV1", {}) if entry.get("manager") == MANAGER else {}
        for name in path:
            fields = fields.get(f"f:{name}", {})
        keys.update(key.removeprefix("f:") for key in fields)
    return keys
