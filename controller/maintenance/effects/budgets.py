"""Watches the disruption budgets, so that a drain goes on as soon as one lets it."""

import math
import threading
from collections.abc import Callable
from typing import NamedTuple

from kubeclient import Object
from kuberuntime import Manager


class _Allowance(NamedTuple):
    #: The version of the spec that the status is for.
    generation: int
    disruptions: int
    #: A budget that is met lets Pods go that are not ready.
    is_met: bool


class BudgetWatch:
    """Tells only when to look. Whether a Pod may go is never decided here. Thread-safe."""

    def __init__(self, manager: Manager) -> None:
        self._manager, self._lock = manager, threading.Lock()
        self.is_started = False
        self._relaxed_at = -math.inf
        self._waiters: set[Callable[[], None]] = set()

    def start(self) -> None:
        with self._lock:
            if self.is_started:
                return
            self.is_started = True
        budgets = self._manager.informers.informer(
            "policy/v1", "PodDisruptionBudget", transform=_allowance
        )
        # A budget is added by the first list, which may come after the change that was awaited.
        budgets.add_handler(on_add=self._relax, on_update=self._on_update, on_delete=self._relax)

    def has_relaxed(self, since: float, wake: Callable[[], None]) -> bool:
        """Says whether any budget may allow more than at that monotonic time.

        If none does, `wake` is called once when that changes.
        """
        with self._lock:
            if self._relaxed_at < since:
                self._waiters.add(wake)
            return self._relaxed_at >= since

    def _on_update(self, old: _Allowance, new: _Allowance) -> None:
        is_edited, is_newly_met = new.generation != old.generation, new.is_met and not old.is_met
        if is_edited or is_newly_met or new.disruptions > old.disruptions:
            self._relax(new)

    def _relax(self, _: _Allowance) -> None:
        with self._lock:
            self._relaxed_at = self._manager.clock.monotonic()
            waiters, self._waiters = self._waiters, set()
        for wake in waiters:
            wake()


def _allowance(budget: Object) -> _Allowance:
    status = budget["status"]
    return _Allowance(
        status.get("observedGeneration", 0),
        status.get("disruptionsAllowed", 0),
        status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0),
    )
