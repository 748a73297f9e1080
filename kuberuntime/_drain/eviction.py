"""Evicting one Pod, and telling beforehand whether the server would allow that."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import cached_property

from kubeclient import (
    ApiError,
    Cancellation,
    Client,
    Conflict,
    Forbidden,
    NotFound,
    Object,
    Selector,
    SelectorError,
    can_i,
)
from kuberuntime._drain.pods import condition_of

#: The server refuses evictions under a budget that lists more Pods than this as disrupted.
_MOST_DISRUPTED_PODS = 2000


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
        return _refusal_by(pod, [each for each, chosen in budgets if chosen.matches(pod.labels)])

    def _dry_run(self, pod: Object) -> str:
        # Replicas that are alike get the same answer, so a large Deployment costs one request.
        likeness = (
            pod.namespace,
            pod.owner_references or pod.uid,
            frozenset(pod.labels.items()),
            pod["status"].get("phase"),
            _is_ready(pod),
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
        for budget, selector in _list_budgets(self._client, None, self._cancel):
            found[budget.namespace].append((budget, selector))
        return found


def budget_lacks_one(client: Client, pod: Object, cancel: Cancellation) -> bool:
    """Says whether the Pod's budget is just met, so that one more ready Pod would free it."""
    with suppress(Forbidden):
        budgets = _list_budgets(client, pod.namespace, cancel)
        match [budget["status"] for budget, chosen in budgets if chosen.matches(pod.labels)]:
            case [status]:
                return bool(0 < status.get("desiredHealthy", 0) == status.get("currentHealthy"))
    return False


def _list_budgets(
    client: Client, namespace: str | None, cancel: Cancellation
) -> Iterator[tuple[Object, Selector]]:
    """Leaves out a budget with no selector, or a malformed one, since that covers no Pod."""
    api = client.resource("policy/v1", "PodDisruptionBudget", cancel=cancel)
    for budget in api.list(namespace, managed_fields=False, cancel=cancel):
        if (selector := budget["spec"].get("selector")) is not None:
            with suppress(SelectorError):
                yield budget, Selector.from_spec(selector)


def _refusal_by(pod: Object, budgets: list[Object]) -> str:
    """Applies the eviction API's rules, in their order, to the budgets that cover a Pod."""
    is_exempt = pod["status"].get("phase") in ("Pending", "Succeeded", "Failed")
    if is_exempt or pod.deletion_timestamp or not budgets:
        return ""
    if len(budgets) > 1:
        names = ", ".join(budget.name for budget in budgets)
        return f"it has more than one disruption budget: {names}"
    [budget] = budgets
    status = budget["status"]
    needed, healthy = status.get("desiredHealthy", 0), status.get("currentHealthy", 0)
    always = budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
    # A budget that needs no healthy Pod does not count as met, so it still guards an unready one.
    if not _is_ready(pod) and (always or 0 < needed <= healthy):
        return ""
    if status.get("observedGeneration", 0) < budget.generation:
        return f"the status of the disruption budget {budget.name} is out of date"
    if len(status.get("disruptedPods") or ()) > _MOST_DISRUPTED_PODS:
        return f"the disruption budget {budget.name} has too many unconfirmed evictions"
    if status.get("disruptionsAllowed", 0) <= 0:
        return f"the disruption budget {budget.name} allows no disruption"
    return ""


def _is_ready(pod: Object) -> bool:
    return condition_of(pod["status"], "Ready", "True") is not None
