"""Pure functions over a `status.conditions` list, which has one entry for each type."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

Conditions = Sequence[Mapping[str, Any]] | None


def find_condition(conditions: Conditions, type: str) -> dict[str, Any] | None:
    """The entry of that type, if there is one."""
    return next((dict(entry) for entry in conditions or () if entry.get("type") == type), None)


def set_condition(
    conditions: Conditions,
    type: str,
    status: bool | None,
    *,
    reason: str,
    message: str = "",
    observed_generation: int | None = None,
    now: datetime | None = None,
) -> list[dict[str, Any]]:
    """Returns a new list with that entry set. A `status` of None means Unknown.

    `lastTransitionTime` moves only when the status does, so the result equals the input when
    nothing changed: compare them to skip the write.
    """
    if status is not None and not isinstance(status, bool):
        raise TypeError(f"status must be True, False or None, got {status!r}")
    entry: dict[str, Any] = {
        "type": type,
        "status": "Unknown" if status is None else str(status),
        "reason": reason,
        "message": message,
        "lastTransitionTime": f"{(now or datetime.now(UTC)).astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}",
    }
    if observed_generation is not None:
        entry["observedGeneration"] = observed_generation
    previous = find_condition(conditions, type)
    if previous and previous.get("status") == entry["status"]:
        entry["lastTransitionTime"] = (
            previous.get("lastTransitionTime") or entry["lastTransitionTime"]
        )
    by_type = {existing.get("type"): dict(existing) for existing in conditions or ()}
    by_type[type] = entry
    return list(by_type.values())


def remove_condition(conditions: Conditions, type: str) -> list[dict[str, Any]]:
    """Returns a new list without the entry of that type."""
    return [dict(entry) for entry in conditions or () if entry.get("type") != type]
