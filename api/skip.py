"""What the `skip` command asks for. It is an annotation, so that the spec stays as applied."""

from contextlib import suppress

import msgspec

from api.labels import SKIP_ANNOTATION
from api.types import DaemonSetJob


class Skips(msgspec.Struct, frozen=True):
    """Holds for one run of one object, so that neither a copy nor a later run leaves nodes out."""

    uid: str = ""
    run: int = 0
    nodes: frozenset[str] = frozenset()

    @property
    def annotation(self) -> dict[str, str]:
        return {SKIP_ANNOTATION: msgspec.json.encode(self, order="deterministic").decode()}

    def of_run(self, run: int) -> frozenset[str]:
        return self.nodes if run == self.run else frozenset()


def skips_of(owner: DaemonSetJob) -> Skips:
    with suppress(KeyError, msgspec.DecodeError):
        skips = msgspec.json.decode(owner.annotations[SKIP_ANNOTATION], type=Skips)
        if skips.uid == owner.uid:
            return skips
    return Skips()
