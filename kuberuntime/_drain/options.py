"""What the options of a drain make of one Pod."""

from collections.abc import Callable
from typing import NamedTuple

from kubeclient import Object, Selector
from kuberuntime._drain.jobs import why_eviction_fails
from kuberuntime._drain.pods import DETACHED, has_ended, is_past_eviction
from kuberuntime._drain.workloads import Workload, Workloads
from kuberuntime._ownership import controller_of

_MIRROR = "kubernetes.io/config.mirror"


class Options(NamedTuple):
    selector: Selector
    keep: Callable[[Object], bool]
    delete_empty_dir_data: bool
    force: bool
    surge: bool

    def must_go(self, pod: Object) -> bool:
        owner = controller_of(pod)
        is_daemon = owner is not None and owner.kind == "DaemonSet" and not has_ended(pod)
        is_chosen = DETACHED in pod.labels or self.selector.matches(pod.labels)
        return is_chosen and not (is_daemon or _MIRROR in pod.annotations or self.keep(pod))

    def objection(self, pod: Object) -> str:
        """Returns why the Pod may not be evicted at all, or ""."""
        if is_past_eviction(pod):
            return ""
        volumes = pod["spec"].get("volumes", ())
        if not self.delete_empty_dir_data and any("emptyDir" in each for each in volumes):
            return f"Pod {pod.key} has emptyDir data, which only deleteEmptyDirData gives up"
        if not self.force and controller_of(pod) is None and DETACHED not in pod.labels:
            return f"Pod {pod.key} has no controller to replace it, so only force evicts it"
        return ""

    def loss_of(self, job: Workload, pod: Object, evictions: int, workloads: Workloads) -> str:
        """Returns why this many of a Job's Pods may not be evicted before they finish, or ""."""
        obj = None if self.force else workloads.read(job)
        why = why_eviction_fails(obj, pod, evictions) if obj else ""
        return why and f"an eviction would fail {job}, as {why}; only force does that"

    def needs_surge(self, pod: Object, workload: Workload, workloads: Workloads) -> bool:
        """Says whether only a replacement can make the Pod's budget allow its eviction."""
        if not (self.surge and workload.kind == "Deployment"):
            return False
        is_whole = workloads.ready(workload) >= workloads.wanted(workload)
        return is_whole and workloads.budgets.lacks_one(pod)
