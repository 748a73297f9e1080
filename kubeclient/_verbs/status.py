"""Stores the edits to a typed object's status, and keeps what others have written since."""

from contextlib import suppress
from typing import Any, cast

import msgspec
from msgspec import UNSET

from kubeclient._errors import Conflict, Invalid, NotFound
from kubeclient._objects.object import Object, encode
from kubeclient._typed.outline import outline
from kubeclient._typed.overlay import overlay
from kubeclient._typed.typed_object import DecodeError, TypedObject, origin_of
from kubeclient._verbs.resource import Resource

ATTEMPTS = 8


class StatusEdits:
    """Follows the `status` of an object that was just read, for `save` to write what changed."""

    def __init__(self, obj: TypedObject) -> None:
        origin = origin_of(obj)
        if origin is None or "status" not in obj.__struct_fields__:
            raise TypeError(f"expected a {obj.kind} that was read, and has a status")
        self._obj: Any = obj
        self._origin = self.latest = origin
        self._unedited: bytes | None = encode(cast(Any, obj).status)
        #: By top-level field, the edits that a write of the caller's has stored already.
        self._saved: dict[str, Any] = {}
        #: What `save` has left unsaved can never be saved.
        self.is_refused = False

    @property
    def pending(self) -> bool:
        """Whether there may be something to save. It is cheap."""
        try:
            return encode(self._obj.status) != self._unedited
        except TypeError:  # `save` says what is wrong.
            return True

    def note_write(self, stored: Object) -> None:
        """Takes the answer to a write of this object. What that has stored is not saved again."""
        self.latest = stored
        if self.pending:
            self._unedited = None
            try:
                edited = edited_status(self._obj, self._origin)
            except (TypeError, ValueError):
                return
            written = status_of(stored)
            for name in status_of(self._origin) | edited:
                if edited.get(name, UNSET) == written.get(name, UNSET):
                    self._saved[name] = edited.get(name, UNSET)

    def save(self, resource: Resource) -> None:
        """Writes nothing if nothing differs, or if the object is gone or was made anew.

        If a value is refused, the other fields are saved before the error is raised.
        """
        if not self.pending:
            return
        try:
            self.latest = save_status(resource, self.latest, *self._sides())
        except (Invalid, TypeError, ValueError):
            names = outline(self._obj.status)
            # Not the generation: with a field missing, the status does not describe it.
            for name in names.keys() - {"observedGeneration"} if isinstance(names, dict) else ():
                with suppress(Invalid, TypeError, ValueError):
                    self.latest = save_status(resource, self.latest, *self._sides(only=name))
            self.is_refused = True
            raise

    def carry_over(self, newer: "StatusEdits") -> None:
        """Makes the edits that could not be saved again, on a later read of the same object."""
        body = newer.latest.to_dict()
        if newer.latest.uid == self.latest.uid and not self.is_refused:
            try:
                body["status"] = merged(*self._sides(), status_of(body))
                newer._obj.status = self._obj.from_object(Object.from_dict(body)).status
            except (DecodeError, TypeError, ValueError):
                return  # They can never be saved, and `save` has said why.

    def _sides(self, only: str = "") -> tuple[dict[str, Any], dict[str, Any]]:
        saved = {name: value for name, value in self._saved.items() if only in ("", name)}
        return status_of(self._origin) | saved, edited_status(self._obj, self._origin, only)


def status_of(body: Any) -> dict[str, Any]:
    status = body.get("status")
    return status if isinstance(status, dict) else {}


def edited_status(obj: Any, origin: Object, only: str = "") -> dict[str, Any]:
    """The status that `obj` was read with, with its changes, or with those to `only` one field."""
    stored, before = status_of(origin), outline(origin.view(type(obj)).status)
    after = outline(obj.status, (origin.uid, origin.resource_version))
    if only:
        after = (before if isinstance(before, dict) else {}) | {only: after[only]}
    status = overlay(stored, before, after, ".status")
    status = status if isinstance(status, dict) else {}
    # A status that is built anew each time must not make its conditions look new.
    old, new = (_by_key(each.get("conditions"), "type") or {} for each in (stored, status))
    for name in old.keys() & new.keys():
        since = old[name].get("lastTransitionTime")
        if since and old[name].get("status") == new[name].get("status"):
            new[name]["lastTransitionTime"] = since
    return status


def save_status(
    resource: Resource, latest: Object, before: Any, after: Any, **options: Any
) -> Object:
    """Changes the status as `before` was changed into `after`. Returns the last version seen."""
    subresource = "status" if "status" in resource.subresources else None
    reading = {name: options[name] for name in ("timeout", "cancel") if name in options}
    for attempt in range(1, ATTEMPTS + 1):
        body = latest.to_dict()
        if (status := merged(before, after, status_of(body))) == status_of(body):
            break
        try:
            try:
                return resource.update(
                    body | {"status": status}, subresource=subresource, **options
                )
            except Conflict:
                if attempt == ATTEMPTS:
                    raise
            newer = resource.get(latest.name, latest.namespace, **reading)
        except NotFound:
            break
        if newer.uid != latest.uid:
            break
        latest = newer
    return latest


def merged(base: Any, ours: Any, theirs: Any) -> Any:
    """Both sides' changes to `base`. Where they changed the same value, ours wins."""
    if ours == base or theirs == base:
        return theirs if ours == base else ours
    if isinstance(ours, dict) and isinstance(theirs, dict):
        base = base if isinstance(base, dict) else {}
        fields = {
            name: merged(*(side.get(name, UNSET) for side in (base, ours, theirs)))
            for name in theirs | ours
        }
        return {name: value for name, value in fields.items() if value is not UNSET}
    if isinstance(ours, list) and isinstance(theirs, list):
        return _merged_lists(base if isinstance(base, list) else [], ours, theirs)
    return ours


def _merged_lists(base: list[Any], ours: list[Any], theirs: list[Any]) -> list[Any]:
    for key in ("type", "name"):
        if None not in (keyed := [_by_key(side, key) for side in (base, ours, theirs)]):
            return list(merged(*keyed).values())
    removed = [item for item in base if item not in theirs]
    if any(item not in ours for item in removed):  # Both may have changed that item.
        return ours
    added = [item for item in theirs if item not in base and item not in ours]
    return [item for item in ours if item not in removed] + added


def erased_fields(stored: Any, wanted: Any, path: str = "status") -> list[str]:
    """What `wanted` leaves out or at its default, although `stored` has another value there."""
    if wanted is None:
        return [] if stored is None else [path]
    if isinstance(stored, msgspec.Struct) and isinstance(wanted, msgspec.Struct):
        erased = []
        for field in msgspec.structs.fields(wanted):
            old, new = getattr(stored, field.name, None), getattr(wanted, field.name)
            factory, inner = field.default_factory, f"{path}.{field.name}"
            default = field.default if factory is msgspec.NODEFAULT else factory()
            if old != new:
                erased += [inner] if new == default else erased_fields(old, new, inner)
        return erased
    old, new = outline(stored), outline(wanted)
    if isinstance(old, list):
        key = "type" if _by_key(old, "type") else "name"
        old, new = _by_key(old, key), _by_key(new, key)
    if isinstance(old, dict) and isinstance(new, dict):
        return [f"{path}[{name!r}]" for name in old if name not in new]
    return []


def _by_key(items: Any, key: str) -> dict[str, Any] | None:
    """None unless it is a list whose items that field tells apart."""
    if not isinstance(items, list):
        return None
    keyed = {
        item[key]: item for item in items if isinstance(item, dict) and type(item.get(key)) is str
    }
    return keyed if len(keyed) == len(items) else None
