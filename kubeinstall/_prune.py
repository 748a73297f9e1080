"""Deleting what a set no longer has."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol, TypeVar

from kubeclient import Conflict, NotFound, ServerError
from kubeinstall._crds import cannot_convert
from kubeinstall._diff import render
from kubeinstall._errors import ObjectError, about
from kubeinstall._hooks import HookRunner
from kubeinstall._inventory import Identity, InventoryStore
from kubeinstall._kinds import (
    ADMISSION,
    API_SERVICE,
    CRD,
    NAMESPACE,
    PROTECTED,
    extended_groups,
    fetch,
    in_every_version,
    stages,
)
from kubeinstall._model import Outcome, Ref
from kubeinstall._operation import Operation
from kubeinstall._readiness import readiness
from kubeinstall._targets import defined_kind
from kubeinstall._waiting import Subject, wait_until_gone

T = TypeVar("T")
R = TypeVar("R")

_NOT_ALLOWED = "deleting it takes --allow-destructive"
_NOT_OURS = "no longer belongs to the set, and was left alone"


class Retrying(Protocol):
    """Makes requests again once what refused them has been repaired."""

    def attempt(self, step: Callable[[], R]) -> R: ...

    def each(self, action: Callable[[T], R], items: Sequence[T]) -> list[R]: ...


def look_up(operation: Operation, ref: Ref) -> Subject | None:
    """Reads the object in any version: the stored one needs no conversion webhook."""
    failure = None
    with about(ref):
        for resource in in_every_version(operation.client, ref, operation.cancel):
            try:
                live = resource.get(ref.name, ref.namespace, cancel=operation.cancel)
                return Subject(resource, ref, live)
            except NotFound as error:
                # A 404 that does not name the object is about the route: discovery was stale.
                if not ref.group or f'"{ref.name}"' in error.message:
                    return None
            except ServerError as error:
                failure = error
        if failure:
            raise failure
    return None


def delete(operation: Operation, subject: Subject, *, foreground: bool = True) -> bool:
    """Starts a deletion. False: another object has taken the name, and stays."""
    resource, ref, live = subject.resource, subject.ref, subject.object
    try:
        with suppress(NotFound):
            resource.delete(
                ref.name,
                ref.namespace,
                uid=live.uid,
                propagation="Foreground" if foreground else "Background",
                cancel=operation.cancel,
            )
    except Conflict:
        current = fetch(resource, ref, operation.cancel)
        if current and current.uid != live.uid:
            return False
        if current and not current.deletion_timestamp:
            raise
    return True


class Pruner:
    def __init__(
        self,
        operation: Operation,
        identity: Identity,
        hook: HookRunner,
        allow_destructive: bool,
        recorded: Sequence[Ref],
        staying: Collection[Ref],
    ) -> None:
        self._recorded = recorded
        self._own_groups = extended_groups(recorded)
        self._operation = operation
        self._identity = identity
        self._hook = hook
        self._allow_destructive = allow_destructive
        self._staying = set(staying)

    def keep(self, refs: Collection[Ref]) -> None:
        """Adds objects whose place was not known before the server had their kind."""
        self._staying.update(refs)

    def preview(self) -> None:
        for stage in self._stages():
            for outcome in filter(None, self._operation.each(self._preview, stage)):
                self._operation.report(outcome)

    def prune(self, inventory: InventoryStore, retrying: Retrying) -> None:
        """A kind is gone before the next is touched, so a controller outlives its resources."""
        for stage in self._stages():
            started = [each for each in retrying.each(self._start, stage) if each]
            self._finish([each for each in started if isinstance(each, Subject)])
            kept = {e.ref for e in started if isinstance(e, Outcome) and e.action == "kept"}
            retrying.attempt(partial(self._forget, [r for r in stage if r not in kept], inventory))

    def make_way(self, ref: Ref) -> None:
        """Ends, ahead of its turn, the refusals of an extension that is to be pruned."""
        if (subject := self._look_up(ref)) is None:
            return
        if reprieve := self._reprieve(subject):
            if reprieve.detail == _NOT_ALLOWED:
                problem = (
                    "its conversion webhook fails, so its objects cannot be deleted; repair the "
                    "webhook, or delete the CRD with all its objects by --allow-destructive"
                )
                raise ObjectError(ref, problem)
            return
        if ref.group_kind == CRD:
            self._stop_converting(subject)
        elif ref.group_kind == API_SERVICE and readiness(ref, subject.object).state == "ready":
            return  # Its server is up, and would keep the objects that are still to be pruned.
        elif isinstance(started := self._start(ref), Subject):
            self._finish([started])

    def _stages(self) -> list[list[Ref]]:
        return stages((r for r in self._recorded if r not in self._staying), lambda r: r)[::-1]

    def _preview(self, ref: Ref) -> Outcome | None:
        try:
            subject = self._look_up(ref)
        except ObjectError as error:
            if isinstance(error.__cause__, ServerError) and ref.group in self._own_groups:
                return Outcome(ref, "deleted", f"not checked by the server: {error.__cause__}")
            raise
        if subject is None:
            return None
        diff = render(ref, subject.object, None)
        return self._reprieve(subject) or Outcome(ref, "deleted", diff=diff, object=subject.object)

    def _finish(self, deleting: Sequence[Subject]) -> None:
        wait_until_gone(self._operation, deleting)
        for subject in deleting:
            outcome = Outcome(subject.ref, "deleted", object=subject.object)
            self._operation.report(outcome)
            self._hook("after_delete", outcome)

    def _stop_converting(self, crd: Subject) -> None:
        """Deleting a CRD takes reading its objects. They all go, so none needs converting."""
        conversion = {"strategy": "None", "webhook": None}
        patch = {"metadata": {"uid": crd.object.uid}, "spec": {"conversion": conversion}}
        with about(crd.ref):
            crd.resource.patch(crd.ref.name, patch, cancel=self._operation.cancel)

    def _is_collectable(self, ref: Ref) -> bool:
        """A foreground deletion ends only once the garbage collector has updated the object.

        A policy may forbid that, and the collector may use a version that cannot be converted.
        """
        if ref.group in self._own_groups:
            try:
                for resource in in_every_version(
                    self._operation.client, ref, self._operation.cancel
                ):
                    fetch(resource, ref, self._operation.cancel)
            except ServerError:
                return False
        return ref.group != ADMISSION

    def _look_up(self, ref: Ref) -> Subject | None:
        return look_up(self._operation, ref)

    def _start(self, ref: Ref) -> Subject | Outcome | None:
        if (subject := self._look_up(ref)) is None:
            return None
        if (outcome := self._reprieve(subject)) is None:
            self._hook("before_delete", ref)
            if ref.group_kind == CRD and cannot_convert(self._operation, subject.object):
                self._stop_converting(subject)
            with about(ref):
                if delete(self._operation, subject, foreground=self._is_collectable(ref)):
                    return subject
            outcome = Outcome(ref, "released", _NOT_OURS)
        self._operation.report(outcome)
        return outcome

    def _reprieve(self, subject: Subject) -> Outcome | None:
        ref, live = subject.ref, subject.object
        if not self._identity.owns(live):
            return Outcome(ref, "released", _NOT_OURS, object=live)
        if self._is_needed(subject):
            return Outcome(ref, "kept", "the rest of the set needs it", object=live)
        if ref.group_kind in PROTECTED and not self._allow_destructive:
            return Outcome(ref, "kept", _NOT_ALLOWED, object=live)
        return None

    def _is_needed(self, subject: Subject) -> bool:
        if subject.ref.group_kind == NAMESPACE and self._staying:
            homes = {self._identity.namespace, *(ref.namespace for ref in self._staying)}
            return subject.ref.name in homes
        if subject.ref.group_kind == CRD:
            return defined_kind(subject.object) in {ref.group_kind for ref in self._staying}
        return False

    def _forget(self, refs: Sequence[Ref], inventory: InventoryStore) -> None:
        inventory.forget(set(refs))
        # Another run may have found an entry in place, and made its object again since. That run
        # records after writing and this one reads after forgetting, so one of the two notices.
        again = filter(None, self._operation.each(self._look_up, refs))
        if revived := [each.ref for each in again if self._identity.owns(each.object)]:
            inventory.record(revived)
