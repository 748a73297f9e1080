"""Evicting one Pod, and telling beforehand whether the server would allow that."""

from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from functools import cached_property

from kubeclient import (
    ApiError,
    Cancellation,
    Client,
    Conflict,
    NotFound,
    Object,
    Selector,
    can_i,
)
from kuberuntime._drain.budgets import list_budgets, refusal_by
from kuberuntime._drain.pods import is_ready
from kuberuntime._drain.workloads import Workloads

#: A Pod whose budget goes on refusing is asked for again this often, in case a webhook missed it.
_REPEAT_SECONDS = 60


def evict(
    client: Client, pod: Object, *, dry_run: bool = False, cancel: Cancellation | None = None
) -> None:
    """Raises `TooManyRequests` if a disruption budget forbids it. The Pod may be gone already."""
    pods = client.resource("v1", "Pod", cancel=cancel)
    eviction = {
        "metadata": {"name": pod.name},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    }
    with suppress(NotFound, Conflict):
        pods.create(eviction, pod.namespace, subresource="eviction", dry_run=dry_run, cancel=cancel)


def reason_of(refusal: ApiError) -> str:
    """Returns the server's words for a refused eviction. Only the cause names the budget."""
    return next((cause.message for cause in refusal.causes if cause.message), refusal.message)


class Evictions:
    """Makes the evictions of one drain, and repeats none that a budget would refuse again.

    One Pod's refusal does not speak for another's. Some operators keep a budget that allows
    nothing, learn of each eviction through a webhook, and then move that Pod themselves.
    """

    def __init__(self) -> None:
        #: By UID, when a Pod's budgets last refused, and the server's answer.
        self._refused: dict[str, tuple[float, ApiError]] = {}

    def attempt(self, pod: Object, workloads: Workloads) -> ApiError | None:
        """Returns the refusal, or None if the Pod is evicted."""
        budgets = workloads.budgets
        if pod.uid in self._refused:
            when, refusal = self._refused[pod.uid]
            if when <= workloads.now < when + _REPEAT_SECONDS and budgets.refuse(pod):
                return refusal
            del self._refused[pod.uid]
        try:
            evict(workloads.client, pod, cancel=workloads.cancel)
        except ApiError as error:
            # The server answers with a 500 for a Pod that has several budgets.
            has_several = error.code == 500 and len(budgets.of(pod)) > 1
            if has_several or any(cause.reason == "DisruptionBudget" for cause in error.causes):
                budgets.note_refusal(pod)
                # Its traceback would keep the whole round alive.
                self._refused[pod.uid] = workloads.now, error.with_traceback(None)
            return error
        return None


class EvictionForecast:
    """Tells why the server would refuse to evict a Pod now, and changes nothing.

    Where the user may evict, a dry run answers, which also asks the admission webhooks. Elsewhere
    the server's rules are applied to the disruption budgets. It caches, so use it for one survey.
    """

    def __init__(self, client: Client, cancel: Cancellation) -> None:
        self._client, self._cancel = client, cancel
        self._may_evict_in: dict[str, bool] = {}
        self._allowed: set[Hashable] = set()

    def refusal(self, pod: Object) -> str:
        """Returns the reason, or an empty string if the Pod could be evicted."""
        if self._may_evict(pod.namespace):
            return self._dry_run(pod)
        budgets = self._budgets.get(pod.namespace, ())
        return refusal_by(pod, [each for each, chosen in budgets if chosen.matches(pod.labels)])

    def _dry_run(self, pod: Object) -> str:
        # Replicas that are alike get the same answer, so a large Deployment costs one request.
        likeness = (
            pod.namespace,
            pod.owner_references or pod.uid,
            frozenset(pod.labels.items()),
            pod["status"].get("phase"),
            is_ready(pod),
        )
        if likeness in self._allowed:
            return ""
        try:
            evict(self._client, pod, dry_run=True, cancel=self._cancel)
        except ApiError as error:
            # A namespace that is being deleted takes no eviction, but its Pods go all the same.
            is_leaving = any(cause.reason == "NamespaceTerminating" for cause in error.causes)
            return "" if is_leaving else reason_of(error)
        self._allowed.add(likeness)
        return ""

    def _may_evict(self, namespace: str) -> bool:
        """Asks first, because a 403 to the eviction could also be a webhook's refusal."""
        if namespace not in self._may_evict_in:
            try:
                self._may_evict_in[namespace] = can_i(
                    self._client, "create", "pods/eviction", namespace, cancel=self._cancel
                )
            except ApiError:  # A read-only proxy refuses even the question.
                self._may_evict_in[namespace] = False
        return self._may_evict_in[namespace]

    @cached_property
    def _budgets(self) -> dict[str, list[tuple[Object, Selector]]]:
        """Lists them by namespace."""
        found = defaultdict(list)
        for budget, selector in list_budgets(self._client, None, self._cancel):
            found[budget.namespace].append((budget, selector))
        return found
