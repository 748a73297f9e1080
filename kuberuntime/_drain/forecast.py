"""What the drain of each node would meet, if it began now."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from kubeclient import Object
from kuberuntime._drain.eviction import EvictionForecast
from kuberuntime._drain.options import Options
from kuberuntime._drain.pods import Replica, is_past_eviction, is_server
from kuberuntime._drain.surge import why_no_surge
from kuberuntime._drain.workloads import Workload, Workloads


@dataclass
class Forecast:
    """Says what the drain of one node would meet. Each entry is a name or a sentence."""

    #: What would block it.
    blockers: list[str] = field(default_factory=list)
    #: The workloads that would get a replacement first.
    replaced_first: list[str] = field(default_factory=list)
    #: The workloads that would have no ready Pod for a while, each with the reason.
    unavailable: list[str] = field(default_factory=list)
    #: The Jobs that it would wait for.
    jobs: list[str] = field(default_factory=list)


def forecast(pods: Iterable[Object], options: Options, workloads: Workloads) -> dict[str, Forecast]:
    groups: defaultdict[tuple[str, Workload | None], list[Object]] = defaultdict(list)
    for pod in pods:
        if options.must_go(pod) and not is_past_eviction(pod):
            groups[pod["spec"]["nodeName"], workloads.of(pod)].append(pod)
    evictions = EvictionForecast(workloads.client, workloads.cancel)
    found: defaultdict[str, Forecast] = defaultdict(Forecast)
    for (node, workload), group in groups.items():
        refusals = {pod.key: evictions.refusal(pod) for pod in group if not options.objection(pod)}
        if workload and workload.kind == "Job":
            loss = options.loss_of(workload, group[0], len(group), workloads)
            found[node].jobs.append(f"{workload}" + (loss and f" (it must finish, since {loss})"))
        elif workload and is_server(group[0]):
            is_refused = any(refusals.values())
            for_budget = is_refused and options.needs_surge(group[0], workload, workloads)
            if _add_workload(found[node], workload, group, for_budget, options, workloads):
                refusals = {} if for_budget else refusals
        for pod in group:
            refusal = refusals.get(pod.key)
            if why := options.objection(pod) or (
                refusal and f"Pod {pod.key} cannot be evicted: {refusal}"
            ):
                found[node].blockers.append(why)
    return dict(found)


def _add_workload(
    found: Forecast,
    workload: Workload,
    pods: list[Object],
    for_budget: bool,
    options: Options,
    workloads: Workloads,
) -> bool:
    """Notes what its Pods on one node mean for a workload. Says whether it is replaced first."""
    ready = sum(1 for pod in pods if Replica.of(pod, workloads.now).is_ready)
    has_them_all = 0 < ready >= workloads.ready(workload)
    if not (has_them_all or for_budget):
        return False
    why = why_no_surge(pods[0], workload, workloads) if options.surge else "surge is off"
    if not why:
        found.replaced_first.append(str(workload))
    elif has_them_all and ready == 1:  # Of several, the last waits for the others' replacements.
        found.unavailable.append(f"{workload} ({why})")
    return not why
