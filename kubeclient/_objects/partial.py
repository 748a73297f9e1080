"""Tells a body that was made from a metadata-only read, which would erase the rest if written."""

import threading
from collections.abc import Mapping
from typing import Any

from cachetools import LRUCache

from kubeclient._errors import BadRequest

_ENVELOPE = {"apiVersion", "api_version", "kind", "metadata"}

_lock = threading.Lock()
# A dict cannot be marked. These are the latest versions of which a copy had only the metadata,
# and for each whether that was its last copy.
_copied_in_part: LRUCache[tuple[str, str], bool] = LRUCache(4096)


def note_copy(uid: str, version: str, *, in_part: bool) -> None:
    if in_part or _copied_in_part:
        with _lock:
            if in_part or (uid, version) in _copied_in_part:
                _copied_in_part[uid, version] = in_part


def may_be_partial(body: Mapping[str, Any], metadata: Mapping[str, Any], subresource: bool) -> bool:
    """Whether it came from such a read, or has only metadata, as an empty object has too."""
    with _lock:
        if (metadata.get("uid"), metadata.get("resourceVersion")) in _copied_in_part:
            return True
    # The server ignores a status outside a subresource.
    envelope = _ENVELOPE if subresource else _ENVELOPE | {"status"}
    return all(name in envelope or body[name] is None for name in body)


def refuse_partial(
    body: Mapping[str, Any],
    metadata: Mapping[str, Any],
    stored: Mapping[str, Any],
    subject: str,
    subresource: bool,
) -> None:
    with _lock:  # After a whole copy, a member that is missing was most likely removed on purpose.
        is_sure = _copied_in_part.get(
            (metadata.get("uid", ""), metadata.get("resourceVersion", ""))
        )
    missing = []
    for name in ["status"] if subresource and "status" in body else stored:
        if name in _ENVELOPE or name not in stored:
            continue
        if (given := body.get(name)) is None:
            missing.append(name)
        elif is_sure and given and isinstance(whole := stored[name], Mapping):
            missing += [f"{name}.{member}" for member in whole if member not in given]
    if missing:
        raise BadRequest(
            f"the body for {subject} has only metadata from the server, as after a metadata_only "
            f"read, and lacks the stored {', '.join(missing)}; use patch(), or get() the whole "
            "object. To empty a field, give it an empty value",
            code=400,
            reason="BadRequest",
        )
