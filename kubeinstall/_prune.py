"""Deleting what a set no longer has."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from kubeclient import Conflict, NotFound
from kubeinstall._diff import render
from kubeinstall._errors import about
from kubeinstall._hooks import HookRunner
from kubeinstall._inventory import Identity, InventoryStore
from kubeinstall._kinds import CRD, NAMESPACE, PROTECTED, fetch, in_every_version, stages
from kubeinstall._model import Outcome, Ref
from kubeinstall._operation import Operation
from kubeinstall._targets import defined_kind
from kubeinstall._waiting import Subject, wait_until_gone

_NOT_OURS = "no longer belongs to the set, and was left alone"


def look_up(operation: Operation, ref: Ref) -> Subject | None:
    with about(ref):
        for resource in in_every_version(operation.client, ref, operation.cancel):
            try:
                live = resource.get(ref.name, ref.namespace, cancel=operation.cancel)
                return Subject(resource, ref, live)
            except NotFound as error:
                # A 404 that does not name the object is about the route: discovery was stale.
                if not ref.group or f'"{ref.name}"' in error.message:
                    break
    return None


def delete(operation: Operation, subject: Subject) -> bool:
    """Starts a foreground deletion. False: another object has taken the name, and stays."""
    resource, ref, live = subject.resource, subject.ref, subject.object
    try:
        with suppress(NotFound):
            resource.delete(
                ref.name,
                ref.namespace,
                uid=live.uid,
                propagation="Foreground",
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
        staying: Collection[Ref],
    ) -> None:
        self._operation = operation
        self._identity = identity
        self._hook = hook
        self._allow_destructive = allow_destructive
        self._staying = set(staying)

    def preview(self, recorded: Iterable[Ref]) -> None:
        for stage in self._stages(recorded):
            for subject in filter(None, self._operation.each(self._look_up, stage)):
                ref, live = subject.ref, subject.object
                self._operation.report(
                    self._reprieve(subject)
                    or Outcome(ref, "deleted", diff=render(ref, live, None), object=live)
                )

    def prune(self, recorded: Iterable[Ref], inventory: InventoryStore) -> None:
        """A kind is gone before the next is touched, so a controller outlives its resources."""
        for stage in self._stages(recorded):
            started = [each for each in self._operation.each(self._start, stage) if each]
            deleting = [each for each in started if isinstance(each, Subject)]
            wait_until_gone(self._operation, deleting)
            kept = {e.ref for e in started if isinstance(e, Outcome) and e.action == "kept"}
            self._forget([ref for ref in stage if ref not in kept], inventory)
            for subject in deleting:
                outcome = Outcome(subject.ref, "deleted", object=subject.object)
                self._operation.report(outcome)
                self._hook("after_delete", outcome)

    def _stages(self, recorded: Iterable[Ref]) -> list[list[Ref]]:
        return stages((ref for ref in recorded if ref not in self._staying), lambda r: r)[::-1]

    def _look_up(self, ref: Ref) -> Subject | None:
        return look_up(self._operation, ref)

    def _start(self, ref: Ref) -> Subject | Outcome | None:
        if (subject := self._look_up(ref)) is None:
            return None
        if (outcome := self._reprieve(subject)) is None:
            self._hook("before_delete", ref)
            with about(ref):
                if delete(self._operation, subject):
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
            return Outcome(ref, "kept", "deleting it takes --allow-destructive", object=live)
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
