"""Tells from the controllers' Leases that no controller is at work on a DaemonSetJob.

It says so only on evidence: a controller had the object in its scope, and every such controller's
Lease has ended. A missing Lease proves nothing, since a controller may lack the right to write one.
Every time comes from the API server, so no host's clock matters.
"""

import math
import time
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from kubeclient import Client, Forbidden, KubeError, Object, Selector

LEASE = "coordination.k8s.io/v1", "Lease"
#: On a controller's Lease, beside the two annotations of its scope.
LABEL = "workflow.k8s.io/controller"
_NAMESPACE_ANNOTATION = "workflow.k8s.io/namespace"
_SELECTOR_ANNOTATION = "workflow.k8s.io/selector"

#: How long a command that keeps running relies on one look at the Leases.
LOOK_SECONDS = 10.0
# Evidence goes out of date sooner, since a controller may be back.
_EVIDENCE_SECONDS = 2.0
_REQUEST_SECONDS = 2.0
# The server's times are whole seconds.
_ROUNDING = timedelta(seconds=1)


class Scope(NamedTuple):
    """The DaemonSetJobs that a controller manages. An empty field does not narrow them."""

    namespace: str = ""
    selector: Selector = Selector()

    @property
    def annotations(self) -> dict[str, str]:
        return {_NAMESPACE_ANNOTATION: self.namespace, _SELECTOR_ANNOTATION: str(self.selector)}

    def covers(self, obj: Object) -> bool:
        return self.namespace in ("", obj.namespace) and self.selector.matches(obj.labels)


class Term(NamedTuple):
    """What a controller's Lease says."""

    #: `namespace/name`.
    lease: str
    scope: Scope
    written: datetime
    #: None once the Lease is released.
    expires: datetime | None
    #: False if the selector cannot be read, and the scope is therefore the widest it could be.
    is_exact: bool = True

    @property
    def end(self) -> datetime:
        return self.expires or self.written

    def lasts(self, now: datetime) -> bool:
        return self.expires is not None and now < self.expires


def read_term(lease: Object) -> Term | None:
    """Returns None for a Lease that does not tell when it ends."""
    spec, written = lease.get("spec") or {}, _last_write(lease)
    if written is None or "leaseDurationSeconds" not in spec:
        return None
    duration = timedelta(seconds=spec["leaseDurationSeconds"]) + _ROUNDING
    expires = written + duration if spec.get("holderIdentity") else None
    namespace = lease.annotations.get(_NAMESPACE_ANNOTATION, "")
    try:
        scope = Scope(namespace, Selector.parse(lease.annotations[_SELECTOR_ANNOTATION]))
    except (KeyError, ValueError):
        return Term(lease.key, Scope(namespace), written, expires, is_exact=False)
    return Term(lease.key, scope, written, expires)


def absence(obj: Object, terms: Iterable[Term], now: datetime) -> str:
    """Returns the evidence that no controller is at work on `obj`, or "" if one may be."""
    covering = [term for term in terms if term.scope.covers(obj)]
    known = [term for term in covering if term.is_exact]
    if not known or any(term.lasts(now) for term in covering):
        return ""
    last = max(known, key=lambda term: term.end)
    if (answered := _last_write(obj, "status")) and answered > last.end:
        return ""  # That was a controller with no Lease, or one that came after this look.
    how = "expired" if last.expires else "was released"
    return f"the Lease {last.lease} {how} at {last.end:%Y-%m-%dT%H:%M:%SZ}"


class Presence:
    """Looks at the Leases for a command, and keeps what it saw for a while. It never raises."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._terms: list[Term] = []
        self._now: datetime | None = None
        self._looked = -math.inf
        self._is_forbidden = False

    def absence(self, obj: Object) -> str:
        """Returns the evidence that no controller is at work on `obj`, or "" if one may be."""
        patience = _EVIDENCE_SECONDS if self._judge(obj) else LOOK_SECONDS
        if time.monotonic() - self._looked >= patience and not self._is_forbidden:
            try:
                self._look()
            except KubeError as error:
                self._now, self._is_forbidden = None, isinstance(error, Forbidden)
            self._looked = time.monotonic()
        return self._judge(obj)

    def _judge(self, obj: Object) -> str:
        return absence(obj, self._terms, self._now) if self._now else ""

    def _look(self) -> None:
        """Lists in every namespace, because a Lease out of sight could be that of a live one."""
        # The time comes first, so that a slow list cannot make a Lease look expired.
        reviews = self._client.resource("authentication.k8s.io/v1", "SelfSubjectReview")
        review = reviews.create({"metadata": {}}, timeout=_REQUEST_SECONDS)
        leases = self._client.resource(*LEASE).list(label_selector=LABEL, timeout=_REQUEST_SECONDS)
        self._terms = [term for lease in leases if (term := read_term(lease))]
        is_whole = len(self._terms) == len(leases)
        stamp = review["metadata"].get("creationTimestamp")
        self._now = datetime.fromisoformat(stamp) if stamp and is_whole else None


def _last_write(obj: Object, subresource: str = "") -> datetime | None:
    times = [
        datetime.fromisoformat(entry["time"])
        for entry in obj["metadata"].get("managedFields") or ()
        if entry.get("time") and entry.get("subresource", "") == subresource
    ]
    return max(times, default=None)
