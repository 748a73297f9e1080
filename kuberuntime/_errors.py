"""The runtime's exceptions."""

from kubeclient import KubeError


class TerminalError(Exception):
    """Raised by a reconcile function when retrying cannot help. The next change is handled."""


class Denied(Exception):
    """Raised by a webhook's handler to refuse the request. The sender sees `message`."""

    def __init__(self, message: str, *, code: int = 403) -> None:
        super().__init__(message)
        self.code = code


class ManagerError(KubeError):
    """The manager could not start, or did not stop cleanly."""


class NotLeader(ManagerError):
    """A write was refused before it was sent, because this process does not hold the Lease."""


class LeadershipLost(NotLeader):
    """This process held the Lease, and can no longer be sure that it does."""


class OwnerGone(KubeError):
    """The server no longer has the owner that the cache shows, or is deleting it."""
