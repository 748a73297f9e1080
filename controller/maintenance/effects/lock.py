"""The cluster-wide lock of `maintenance`: a Lease that never expires, with a queue.

The holder stores a start, then writes the Lease, and only then cordons. Whoever takes the lock over
reads the Lease, finds no start and no claim, and then writes it. So of two such writes one fails.
Nobody gives the lock back. A holder that sees a queue joins it, and starts nothing more.
"""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import msgspec

from api.claim import Claim
from api.types import UnreadableStatus, read
from controller import store
from controller.cache.cluster import Cluster
from controller.maintenance.effects.control import NodeControl
from kubeclient import AlreadyExists, Conflict, Object
from kuberuntime import retry_on_conflict
from workqueue import Clock

_PREFIX = "daemonsetjob-lock-"
_QUEUE = "workflow.k8s.io/waiting"
# A place in the queue is renewed, or else it lapses. Only fairness depends on these.
_RENEW_SECONDS, _LAPSE_SECONDS = 10, 30
# A new holder gets this long to store its start. Otherwise its node would begin in vain.
_GRACE = timedelta(seconds=2)


class Lock:
    """Takes the lock for the DaemonSetJob with the key `owner`."""

    def __init__(self, control: NodeControl, cluster: Cluster, clock: Clock, owner: str) -> None:
        self._control, self._cluster, self._clock, self._owner = control, cluster, clock, owner
        self._queued_for = ""

    def acquire(self, name: str) -> str:
        """Returns why nodes may not begin now, or "" if they may."""
        if self._queued_for != name:
            self.leave_queue()
        try:
            return retry_on_conflict(lambda: self._acquire(name))
        except AlreadyExists:
            return self._acquire(name)

    def confirm(self, name: str) -> bool:
        """Says whether the lock is still ours. Call it between storing a start and cordoning."""

        def renew() -> bool:
            lease = self._read(name)
            if lease is None or _holder(lease) != self._owner:
                return False
            self._write(name, lease, self._owner, self._queue(lease))
            return True

        return retry_on_conflict(renew)

    def leave_queue(self) -> None:
        name, self._queued_for = self._queued_for, ""
        if name and (lease := self._read(name)):
            queue = self._queue(lease)
            if queue.pop(self._owner, None):
                with suppress(Conflict):  # Then the place lapses.
                    self._write(name, lease, _holder(lease), queue)

    def _acquire(self, name: str) -> str:
        me, lease = self._owner, self._read(name)
        holder, queue = _holder(lease), self._queue(lease)
        claims = {n.name: n.claim for n in self._cluster.claimed_nodes() if n.claim}
        # While a node of ours is left out of service, nobody in the queue could have a turn.
        is_stuck = any((c.owner, c.lock) == (me, name) and c.reason for c in claims.values())
        first = me if is_stuck else next(iter(queue), me)
        if first != me:
            why = f"It is the turn of {first}"
        elif holder == me:
            why = ""
        elif holder not in queue and self._is_just_taken(lease):
            why = f"{holder} has just taken it"
        else:
            why = self._in_use(name, claims) or self._at_work(holder)
            why = why or self._in_use(name, self._control.claims())
        now, self._queued_for = int(self._clock.now().timestamp()), name if why else ""
        if why and now - queue.get(me, 0) >= _RENEW_SECONDS:
            self._write(name, lease, holder, queue | {me: now})
        elif not why and (me in queue or holder != me):
            queue.pop(me, None)
            self._write(name, lease, me, queue)
        return why and f"The lock {name} is not free. {why}"

    def _is_just_taken(self, lease: Object | None) -> bool:
        taken = lease and lease["spec"].get("acquireTime")
        return bool(taken) and abs(self._clock.now() - datetime.fromisoformat(str(taken))) < _GRACE

    def _in_use(self, name: str, claims: dict[str, Claim]) -> str:
        others = (
            f"{claim.owner} has claimed {node}" + (f" ({claim.reason})" if claim.reason else "")
            for node, claim in sorted(claims.items())
            if claim.lock == name and claim.owner != self._owner
        )
        return next(others, "")

    def _at_work(self, holder: str) -> str:
        obj = self._control.read_owner(holder) if holder else None
        try:
            record = obj and read(obj).status.record
            has_start = record and any(each.in_step for each in store.decode(record).values())
        except UnreadableStatus:
            has_start = True
        return f"{holder} has begun a node" if has_start else ""

    def _queue(self, lease: Object | None) -> dict[str, int]:
        """Returns the keys in their order, each with the time that it last asked."""
        try:
            queue = msgspec.json.decode(
                lease.annotations[_QUEUE] if lease else "{}", type=dict[str, int]
            )
        except (KeyError, msgspec.DecodeError):
            return {}
        oldest = self._clock.now().timestamp() - _LAPSE_SECONDS
        return {key: asked for key, asked in queue.items() if asked > oldest}

    def _read(self, name: str) -> Object | None:
        return self._control.read_lease(_PREFIX + name)

    def _write(self, name: str, lease: Object | None, holder: str, queue: dict[str, int]) -> None:
        body: dict[str, Any] = lease.to_dict() if lease else {"metadata": {"name": _PREFIX + name}}
        body["metadata"].setdefault("annotations", {})[_QUEUE] = msgspec.json.encode(queue).decode()
        # The server would drop a write that changes nothing, and the version must move.
        now = f"{self._clock.now():%Y-%m-%dT%H:%M:%S.%fZ}"
        taken = {"holderIdentity": holder, "acquireTime": now} if holder != _holder(lease) else {}
        body["spec"] = body.get("spec", {}) | taken | {"renewTime": now}
        self._control.write_lease(body)


def _holder(lease: Object | None) -> str:
    return (lease and lease["spec"].get("holderIdentity")) or ""
