"""Which Pods one drain is about, given that Pods can still land on a cordoned node."""

from collections import defaultdict
from datetime import datetime

from kubeclient import Object
from kuberuntime._ownership import controller_of

_CORDON = "node.kubernetes.io/unschedulable"
#: A scheduler that has yet to see the cordon explains a few late Pods of one owner, but no more.
_MOST_RETURNS = 3


class DrainScope:
    """Covers the Pods that a drain began with, and those that a scheduler was just then binding.

    A later Pod that ignores the cordon is left out, since its replacement would land here too, and
    so on for ever.
    """

    def __init__(self, first_seen: list[Object], since: datetime | None) -> None:
        self.since = since
        # The server stamps a Pod with whole seconds.
        began = since and since.replace(microsecond=0)
        #: By UID. A Pod is looked at once, so that the wait for it does not end before it does.
        self._covered = {
            pod.uid: not (began and _created(pod) >= began and _ignores_cordon(pod))
            for pod in first_seen
        }
        #: By owner, when the newest of its late Pods was created, for each round that found any.
        self._returns: defaultdict[str, set[datetime]] = defaultdict(set)

    def select(self, pods: list[Object]) -> list[Object]:
        """Returns those of one round's Pods that are to go. They need their managed fields."""
        late = sorted((pod for pod in pods if pod.uid not in self._covered), key=_created)
        # The count catches what no Pod shows: a webhook or a scheduler that ignores the cordon.
        for owner, newest in {_owner(pod): _created(pod) for pod in late}.items():
            self._returns[owner].add(newest)
        for pod in late:
            keeps_returning = len(self._returns[_owner(pod)]) > _MOST_RETURNS
            self._covered[pod.uid] = not (keeps_returning or _ignores_cordon(pod))
        return [pod for pod in pods if self._covered[pod.uid]]


def _owner(pod: Object) -> str:
    """Returns the UID of its controller. The Pods of a namespace that have none count as one's."""
    owner = controller_of(pod)
    return owner.uid if owner else pod.namespace


def _created(pod: Object) -> datetime:
    return datetime.fromisoformat(pod["metadata"]["creationTimestamp"])


def _ignores_cordon(pod: Object) -> bool:
    return names_its_node(pod) or _tolerates_cordon(pod)


def names_its_node(pod: Object) -> bool:
    """Says whether the Pod's creator set `nodeName`. A scheduler's binding leaves no manager."""
    entries = pod["metadata"].get("managedFields", ())
    return any("f:nodeName" in each.get("fieldsV1", {}).get("f:spec", ()) for each in entries)


def _tolerates_cordon(pod: Object) -> bool:
    # The cordon's taint has no value, so a toleration that asks for one does not match it.
    return any(
        each.get("key", "") in ("", _CORDON)
        and each.get("effect", "") in ("", "NoSchedule")
        and not each.get("value")
        for each in pod["spec"].get("tolerations", ())
    )
