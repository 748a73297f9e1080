"""Getting a set past its own webhooks, policies and APIServices.

One rule serves them all. When an extension that the set owns refuses a request, the set's
correction of that extension goes ahead of its turn, and the request is made again. So the
extension that the manifests describe has the last word, and all other objects keep their order.

A webhook or policy that cannot judge at all may stand in the way of its own backend. Only then
does it get `failurePolicy: Ignore`, under which a denial still holds. A webhook gets it only in the
namespaces of the set and the backend, and only the backend is written until it is undone. The set's
own field manager writes it, with an annotation, so after a crash the next apply undoes it first.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self, TypeVar

import structlog

from kubeclient import ApiError, Cancellation, KubeError, Object
from kubeinstall._decide import Decider, Policy
from kubeinstall._errors import InstallError, ObjectError, about
from kubeinstall._extensions import (
    backend,
    correction,
    has_refused,
    ignoring_failure,
    is_extension,
    is_failure,
    is_named,
)
from kubeinstall._inventory import Identity
from kubeinstall._model import Ref, Status
from kubeinstall._operation import Operation
from kubeinstall._ownership import merge
from kubeinstall._prune import Pruner, look_up
from kubeinstall._targets import Target
from kubeinstall._waiting import TRANSIENT, Subject, Waiter

T = TypeVar("T")
R = TypeVar("R")

log = structlog.get_logger("kubeinstall")

_MARK = "kubeinstall/ignoring-failures"
# No API says that a change is in force. The server reloads its policies once a second.
_RELOAD_SECONDS = 1.5
# How long a corrected extension may go on denying, and how long it may stay out of reach.
_DENIAL_SECONDS = 5.0
_OUTAGE_SECONDS = 30.0


class Repairer:
    """For one thread. Leaving the block puts back each `failurePolicy` that it has changed.

    `apply` writes those of the targets that the run has not written yet, and returns them all.
    """

    def __init__(
        self,
        operation: Operation,
        identity: Identity,
        recorded: Sequence[Ref],
        pruner: Pruner,
        targets: Sequence[Target] = (),
        apply: Callable[[Sequence[Target]], list[Subject]] = lambda _: [],
    ) -> None:
        self._operation = operation
        self._namespace = identity.namespace
        self._pruner = pruner
        self._targets = targets
        self._bodies = {target.ref: target.body for target in targets}
        self._apply = apply
        # Not under the operation's cancellation: an interrupted run must still restore.
        self._writer = Decider(identity, Policy(), Cancellation())
        leaving = [ref for ref in recorded if is_extension(ref) and ref not in self._bodies]
        found = [(each.ref, each.live) for each in targets if is_extension(each.ref)]
        found += [(e.ref, e.object) for ref in leaving if (e := look_up(operation, ref))]
        self._at_start = [(ref, live) for ref, live in found if live and identity.owns(live)]
        self._begun: set[Ref] = set()
        self._writing_backend_of: set[Ref] = set()
        self._corrected: set[Ref] = set()
        self._relaxed: dict[Ref, tuple[Subject, dict[str, Any]]] = {}
        self._pods_admitted: set[Ref] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._restore()
        except (InstallError, KubeError) as error:
            log.warning(f"failurePolicy is still Ignore; apply the set again: {error}")

    def undo_interrupted(self) -> None:
        """Restores what a run that died has left relaxed, before anything can slip past it."""
        marked = {ref for ref, live in self._at_start if _MARK in live.annotations}
        if self._apply([target for target in self._targets if target.ref in marked]):
            self._operation.cancel.wait(_RELOAD_SECONDS)

    def each(self, action: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """As `Operation.each`. No action runs during a repair, and none again once it succeeded."""
        results: dict[int, R] = {}

        def run(index: int) -> None:
            if index not in results:
                results[index] = action(items[index])

        self.attempt(lambda: self._operation.each(run, range(len(items))))
        return [results[index] for index in range(len(items))]

    def attempt(self, step: Callable[[], R]) -> R:
        """Repeats the step for as long as something can be done about its refusal."""
        ready_at: dict[frozenset[Ref], float] = {}
        while True:
            try:
                return step()
            except ObjectError as error:
                refusal = error.__cause__
                if not isinstance(refusal, ApiError):
                    raise
                status = Status(error.ref, "pending", refusal.message)
                if not self._remedy(status, refusal, ready_at):
                    raise
            self._operation.check([status])
            self._operation.cancel.wait(_RELOAD_SECONDS)

    def _remedy(
        self, status: Status, refusal: ApiError, ready_at: dict[frozenset[Ref], float]
    ) -> bool:
        """Does the next thing that can end the refusal, and says whether to try again."""
        if not (blamed := self.blame(status.ref, refusal)):
            return False
        if self._correct(blamed) or self._relax(blamed & self._writing_backend_of, status.detail):
            return True
        outage = isinstance(refusal, TRANSIENT)
        if blamed in ready_at:
            patience = _OUTAGE_SECONDS if outage else _DENIAL_SECONDS
            return time.monotonic() < ready_at[blamed] + patience
        involved = blamed.union(each.ref for each in self._backend(blamed))
        changed = any(each.changed and each.ref in involved for each in self._operation.outcomes)
        if not (changed or self._relaxed or (outage and involved != blamed)):
            return False
        self._operation.report(status)
        self._await_backend(blamed)
        ready_at[blamed] = time.monotonic()
        return True

    def admit_pods(self, status: Status) -> None:
        """For a `Waiter`: a workload's status is where the refusal of its Pods shows."""
        if status.ref in self._pods_admitted or not is_failure(status.detail):
            return
        blamed = frozenset(ref for ref, live in self._owned() if is_named(live, status.detail))
        if status.ref in (each.ref for each in self._backend(blamed)):
            self._pods_admitted.add(status.ref)
            self._correct(blamed)
            if self._relax(blamed, status.detail):
                self._await_backend(blamed)

    def blame(self, ref: Ref, error: ApiError) -> frozenset[Ref]:
        """The set's own extensions that caused this error about an object."""
        body = self._bodies.get(ref, {})
        return frozenset(
            each for each, live in self._owned() if has_refused(live, ref, body, error)
        )

    def _owned(self) -> list[tuple[Ref, Object]]:
        """As they were too, since the server goes by an old version for a moment."""
        written = (each for each in self._operation.outcomes if each.changed)
        return self._at_start + [
            (e.ref, e.object) for e in written if e.object and is_extension(e.ref)
        ]

    def _backend(self, blamed: frozenset[Ref]) -> list[Target]:
        return backend(correction(blamed, self._targets), self._targets)

    def _correct(self, blamed: frozenset[Ref]) -> bool:
        """Applies the backend, then the extensions, and prunes those that have left the set.

        A refusal of the backend leads here again, and then the extensions go first.
        """
        if blamed <= self._corrected:
            return False
        if not blamed <= self._begun:
            self._begun |= blamed
            self._writing_backend_of |= blamed
            self._apply(self._backend(blamed))
            self._apply(correction(blamed, self._targets))
            self._writing_backend_of -= blamed
        else:
            self._apply([target for target in self._targets if target.ref in blamed])
        leaving = blamed - self._corrected - self._bodies.keys()
        self._corrected |= blamed
        for ref in sorted(leaving):
            self.attempt(partial(self._pruner.make_way, ref))
        if self._relaxed:
            self._await_backend(blamed)
        return True

    def _relax(self, blamed: frozenset[Ref], message: str) -> bool:
        """Says whether there was anything to relax."""
        namespaces = {self._namespace, *(each.ref.namespace for each in self._backend(blamed))}
        for subject in self._apply([each for each in self._targets if each.ref in blamed]):
            _, body = self._relaxed.get(subject.ref, (subject, self._bodies[subject.ref]))
            if (relaxed := ignoring_failure(body, message, namespaces - {""})) != body:
                log.warning(
                    f"{subject.ref} fails, and so keeps its own backend from being repaired; "
                    "it has failurePolicy: Ignore until that backend is ready"
                )
                self._relaxed[subject.ref] = subject, relaxed
                self._write(subject, merge(relaxed, {"metadata": {"annotations": {_MARK: "true"}}}))
                return True
        return False

    def _restore(self) -> None:
        for ref, (subject, _) in list(self._relaxed.items()):
            self._write(subject, self._bodies[ref])
            del self._relaxed[ref]

    def _write(self, subject: Subject, body: dict[str, Any]) -> None:
        with about(subject.ref):
            body = merge(body, {"metadata": {"uid": subject.object.uid}})
            self._writer.apply(subject.resource, body)

    def _await_backend(self, blamed: frozenset[Ref]) -> None:
        if self._writing_backend_of:  # It cannot be ready before it is written.
            return
        waiter = Waiter(self._operation, on_pending=self.admit_pods)
        waiter.add(self._apply(self._backend(blamed.union(self._relaxed))))
        waiter.wait()
        if self._relaxed:
            self._operation.cancel.wait(_RELOAD_SECONDS)  # Endpoints need admission too.
            self._restore()
