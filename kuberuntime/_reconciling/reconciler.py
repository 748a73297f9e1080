"""One turn: the finalizer, the user's function, and the status."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from informers import Informer
from kubeclient import (
    Client,
    Forbidden,
    KubeError,
    Object,
    StatusEdits,
    TimedOut,
    TypedObject,
    Write,
)
from kuberuntime._errors import OwnerGone, TerminalError
from kuberuntime._kinds import is_own
from kuberuntime._log import log
from kuberuntime._reconciling.finalizing import Finalizer
from kuberuntime._reconciling.generation import ObservedGeneration
from kuberuntime._reconciling.turn import Turn

#: Runs a function that may block or be an `async def`, in the way that suits the worker.
Call = Callable[..., Awaitable[Any]]
# The authorizer's words. An admission webhook's 403 may pass.
_LACKS_A_RIGHT = re.compile(r"cannot \w+ resource")


@dataclass(frozen=True)
class Functions:
    reconcile: Callable[[Any], object]
    on_gone: Callable[[str], object] | None
    finalizer: Finalizer | None


class Reconciler:
    """Written once, as a coroutine. On a thread its `call` never suspends."""

    def __init__(
        self, client: Client, informer: Informer[Any], functions: Functions, observes: bool
    ) -> None:
        self.informer, self.functions = informer, functions
        self._client = client
        shape = self._shape = informer.shape if informer.untyped else None
        self.saves_status = shape is not None and "status" in shape.__struct_fields__
        self._generation = (
            ObservedGeneration.of(shape) if observes and shape and is_own(shape) else None
        )
        #: By key, status edits whose write failed. The next reconcile gets them again.
        self._unsaved: dict[str, StatusEdits] = {}

    async def run(self, turn: Turn, call: Call) -> timedelta | None:
        """`turn.read` is the cached object, unless the cache has a transform."""
        finalizer, obj = self.functions.finalizer, turn.read
        if finalizer and obj is None and finalizer.may_have_left(turn.key):
            obj = await call(finalizer.read_unselected, turn.key)
        if finalizer and obj and not (finalizer.is_due(obj) or finalizer.is_stored(obj)):
            obj = await call(finalizer.add, obj)
            if obj is None:
                return None
        turn.read = obj
        value = obj if self.informer.untyped else self.informer.get(turn.key)
        if value is None:
            await self._when_gone(turn, call)
            return None
        if self._shape:
            value = self._shape.from_object(value)
        if not (finalizer and obj and finalizer.is_due(obj)):
            return await self._call_saving(turn, call, self.functions.reconcile, value)
        if not finalizer.is_on(obj):
            return None
        turn.is_finalizing = True
        again = await self._call_saving(turn, call, finalizer.function, value)
        if again is None:
            await call(finalizer.remove, turn.written or obj)
        return again

    async def _call_saving(
        self, turn: Turn, call: Call, function: Callable[[Any], object], value: Any
    ) -> timedelta | None:
        status = turn.status = StatusEdits(value) if self.saves_status else None
        if status and (unsaved := self._unsaved.pop(turn.key, None)):
            unsaved.carry_over(status)
        try:
            with turn.cancellation.covering():
                again = await call(function, value)
            if again is not None and not isinstance(again, timedelta):
                raise TerminalError(
                    f"reconcile must return None or a timedelta, not {type(again).__name__}"
                )
            if turn.timed_out_at is not None:
                raise TimedOut("the reconcile took longer than its timeout")
        except (Exception, asyncio.CancelledError) as error:
            # A retry must still find the generation new, and an old `Ready` must not count for it.
            is_final = isinstance(error, TerminalError)
            if status and status.pending:
                try:
                    await call(self._save, turn.key, status, value, is_final)
                except KubeError as failure:
                    log.warning("cannot save the status", error=str(failure))
                    if is_final and not status.is_refused:  # The edits need another turn.
                        raise
            is_going = turn.read is not None and turn.read.deletion_timestamp is not None
            if isinstance(error, OwnerGone) and is_going and not turn.is_finalizing:
                return None
            raise
        if status and (status.pending or (self._generation and self._generation.is_behind(value))):
            await call(self._save, turn.key, status, value, True)
        return again

    def _save(self, key: str, status: StatusEdits, obj: TypedObject, observed: bool) -> None:
        if is_edited := status.pending:
            self._unsaved[key] = status
        resource = self._client.resource(obj.api_version, obj.kind)
        # Without the subresource, writing the generation would raise it.
        if observed and self._generation and "status" in resource.subresources:
            self._generation.observe(obj)
        try:
            status.save(resource)
        except Forbidden as error:
            if is_edited or not _LACKS_A_RIGHT.search(str(error)):
                raise
            log.warning("observedGeneration is not set, for want of a right", error=str(error))
            self._generation = None
        self._unsaved.pop(key, None)

    async def _when_gone(self, turn: Turn, call: Call) -> None:
        key, informer, on_gone = turn.key, self.informer, self.functions.on_gone
        if informer.exists(key):
            return
        self._unsaved.pop(key, None)
        # With `on_gone`, any text may be meant as a key. A mapped one is always an object's.
        if informer.namespaced != ("/" in key) and (turn.cause.startswith("watch") or not on_gone):
            form = "NAMESPACE/NAME" if informer.namespaced else "its name alone"
            raise TerminalError(
                f"each {informer.kind}'s key is {form}, but to_keys or enqueue gave {key!r}"
            )
        if on_gone is not None:
            await call(on_gone, key)


def refuse_stray_child(write: Write, owner: Object) -> None:
    """The garbage collector would take its owner for missing, and delete it."""
    metadata = write.body.get("metadata") if isinstance(write.body, Mapping) else None
    references = metadata.get("ownerReferences") if isinstance(metadata, Mapping) else None
    is_child = any(isinstance(r, Mapping) and r.get("uid") == owner.uid for r in references or ())
    if is_child and owner.namespace and write.namespace != owner.namespace:
        where = f"the namespace {write.namespace}" if write.namespace else "no namespace"
        raise ValueError(
            f"this {write.kind} would be in {where}, where {owner.kind} {owner.key} cannot own it; "
            "give it its owner's namespace, or use manager.apply_children"
        )
