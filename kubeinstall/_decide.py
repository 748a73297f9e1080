"""What to do with one object, found out with reads and dry runs only, and how to write it."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from kubeclient import (
    AlreadyExists,
    ApiError,
    Cancellation,
    Conflict,
    Forbidden,
    Invalid,
    Object,
    Resource,
)
from kubeinstall._errors import ObjectError
from kubeinstall._extensions import is_failure
from kubeinstall._inventory import Identity
from kubeinstall._kinds import NAMESPACE, PROTECTED, fetch
from kubeinstall._model import Action
from kubeinstall._ownership import (
    as_merge_patch,
    is_applied,
    merge,
    predecessors,
    remedy,
    take_over,
)
from kubeinstall._targets import Target, without

OnExists = Literal["error", "ignore", "update", "replace"]

_ATTEMPTS = 10
# The API has no code for an immutable field, only these turns of phrase.
_IMMUTABLE = re.compile(
    r"\bimmutable\b|may not change once set|may not be changed|cannot change roleRef"
    r"|updates to statefulset spec|pod updates may not|updates to \w+ are forbidden"
    r"|can only be modified in tandem"
)


@dataclass(frozen=True)
class Policy:
    on_exists: OnExists = "error"
    allow_destructive: bool = False


class Decision(NamedTuple):
    action: Action
    live: Object | None = None
    preview: Object | None = None
    """For an update, the result of the dry run."""
    detail: str = ""


class Decider:
    def __init__(self, identity: Identity, policy: Policy, cancel: Cancellation) -> None:
        self._identity = identity
        self._policy = policy
        self._cancel = cancel

    def screen(self, target: Target, live: Object | None) -> Decision | None:
        """Decides, or raises, where that takes no request."""
        if live is None or live.deletion_timestamp:
            return Decision("created", live)
        if self._identity.owns(live) or self._policy.on_exists == "update":
            return None
        if self._policy.on_exists == "ignore":
            return Decision("ignored", live, detail="exists outside the set")
        if self._policy.on_exists == "error":
            problem = "exists outside the set; choose --on-exists ignore, update or replace"
            raise ObjectError(target.ref, problem, target.place)
        self._refuse_destruction(target)
        return Decision("replaced", live, detail="existed outside the set")

    def decide(self, target: Target, resource: Resource) -> Decision:
        # Time has passed since the first read. For an object that existed, the dry run tells.
        live = target.live
        if live is None or not self._identity.owns(live):
            live = fetch(resource, target.ref, self._cancel)
        for _ in range(_ATTEMPTS):
            decision = self.screen(target, live)
            if decision is None:
                assert live is not None
                decision = self._compare(target, resource, live)
            if decision.action == "replaced":
                self._rehearse_create(target, resource)
            if not (decision.preview and live) or _same_version(decision.preview, live):
                break
            live = fetch(resource, target.ref, self._cancel)
        assert decision is not None
        return decision

    def apply(self, resource: Resource, body: dict[str, Any], *, dry_run: bool = False) -> Object:
        return resource.apply(
            body,
            field_manager=self._identity.manager,
            force=True,
            dry_run=dry_run,
            field_validation="Strict",
            cancel=self._cancel,
        )

    def update(self, resource: Resource, body: dict[str, Any], live: Object) -> Object:
        # The UID keeps the update off an object that has taken the name meanwhile.
        body = merge(body, {"metadata": {"uid": live.uid}})
        patch = take_over(live, self._identity)
        for _ in range(_ATTEMPTS):
            try:
                if patch:
                    version = {"metadata": {"resourceVersion": live.resource_version}}
                    self._patch(resource, live, merge(patch, version))
                return self.apply(resource, body)
            except ApiError as error:
                refusal = error
            live = resource.get(live.name, live.namespace, cancel=self._cancel)
            cure = remedy(refusal, live, body)
            if live.uid != body["metadata"]["uid"] or not (cure or isinstance(refusal, Conflict)):
                break
            patch = cure or take_over(live, self._identity)
        raise refusal

    def _patch(
        self, resource: Resource, live: Object, patch: dict[str, Any], *, dry_run: bool = False
    ) -> Object:
        return resource.patch(
            live.name,
            patch,
            live.namespace,
            field_manager=self._identity.manager,
            dry_run=dry_run,
            cancel=self._cancel,
        )

    def _foresee(
        self, target: Target, resource: Resource, live: Object, cure: dict[str, Any]
    ) -> Object | None:
        """The result of an update that begins with a patch, which no dry run of an apply shows."""
        patch = merge(as_merge_patch(target.body, live, self._identity), cure)
        try:
            return self._patch(resource, live, patch, dry_run=True)
        except ApiError:  # The server may only miss what an apply would have kept in a list.
            return None

    def _compare(self, target: Target, resource: Resource, live: Object) -> Decision:
        try:
            preview = self.apply(resource, target.body, dry_run=True)
        except ApiError as error:
            # A dry run goes through admission, which an object that needs no write can do without.
            if is_failure(error.message) and is_applied(target.body, live, self._identity):
                return Decision("unchanged", live)
            if not (isinstance(error, Invalid) and (fields := immutable_fields(error))):
                if cure := remedy(error, live, target.body):
                    return Decision("updated", live, self._foresee(target, resource, live, cure))
                raise
            detail = f"{', '.join(fields)} cannot be changed"
            if self._policy.on_exists != "replace":
                problem = f"{detail}; --on-exists replace deletes the object and creates it again"
                raise ObjectError(target.ref, problem, target.place) from error
            self._refuse_destruction(target)
            return Decision("replaced", live, detail=detail)
        if predecessors(live, self._identity):
            return Decision("updated", live, self._foresee(target, resource, live, {}) or preview)
        same = self._essence(preview) == self._essence(live)
        return Decision("unchanged" if same else "updated", live, preview)

    def _essence(self, obj: Object) -> object:
        """The content, and which fields the set owns: one that it gives up must be written too."""
        metadata = obj["metadata"]
        owned = [
            entry.get("fieldsV1")
            for entry in metadata.get("managedFields") or ()
            if entry.get("manager") == self._identity.manager
        ]
        rest = without(metadata, ("managedFields", "resourceVersion", "generation"))
        return without(obj.to_dict(), ["metadata"]), rest, owned

    def _refuse_destruction(self, target: Target) -> None:
        ref = target.ref
        if ref.group_kind == NAMESPACE and ref.name == self._identity.namespace:
            problem = "holds the set's inventory and cannot be replaced; use --on-exists update"
            raise ObjectError(ref, problem, target.place)
        if ref.group_kind in PROTECTED and not self._policy.allow_destructive:
            problem = f"replacing a {ref.kind} destroys what it holds; pass --allow-destructive"
            raise ObjectError(ref, problem, target.place)

    def _rehearse_create(self, target: Target, resource: Resource) -> None:
        """Nothing is deleted for the sake of an object that the server would then refuse.

        The server validates and admits before it finds the name taken. It may also object to
        what the old object still holds: quota, an address or a port.
        """
        try:
            with suppress(AlreadyExists):
                resource.create(
                    target.body, dry_run=True, field_validation="Strict", cancel=self._cancel
                )
        except Forbidden as error:
            if "exceeded quota" not in error.message:
                raise
        except Invalid as error:
            if not error.causes or any("already allocated" not in c.message for c in error.causes):
                raise


def _same_version(one: Object, other: Object) -> bool:
    return (one.uid, one.resource_version) == (other.uid, other.resource_version)


def immutable_fields(error: Invalid) -> list[str]:
    """The fields that were refused for having changed, as opposed to being wrong."""
    fields = []
    for reason, field, message in error.causes:
        # "Invalid value: VALUE: why" quotes the user's value, which may say anything.
        why = message.rpartition(": ")[2] if reason == "FieldValueInvalid" else message
        if reason in ("FieldValueInvalid", "FieldValueForbidden") and _IMMUTABLE.search(why):
            fields.append(field)
    return list(dict.fromkeys(fields))
