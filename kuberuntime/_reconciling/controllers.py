"""A manager's controllers, as one."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from informers import Informer, InformerFactory, Registration
from kubeclient import Object, Write
from kuberuntime._controller import Watches, feed
from kuberuntime._events import EventRecorder
from kuberuntime._reconciling.children import Children
from kuberuntime._reconciling.reconciler import refuse_stray_child
from kuberuntime._reconciling.turn import current_turn
from kuberuntime._reconciling.turns import Turns
from kuberuntime._reconciling.workers import Workers
from kuberuntime._runtime import Runtime

_SWEEP_SECONDS = 1.0


@dataclass(frozen=True)
class Input:
    informer: Informer[Any]
    watches: Watches
    #: For the logs: "object", "child" or "watch".
    cause: str


@dataclass
class Running:
    turns: Turns
    workers: Workers
    children: Children
    inputs: Sequence[Input]
    #: The versions of the unreadable objects that have had their Event.
    reported: set[tuple[str, str]] = field(default_factory=set)

    @property
    def informer(self) -> Informer[Any]:
        return self.turns.reconciler.informer


class Controllers:
    def __init__(
        self, informers: InformerFactory, recorder: EventRecorder, runtime: Runtime
    ) -> None:
        self.by_name: dict[str, Running] = {}
        self._informers, self._recorder, self._runtime = informers, recorder, runtime
        self._next_sweep = 0.0

    def __iter__(self) -> Iterator[Running]:
        return iter(self.by_name.values())

    def subscribe(self) -> list[Registration]:
        """Adds the handlers, which get the caches replayed.

        Not for a standby: its queues would fill with the key of every object that ever existed.
        """
        finish = self._runtime.loop.finish
        return [
            feed(running.turns.add, each.informer, each.watches, each.cause, finish)
            for running in self
            for each in running.inputs
        ]

    def supervise(self) -> None:
        """Called many times a second while the workers run."""
        for running in self:
            running.turns.supervise()
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + _SWEEP_SECONDS
            for running in self:
                running.turns.own_writes.sweep()
                self._report_unreadable(running)

    def children_of(self, api_version: str, kind: str) -> Children:
        """Those of the calling reconcile's controller, or else of the only one for that kind."""
        turn = current_turn.get()
        found = [
            r for r in self if (r.informer.api_version, r.informer.kind) == (api_version, kind)
        ]
        found = [each for each in found if turn and turn.controller is each.turns] or found
        if len(found) != 1:
            raise ValueError(
                f"apply_children needs the one controller of {kind} in {api_version}, and this "
                f"manager has {len(found)}; call it from the owner's reconcile function"
            )
        return found[0].children

    def observe_write(self, write: Write) -> Callable[[Object | None], None] | None:
        """A write from a thread that has no reconcile's context counts for all that are running."""
        turn = current_turn.get()
        mine = [(r.turns, turn) for r in self if turn and turn.controller is r.turns]
        if mine and turn and turn.read:
            refuse_stray_child(write, turn.read)
        writers = mine or [(r.turns, t) for r in self for t in r.turns.under_way.copy().values()]
        if not (writers := [pair for pair in writers if pair[0].tracks_writes]):
            return None

        def ended(result: Object | None) -> None:
            informers = self._informers.informers
            pending = [found for each in informers if (found := each.pending(write, result))]
            for turns, writer in writers:
                turns.own_writes.add(writer.key, pending)
                if result:
                    writer.note_write(result)

        return ended

    def _report_unreadable(self, running: Running) -> None:
        informer = running.informer
        unreadable = {(each.uid, each.resource_version): each for each in informer.unreadable()}
        for version in unreadable.keys() - running.reported:
            found = unreadable[version]
            namespace, _, name = found.key.rpartition("/")
            metadata = {"namespace": namespace, "name": name, "uid": found.uid}
            kind = {"apiVersion": informer.api_version, "kind": informer.kind}
            self._recorder.warning(
                Object.from_dict(kind | {"metadata": metadata}),
                "Unreadable",
                f"Not reconciled or finalized until it is repaired: {found.problem}",
            )
        running.reported = set(unreadable)
