"""`apply_children`: makes an owner's children be exactly the given ones."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from informers import Informer
from kubeclient import (
    AlreadyExists,
    ApiError,
    Client,
    Conflict,
    NotFound,
    Object,
    Resource,
    TypedObject,
)
from kuberuntime._errors import OwnerGone
from kuberuntime._events import EventRecorder
from kuberuntime._ownership import controller_of
from kuberuntime._reconciling.drift import still_owns
from kuberuntime._reconciling.turn import current_turn
from kuberuntime._reconciling.wanted import (
    ANNOTATION,
    CREATE_ONLY,
    Child,
    Owner,
    Wanted,
    is_secret,
    read_child,
)
from kuberuntime._retry import retry_on_conflict

T = TypeVar("T")

_INDEX = "kuberuntime/controller"
# With a version that no object can have, an apply creates its object or conflicts.
_NO_SUCH_VERSION = "1"


class Children:
    """For one controller."""

    def __init__(
        self,
        client: Client,
        manager: str,
        controller: str,
        informers: Sequence[Informer[Any]],
        recorder: EventRecorder,
    ) -> None:
        self.informers = informers
        self._client, self._manager, self._recorder = client, manager, recorder
        self._maker = f"{manager}/{controller}"
        self._caches = [each.untyped for each in informers if each.untyped]
        self._is_indexed = False

    def apply(
        self, owner: Owner, children: Iterable[Child], create_only: Iterable[Child]
    ) -> list[Any]:
        wanted = self._read_all(owner, children, create_only)
        live, refusals = [], []
        for each in wanted:
            try:
                live.append(self._settle(each.cache, each.key, partial(self._apply, owner, each)))
            except ApiError as error:
                refusals.append(self._refusal(owner, each.cache.kind, each.key, error))
        # What is left out may be what a refused child was to replace.
        for cache, key in () if refusals else self._left_out(owner, wanted):
            try:
                self._settle(cache, key, partial(self._delete, owner, cache))
            except ApiError as error:
                refusals.append(self._refusal(owner, cache.kind, key, error))
        if refusals:
            raise refusals[0]
        if turn := current_turn.get():
            turn.owners += (owner.uid,)
        return [
            each.shape.from_object(obj) if each.shape else obj
            for each, obj in zip(wanted, live, strict=True)
            if not each.create_only
        ]

    def _read_all(
        self, owner: Owner, children: Iterable[Child], create_only: Iterable[Child]
    ) -> list[Wanted]:
        subject = f"{owner.kind} {owner.key}"
        if any(isinstance(each, Mapping | TypedObject) for each in (children, create_only)):
            raise TypeError("apply_children takes lists of children, not one child")
        if not owner.uid:
            raise ValueError(f"{subject} has no uid; use the one that the server gave")
        turn = current_turn.get()
        if turn and owner.uid in turn.owners:
            raise ValueError(
                f"apply_children was called twice for {subject}. Each call deletes the children "
                "that it is not given, so give one call all of them"
            )
        read = partial(read_child, owner=owner, caches=self._caches, maker=self._maker)
        wanted = [read(each, create_only=False) for each in children]
        wanted += [read(each, create_only=True) for each in create_only]
        names = [f"{each.cache.kind}.{each.cache.api_version} {each.key}" for each in wanted]
        if len(set(names)) < len(names):
            raise ValueError(f"the child {max(names, key=names.count)} is given twice")
        # The garbage collector may be deleting them, but `finalize` knows what it is doing.
        if wanted and owner.deletion_timestamp and not (turn and turn.is_finalizing):
            raise OwnerGone(f"{subject} is being deleted")
        return wanted

    def _settle(self, cache: Informer[Object], key: str, change: Callable[[Object | None], T]) -> T:
        """Calls `change` with the cached object, and after a conflict with the server's."""
        try:
            return change(cache.get(key))
        except Conflict:
            return retry_on_conflict(lambda: change(self._read_from_server(cache, key)))

    def _read_from_server(self, cache: Informer[Object], key: str) -> Object | None:
        namespace, _, name = key.rpartition("/")
        try:
            return self._resource(cache).get(name, namespace)
        except NotFound:
            return None

    def _apply(self, owner: Owner, wanted: Wanted, live: Object | None) -> Object:
        """The version in the body keeps a write from an object that is not the one seen."""
        precondition = {"resourceVersion": _NO_SUCH_VERSION}
        if live is not None:
            if not _is_child(live, owner):
                other = controller_of(live)
                whose = (
                    f"{other.kind} {other.name} controls it" if other else "it has no controller"
                )
                message = f"it exists already, and {whose}, so it is left alone"
                raise AlreadyExists(message, code=409, reason="AlreadyExists")
            is_kept = wanted.create_only or live.deletion_timestamp
            if is_kept or _is_current(wanted.body, live, self._manager):
                return live
            precondition = {"resourceVersion": live.resource_version, "uid": live.uid}
        body = wanted.body | {"metadata": wanted.body["metadata"] | precondition}
        return self._resource(wanted.cache).apply(body, field_manager=self._manager, force=True)

    def _left_out(self, owner: Owner, wanted: list[Wanted]) -> list[tuple[Informer[Object], str]]:
        if not self._is_indexed:  # Only now, so that a controller that never asks does not pay.
            for cache in self._caches:
                cache.add_index(_INDEX, _controller_uid)
            self._is_indexed = True
        # By group: one object may be watched in two versions.
        kept = {(_group(each.cache), each.cache.kind, each.key) for each in wanted}
        return [
            (cache, child.key)
            for cache in self._caches
            for child in cache.by_index(_INDEX, owner.uid)
            if (_group(cache), cache.kind, child.key) not in kept
        ]

    def _delete(self, owner: Owner, cache: Informer[Object], live: Object | None) -> None:
        if live is None or live.deletion_timestamp or not _is_child(live, owner):
            return
        maker, _, digest = live.annotations.get(ANNOTATION, "").rpartition(" ")
        # One that was only created cannot be made again as it was.
        if maker == self._maker and digest != CREATE_ONLY:
            with suppress(NotFound):
                self._resource(cache).delete(
                    live.name, live.namespace, uid=live.uid, resource_version=live.resource_version
                )

    def _refusal(self, owner: Owner, kind: str, key: str, error: ApiError) -> ApiError:
        """Records the Event, and returns the same error with the child's name."""
        why = str(error)
        if kind == "Secret" and error.code in (400, 422, 500):  # These may quote its data.
            why = " ".join([f"refused with {error.code}", *(each.field for each in error.causes)])
        message = f"{kind} {key}: {why}"
        if not isinstance(error, Conflict):
            reason = "ChildNotOwned" if isinstance(error, AlreadyExists) else "ChildRefused"
            self._recorder.warning(owner, reason, message)
        return type(error)(message, code=error.code, reason=error.reason, causes=error.causes)

    def _resource(self, cache: Informer[Object]) -> Resource:
        return self._client.resource(cache.api_version, cache.kind)


def _is_current(body: dict[str, Any], live: Object, manager: str) -> bool:
    """Whether `live` was applied from this body, and nobody has changed those fields since."""
    if live.annotations.get(ANNOTATION) != body["metadata"]["annotations"][ANNOTATION]:
        return False
    whole, fields = live.to_dict(), live.applied_fields(manager)
    # The annotation's digest leaves out a Secret's values.
    data = (body.get("data") or {}) if is_secret(body) else {}
    has_data = all(whole.get("data", {}).get(name) == value for name, value in data.items())
    return has_data and bool(fields) and still_owns(fields, body, whole)


def _is_child(obj: Object, owner: Owner) -> bool:
    return _controller_uid(obj) == [owner.uid]


def _controller_uid(obj: Object) -> list[str]:
    return [controller.uid] if (controller := controller_of(obj)) else []


def _group(cache: Informer[Object]) -> str:
    return cache.api_version.rpartition("/")[0]
