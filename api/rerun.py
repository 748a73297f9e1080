"""The annotation by which the `rerun` command asks for a run, leaving `spec` to its owner."""

import msgspec

from api.labels import RERUN_ANNOTATION
from api.spec import Rerun
from api.types import DaemonSetJob


class RerunRequest(Rerun, frozen=True, omit_defaults=True):
    """Asks for the next run only, so that neither a copy nor an old value repeats it."""

    uid: str = ""
    #: `status.run` when it was made.
    after_run: int = 0

    @property
    def annotation(self) -> dict[str, str]:
        return {RERUN_ANNOTATION: msgspec.json.encode(self).decode()}


def last_request(owner: DaemonSetJob) -> RerunRequest | None:
    """Returns the latest request that was made of this very object, even if its run has begun."""
    try:
        request = msgspec.json.decode(owner.annotations[RERUN_ANNOTATION], type=RerunRequest)
    except (KeyError, msgspec.DecodeError):
        return None
    return request if request.uid == owner.uid else None


def open_request(owner: DaemonSetJob, run: int) -> RerunRequest | None:
    """Returns the request that awaits its run, while `run` is the latest to have begun."""
    request = last_request(owner)
    return request if request and request.after_run == run else None
