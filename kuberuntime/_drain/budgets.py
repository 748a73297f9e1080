"""Reads disruption budgets, and applies the eviction API's rules to them."""

from collections.abc import Iterator
from contextlib import suppress

from kubeclient import Cancellation, Client, Forbidden, Object, Selector, SelectorError
from kuberuntime._drain.pods import is_ready

#: The server refuses evictions under a budget that lists more Pods than this as disrupted.
_MOST_DISRUPTED_PODS = 2000


class Budgets:
    """Lists each namespace's budgets once. Where it may not, it finds none."""

    def __init__(self, client: Client, cancel: Cancellation) -> None:
        self._client, self._cancel = client, cancel
        self._listed: dict[str, list[tuple[Object, Selector]]] = {}

    def of(self, pod: Object) -> list[Object]:
        if pod.namespace not in self._listed:
            found = []
            with suppress(Forbidden):
                found = list(list_budgets(self._client, pod.namespace, self._cancel))
            self._listed[pod.namespace] = found
        return [each for each, chosen in self._listed[pod.namespace] if chosen.matches(pod.labels)]

    def refuse(self, pod: Object) -> bool:
        return bool(refusal_by(pod, self.of(pod)))

    def note_refusal(self, pod: Object) -> None:
        """Drops a list by which the Pod could have gone, since the server has shown it outdated."""
        if self._listed.get(pod.namespace) and not self.refuse(pod):
            del self._listed[pod.namespace]

    def lacks_one(self, pod: Object) -> bool:
        """Says whether the Pod's budget is just met, so that one more ready Pod would free it."""
        match [budget["status"] for budget in self.of(pod)]:
            case [status]:
                return bool(0 < status.get("desiredHealthy", 0) == status.get("currentHealthy"))
        return False


def list_budgets(
    client: Client, namespace: str | None, cancel: Cancellation
) -> Iterator[tuple[Object, Selector]]:
    """Leaves out a budget with no selector, or a malformed one, since that covers no Pod."""
    api = client.resource("policy/v1", "PodDisruptionBudget", cancel=cancel)
    for budget in api.list(namespace, managed_fields=False, cancel=cancel):
        if (selector := budget["spec"].get("selector")) is not None:
            with suppress(SelectorError):
                yield budget, Selector.from_spec(selector)


def refusal_by(pod: Object, budgets: list[Object]) -> str:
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
    if not is_ready(pod) and (always or 0 < needed <= healthy):
        return ""
    if status.get("observedGeneration", 0) < budget.generation:
        return f"the status of the disruption budget {budget.name} is out of date"
    if len(status.get("disruptedPods") or ()) > _MOST_DISRUPTED_PODS:
        return f"the disruption budget {budget.name} has too many unconfirmed evictions"
    if status.get("disruptionsAllowed", 0) <= 0:
        return f"the disruption budget {budget.name} allows no disruption"
    return ""
