"""The caller's code around each step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kubeinstall._errors import HookError
from kubeinstall._manifests import Manifest
from kubeinstall._model import Outcome, Ref
from kubeinstall._operation import Operation


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """The caller's functions to run before and after an apply, and around each write.

    They run one at a time, though not on the caller's thread, and neither for unchanged objects
    nor in a diff. One that raises stops the work with a `HookError`. A replacement is a delete
    and a create.
    """

    before_install: Callable[[Sequence[Manifest]], object] | None = None
    after_install: Callable[[Sequence[Outcome]], object] | None = None
    before_create: Callable[[Ref], object] | None = None
    after_create: Callable[[Outcome], object] | None = None
    before_update: Callable[[Ref], object] | None = None
    after_update: Callable[[Outcome], object] | None = None
    before_delete: Callable[[Ref], object] | None = None
    after_delete: Callable[[Outcome], object] | None = None


class HookRunner:
    def __init__(self, hooks: Hooks, operation: Operation) -> None:
        self._hooks = hooks
        self._lock = operation.callbacks
        self._failure: HookError | None = None
        self._announced: set[tuple[str, Ref]] = set()

    def __call__(self, name: str, argument: object) -> None:
        with self._lock:
            # Other workers may have been waiting for their turn: they must not go on to write.
            if self._failure and name.startswith("before"):
                raise self._failure
            if isinstance(argument, Ref):  # A write that is tried again is still one write.
                if (name, argument) in self._announced:
                    return
                self._announced.add((name, argument))
            try:
                if (hook := getattr(self._hooks, name)) is not None:
                    hook(argument)
            except Exception as error:
                about = argument.ref if isinstance(argument, Outcome) else argument
                self._failure = HookError(name, about if isinstance(about, Ref) else None, error)
                raise self._failure from error
