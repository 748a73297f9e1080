"""Exit codes, and the one place where an exception becomes a line of text and a code."""

from enum import IntEnum


class ExitCode(IntEnum):
    ERROR = 1
    USAGE = 2
    FAILED = 3
    TIMED_OUT = 4
    NO = 5


class Failure(Exception):
    """Ends the command with `error: MESSAGE` on standard error."""

    def __init__(self, message: str, code: ExitCode = ExitCode.ERROR) -> None:
        super().__init__(message)
        self.code = code


def as_failure(error: Exception) -> Failure | None:
    """None for an error that is a bug of ours, and so deserves its traceback."""
    if isinstance(error, Failure):
        return error
    if type(error).__module__.partition(".")[0] in ("typer", "click"):
        return None

    from api.types import UnreadableStatus
    from informers import NotSynced
    from kubeclient import KubeError
    from kubeinstall import InstallError
    from kubesandbox import SandboxError

    if isinstance(error, KubeError | InstallError | SandboxError | NotSynced | UnreadableStatus):
        return Failure(str(error))
    if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
        return Failure(str(error))
    return None
