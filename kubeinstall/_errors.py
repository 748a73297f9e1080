"""The package's errors. `str()` of each gives one line for a person."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from kubeclient import ApiError
from kubeinstall._model import Outcome, Ref, Status


class InstallError(Exception):
    """The base of every error of this package."""

    outcomes: Sequence[Outcome] = ()
    """What an operation on a set had done before it stopped."""


class ManifestError(InstallError):
    """The input cannot be used. `line` is 0 when the fault is not on one line."""

    def __init__(self, problem: str, source: str = "", line: int = 0) -> None:
        place = f"{source}:{line}" if line else source
        super().__init__(f"{place}: {problem}" if place else problem)
        self.source = source
        self.line = line


class ObjectError(InstallError):
    """One object cannot be read, written or deleted. A server's refusal is the `__cause__`."""

    def __init__(self, ref: Ref, problem: str, place: str = "") -> None:
        super().__init__(f"{place}: {ref}: {problem}" if place else f"{ref}: {problem}")
        self.ref = ref


class HookError(InstallError):
    """A hook raised the error that is the `__cause__`. `hook` is its name."""

    def __init__(self, hook: str, ref: Ref | None, error: Exception) -> None:
        subject = f" for {ref}" if ref else ""
        super().__init__(f"the {hook} hook failed{subject}: {type(error).__name__}: {error}")
        self.hook = hook


class WorkFailed(InstallError):
    """An awaited object failed, or was deleted before it was ready. `status` says which."""

    def __init__(self, status: Status) -> None:
        what = "was deleted before it was ready" if status.state == "gone" else "failed"
        super().__init__(f"{status.ref} {what}" + (f": {status.detail}" if status.detail else ""))
        self.status = status


class WaitTimeout(InstallError):
    """The time ran out. `pending` holds what was still awaited."""

    def __init__(self, seconds: float, pending: Sequence[Status]) -> None:
        shown = ", ".join(f"{status.ref} ({status.detail})" for status in pending[:5])
        more = f" and {len(pending) - 5} more" if len(pending) > 5 else ""
        super().__init__(f"timed out after {seconds:g} s waiting for {shown}{more}")
        self.pending = tuple(pending)


@contextmanager
def about(ref: Ref, place: str = "") -> Iterator[None]:
    """Says which object the server refused, since its message often does not."""
    try:
        yield
    except ApiError as error:
        raise ObjectError(ref, str(error), place) from error
