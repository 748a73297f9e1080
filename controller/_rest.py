"""How long a DaemonSetJob rests between two passes, so that many events cost one."""

from typing import NamedTuple

from controller.planner.snapshot import Plan, Snapshot
from workqueue import Clock

_AFTER_WRITE = 1.0
# A pass glances at every node, reads and writes a record with a word for each of the run's, and
# dwells on those with a running Job. Resting in proportion keeps planning to a small share of a
# core, and the bytes written to etcd to a fixed rate, at any size.
_PER_NODE = 1 / 5000
_PER_DESIRED = 1 / 2500
_PER_ACTIVE = 1 / 500


class Rest(NamedTuple):
    """Times are on the monotonic clock."""

    generation: int = 0
    shortest: float = 0.0
    longest: float = 0.0

    def until(self, generation: int) -> float:
        """An edit, such as an abort, does not wait out a large object's rest."""
        return self.longest if generation == self.generation else self.shortest


def rest_after(snapshot: Snapshot, planned: Plan, clock: Clock) -> Rest:
    status = planned.status
    shortest = _AFTER_WRITE if status != snapshot.owner.status else 0.0
    longest = max(_PER_NODE * len(snapshot.survey.nodes), _PER_DESIRED * status.desired)
    if not planned.starts:
        longest = max(longest, _PER_ACTIVE * status.active)
    if planned.wake:
        longest = min(longest, (planned.wake - clock.now()).total_seconds())
    now = clock.monotonic()
    return Rest(snapshot.owner.generation, now + shortest, now + max(shortest, longest))
