"""Whether the workloads of a survey are as ready as they were."""

from collections.abc import Collection, Container, Iterator, Sequence

from kubeclient import Object
from kuberuntime._drain.pods import Replica, last_start
from kuberuntime._drain.survey import Baseline, Survey
from kuberuntime._drain.workloads import Workload, Workloads, describe


def unproven(survey: Survey, workloads: Workloads, patched: Collection[str]) -> list[str]:
    """Names the first Pod of each moved workload on a patched node, until that one is ready.

    Until then, the patch is not known to be good for that workload, and should go no further.
    """
    found = []
    for each in survey.baselines if patched else ():
        if not (each.moved and each.ready):
            continue
        if workloads.ready(each.workload) >= _target(each, workloads):
            continue
        if any(e.is_ready and e.node in patched for e in workloads.recent_replicas(each.workload)):
            continue
        replicas = [e for e in workloads.recent_replicas(each.workload) if not e.is_leaving]
        if not any(replica.node for replica in replicas):
            return []  # It needs this node back, and the others may need it in turn.
        if starting := [e for e in replicas if e.is_starting and e.node in patched]:
            found.append(f"{each.workload} has moved, but {describe(starting[-1], patched)}")
    return found


def unrecovered(
    node: str,
    pods: Sequence[Object],
    survey: Survey,
    workloads: Workloads,
    patched: Container[str],
    beside: Collection[Survey],
    *,
    doubts_old_status: bool,
) -> Iterator[str]:
    """Yields a sentence for each workload that has fewer ready Pods than it had, and wants."""
    here: dict[Workload | None, list[Replica]] = {}
    for pod in pods:
        replica = Replica.of(pod, workloads.now)
        if doubts_old_status and replica.is_ready and last_start(pod) <= survey.time:
            replica = replica._replace(ready_since=None, trouble="has not started since the reboot")
        if not replica.is_leaving:
            here.setdefault(workloads.of(pod), []).append(replica)
    for each in survey.baselines:
        workload, replicas = each.workload, here.get(each.workload, [])
        if workload.kind == "DaemonSet":
            if each.ready and (why := _why_no_daemon(node, workload, replicas, workloads, patched)):
                yield f"{workload} has not recovered: {why}"
        elif wanted := _target(each, workloads):
            ready = _count_ready(workload, replicas, workloads)
            if ready >= wanted or ready + _count_excused(workload, beside, workloads) >= wanted:
                continue
            unready = [e for e in replicas if not e.is_ready] or (
                e for e in workloads.recent_replicas(workload) if not (e.is_ready or e.is_leaving)
            )
            first = next(iter(unready), None)
            why = describe(first, patched) if first else "see its Events"
            yield f"{workload} has {ready} of {wanted} ready Pods: {why}"


def _target(baseline: Baseline, workloads: Workloads) -> int:
    return baseline.ready and min(baseline.ready, workloads.wanted(baseline.workload))


def _count_ready(workload: Workload, here: Sequence[Replica], workloads: Workloads) -> int:
    """Goes by the status, unless one of the Pods `here`, which are newer than that, is unready."""
    if all(each.is_ready for each in here):
        return workloads.ready(workload)
    uids = {each.uid for each in here}
    elsewhere = (each for each in workloads.recent_replicas(workload) if each.uid not in uids)
    return sum(1 for each in (*here, *elsewhere) if each.is_ready)


def _count_excused(workload: Workload, beside: Collection[Survey], workloads: Workloads) -> int:
    """Counts the Pods that other drains have evicted, and that have found no other node."""
    if not (moved := sum(each.baseline_of(workload).moved for each in beside)):
        return 0
    placed = sum(
        1 for each in workloads.recent_replicas(workload) if each.node and not each.is_leaving
    )
    return min(moved, max(0, workloads.wanted(workload) - placed))


def _why_no_daemon(
    node: str,
    workload: Workload,
    replicas: Sequence[Replica],
    workloads: Workloads,
    patched: Container[str],
) -> str:
    if replicas:
        return "" if any(each.is_ready for each in replicas) else describe(replicas[0], patched)
    # It may no longer be for this node, which only its counts tell.
    status = obj["status"] if (obj := workloads.read(workload)) else {}
    lacks_pods = status.get("currentNumberScheduled", 0) < status.get("desiredNumberScheduled", 0)
    return f"it has no Pod on {node}" if lacks_pods else ""
