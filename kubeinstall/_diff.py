"""Showing a change to a person."""

import difflib
from collections.abc import Mapping
from typing import Any

import msgspec

from kubeinstall._kinds import SECRET
from kubeinstall._model import Ref
from kubeinstall._scalars import dump_yaml
from kubeinstall._targets import LAST_APPLIED, SERVER_METADATA, without

Body = Mapping[str, Any]


def render(ref: Ref, before: Body | None, after: Body | None) -> str:
    """A unified diff, without status and the server's bookkeeping, and with Secrets masked."""
    old, new = _visible(before), _visible(after)
    if ref.group_kind == SECRET:
        old, new = _masked(old, new, "before"), _masked(new, old, "after")
    lines = difflib.unified_diff(
        _lines(old), _lines(new), f"live {ref}", f"wanted {ref}", lineterm=""
    )
    return "".join(f"{line}\n" for line in lines)


def _visible(body: Body | None) -> dict[str, Any]:
    if body is None:
        return {}
    metadata = without(body["metadata"], (*SERVER_METADATA, "annotations"))
    # kubectl's annotation repeats the whole object, a Secret's data included.
    if annotations := without(body["metadata"].get("annotations") or {}, [LAST_APPLIED]):
        metadata["annotations"] = annotations
    return without(body, ["status"]) | {"metadata": metadata}


def _masked(secret: dict[str, Any], other: Body, side: str) -> dict[str, Any]:
    if not secret.get("data"):
        return secret
    theirs = other.get("data") or {}
    data = {
        key: "***" if theirs.get(key, value) == value else f"*** ({side})"
        for key, value in secret["data"].items()
    }
    return secret | {"data": data}


def _lines(body: Body) -> list[str]:
    return dump_yaml(msgspec.to_builtins(body, order="sorted")).splitlines() if body else []
