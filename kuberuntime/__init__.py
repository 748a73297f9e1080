"""Everything around a reconcile function: caches, workers, leader election, probes, metrics.

- Workers start only once every cache has synced and, with leader election, has caught up with
  the server. Caches start first and stop last.
- One key is reconciled by one worker at a time, from the latest cached state. A failure backs off.
- A reconcile never sees anything older than what earlier reconciles of its key wrote.
- Edits to a typed object's status are saved, even if the reconcile raises.
- With leader election, no write begins on the manager's client unless the Lease is held.
- Every `async def` that a manager is given runs on one event loop.
- A webhook whose handler fails denies the request. Standbys serve webhooks too.
- Shutdown is ordered and bounded, at whatever instant it is asked for.
"""

from kuberuntime._admission import AdmissionRequest, admission_request
from kuberuntime._conditions import find_condition, remove_condition, set_condition
from kuberuntime._controller import Controller, Watches, generation_changed
from kuberuntime._drain.drainer import DrainBlocked, Drainer
from kuberuntime._drain.eviction import evict
from kuberuntime._drain.forecast import Forecast
from kuberuntime._drain.survey import Survey
from kuberuntime._election import LeaderElection
from kuberuntime._errors import (
    Denied,
    LeadershipLost,
    ManagerError,
    NotLeader,
    OwnerGone,
    TerminalError,
)
from kuberuntime._events import EventRecorder
from kuberuntime._expectations import Expectations
from kuberuntime._finalizers import add_finalizer, remove_finalizer
from kuberuntime._flags import Flags
from kuberuntime._manager import Manager
from kuberuntime._migration import migrate_stored_objects
from kuberuntime._operator.building import build_manager
from kuberuntime._operator.manifests import operator_manifests
from kuberuntime._ownership import adopt, controller_of, owner_reference, set_controller_reference
from kuberuntime._retry import retry_on_conflict
from kuberuntime._slow_start import Attempt, slow_start
from kuberuntime._webhooks import WebhookServer

__all__ = [
    "AdmissionRequest",
    "Attempt",
    "Controller",
    "Denied",
    "DrainBlocked",
    "Drainer",
    "EventRecorder",
    "Expectations",
    "Flags",
    "Forecast",
    "LeaderElection",
    "LeadershipLost",
    "Manager",
    "ManagerError",
    "NotLeader",
    "OwnerGone",
    "Survey",
    "TerminalError",
    "Watches",
    "WebhookServer",
    "add_finalizer",
    "admission_request",
    "adopt",
    "build_manager",
    "controller_of",
    "evict",
    "find_condition",
    "generation_changed",
    "migrate_stored_objects",
    "operator_manifests",
    "owner_reference",
    "remove_condition",
    "remove_finalizer",
    "retry_on_conflict",
    "set_condition",
    "set_controller_reference",
    "slow_start",
]
