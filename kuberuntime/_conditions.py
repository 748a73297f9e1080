"""Functions over a `status.conditions` list, which has one entry for each type.

Given the list, they are pure. Given a typed object, they edit its status and send nothing.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar, overload

import msgspec

from kubeclient import Condition, TypedObject

Conditions = Sequence[Mapping[str, Any]] | None
# With plain types, mypy would find a list of type Any ambiguous, and make the result Any too.
_List = TypeVar("_List", bound=Conditions)
_Typed = TypeVar("_Typed", bound=TypedObject)


@overload
def find_condition(conditions: _List, type: str) -> dict[str, Any] | None: ...
@overload
def find_condition(conditions: _Typed, type: str) -> Condition | None: ...
def find_condition(
    conditions: Conditions | TypedObject, type: str
) -> dict[str, Any] | Condition | None:
    """The entry of that type, if there is one."""
    found = next((entry for entry in _entries(conditions) if entry.get("type") == type), None)
    if found is not None and isinstance(conditions, TypedObject):
        return msgspec.convert(found, Condition)
    return found


@overload
def set_condition(
    conditions: _List,
    type: str,
    status: bool | None,
    *,
    reason: str,
    message: str = "",
    observed_generation: int | None = None,
    now: datetime | None = None,
) -> list[dict[str, Any]]: ...
@overload
def set_condition(
    conditions: _Typed,
    type: str,
    status: bool | None,
    *,
    reason: str,
    message: str = "",
    observed_generation: int | None = None,
    now: datetime | None = None,
) -> bool: ...
def set_condition(
    conditions: Conditions | TypedObject,
    type: str,
    status: bool | None,
    *,
    reason: str,
    message: str = "",
    observed_generation: int | None = None,
    now: datetime | None = None,
) -> list[dict[str, Any]] | bool:
    """Returns a new list with that entry set. A `status` of None means Unknown.

    `lastTransitionTime` moves only when the status does, so the result equals the input when
    nothing changed: compare them to skip the write.

    For a typed object it returns whether anything changed, and `observed_generation` is by default
    the object's generation.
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
    if observed_generation is None and isinstance(conditions, TypedObject):
        observed_generation = conditions.generation or None
    if observed_generation is not None:
        entry["observedGeneration"] = observed_generation
    by_type = {existing.get("type"): existing for existing in _entries(conditions)}
    previous = by_type.get(type)
    if previous and previous.get("status") == entry["status"]:
        entry["lastTransitionTime"] = (
            previous.get("lastTransitionTime") or entry["lastTransitionTime"]
        )
    by_type[type] = entry
    entries = list(by_type.values())
    return _store(conditions, entries) if isinstance(conditions, TypedObject) else entries


@overload
def remove_condition(conditions: _List, type: str) -> list[dict[str, Any]]: ...
@overload
def remove_condition(conditions: _Typed, type: str) -> bool: ...
def remove_condition(
    conditions: Conditions | TypedObject, type: str
) -> list[dict[str, Any]] | bool:
    """Returns a new list without the entry of that type, or whether a typed object had one."""
    entries = _entries(conditions)
    others = [entry for entry in entries if entry.get("type") != type]
    if isinstance(conditions, TypedObject):
        return others != entries and _store(conditions, others)
    return others


def _entries(conditions: Conditions | TypedObject) -> list[dict[str, Any]]:
    if isinstance(conditions, TypedObject):
        declared = getattr(getattr(conditions, "status", None), "conditions", None)
        conditions = msgspec.to_builtins(declared or ())
    elif conditions and isinstance(conditions[0], msgspec.Struct):
        raise TypeError("pass the typed object itself, not its list of conditions")
    return [dict(entry) for entry in conditions or ()]


def _store(obj: Any, entries: list[dict[str, Any]]) -> bool:
    try:
        status = getattr(obj, "status", None) or msgspec.convert({}, _field_type(obj, "status"))
    except msgspec.ValidationError as error:
        raise ValueError(f"{obj.kind} {obj.key} needs a status first: {error}") from None
    conditions = msgspec.convert(entries, _field_type(status, "conditions"))
    if conditions == status.conditions:
        return False
    if status.__struct_config__.frozen:
        status = msgspec.structs.replace(status, conditions=conditions)
    else:
        status.conditions = conditions
    obj.status = status
    return True


def _field_type(struct: object, name: str) -> Any:
    for field in msgspec.structs.fields(struct) if isinstance(struct, msgspec.Struct) else ():
        if field.name == name:
            return field.type
    raise TypeError(f"{type(struct).__name__} must be a msgspec.Struct with the field {name!r}")
