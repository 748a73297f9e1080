"""Keeps the Lease by which a controller shows that it is at work, and on what.

With leader election that is the election's Lease, which only needs to be marked. Without it, each
process renews one of its own, so that two with the same scope cannot speak for each other.
"""

import socket
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import structlog

from daemonsetjob.client.presence import LABEL, LEASE, Scope, read_term
from kubeclient import Conflict, Forbidden, KubeError, NotFound, Resource
from kuberuntime import LeaderElection, Manager, NotLeader, retry_on_conflict

log = structlog.get_logger("controller")

_LEASE_SECONDS = 30
_RENEW_SECONDS = 10.0
_RETRY_SECONDS = 2.0
_REQUEST_SECONDS = 3.0
_ELECTED, _SOLE = "elected", "sole"


def mark_election_lease(manager: Manager, scope: Scope, election: LeaderElection) -> None:
    """Has the leader note its scope on the election's Lease. That needs no further right."""
    client, cancel = manager.client.fork(), manager.stopping

    def mark() -> None:
        leases = client.resource(*LEASE, cancel=cancel)
        lease = leases.get(election.name, election.namespace, cancel=cancel)
        labels = {**lease.labels, LABEL: _ELECTED}
        annotations = {**lease.annotations, **scope.annotations}
        if (labels, annotations) != (lease.labels, lease.annotations):
            body = lease.to_dict()
            body["metadata"] |= {"labels": labels, "annotations": annotations}
            leases.update(body, cancel=cancel)

    _repeat(manager, lambda: retry_on_conflict(mark))


def keep_own_lease(manager: Manager, scope: Scope, namespace: str) -> None:
    """Has a controller without leader election renew a Lease, and release it when it stops."""
    lease = _OwnLease(manager, scope, namespace)
    _repeat(manager, lease.renew)
    manager.on_stop(lease.release)


class _OwnLease:
    """The Lease of one process. It stays after the process, to show that it has ended."""

    def __init__(self, manager: Manager, scope: Scope, namespace: str) -> None:
        self._client = manager.client.fork()  # A busy controller must not starve the renewal.
        self._cancel = manager.stopping
        self._scope, self._namespace = scope, namespace
        self._name = f"daemonsetjob-{uuid.uuid4().hex[:10]}"
        self._leases: Resource | None = None
        self._is_new = True

    def renew(self) -> None:
        self._leases = leases = self._client.resource(*LEASE, cancel=self._cancel)
        metadata = {"labels": {LABEL: _SOLE}, "annotations": self._scope.annotations}
        spec = {
            "holderIdentity": socket.gethostname(),
            "leaseDurationSeconds": _LEASE_SECONDS,
            "renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
        }
        lease = leases.apply(
            {"metadata": {"name": self._name, **metadata}, "spec": spec},
            self._namespace,
            field_manager="daemonsetjob",
            force=True,
            timeout=_REQUEST_SECONDS,
            cancel=self._cancel,
        )
        if self._is_new and (term := read_term(lease)):
            self._is_new = False
            with suppress(KubeError):  # An old Lease misleads nobody.
                self._delete_predecessors(leases, term.written)

    def release(self) -> None:
        if self._leases is not None:
            with suppress(KubeError):  # Then it expires.
                vacant = {"spec": {"holderIdentity": ""}}
                self._leases.patch(self._name, vacant, self._namespace, timeout=_REQUEST_SECONDS)

    def _delete_predecessors(self, leases: Resource, now: datetime) -> None:
        selector, cancel = f"{LABEL}={_SOLE}", self._cancel
        for lease in leases.list(self._namespace, label_selector=selector, cancel=cancel):
            term = read_term(lease)
            if term and term.scope == self._scope and not term.lasts(now):
                version = lease.resource_version
                with suppress(NotFound, Conflict):
                    leases.delete(
                        lease.name, lease.namespace, resource_version=version, cancel=cancel
                    )


def _repeat(manager: Manager, write: Callable[[], None]) -> None:
    """Calls `write` for as long as the manager's workers run. A failure never stops them."""

    def heartbeat() -> None:
        pause, is_failing = 0.0, False
        while not manager.stopping.wait(pause):
            try:
                write()
                pause, is_failing = _RENEW_SECONDS, False
            except NotLeader:
                return
            except KubeError as error:
                if not (is_failing or manager.stopping.cancelled):
                    message = "cannot write the Lease, so commands may miss this controller"
                    log.warning(message, error=str(error))
                pause = _RENEW_SECONDS if isinstance(error, Forbidden) else _RETRY_SECONDS
                is_failing = True

    manager.add_task(heartbeat)
