"""Why a node failed or is stuck, in words."""

from collections.abc import Sequence

from controller.cache.facts import JobFacts, NodeFacts, PodFacts
from controller.planner.run import DEADLINE_EXCEEDED
from controller.store.v1 import Entry

#: What a Job says of any Pod's failure.
VAGUE = "BackoffLimitExceeded"


def failure_of(job: JobFacts, pods: Sequence[PodFacts]) -> tuple[str, str, int]:
    """The reason, message and exit code. The Pod mostly says more than its Job."""
    failed = [pod for pod in pods if pod.job_uid == job.uid and pod.phase == "Failed"]
    pod = max(failed, key=lambda pod: pod.created, default=None)
    if pod and pod.reason and job.reason != DEADLINE_EXCEEDED:
        return pod.reason, pod.message, pod.exit_code
    return job.reason or "JobFailed", job.message, 0


def describe_failure(entry: Entry) -> str:
    cause = f"exited with code {entry.exit_code}" if entry.exit_code else f"ended in {entry.reason}"
    return f"attempt {entry.attempts} {cause}" if entry.attempts else "never started"


def hindrance(
    node: NodeFacts, job: JobFacts, pods: list[PodFacts]
) -> tuple[float | None, str, str]:
    """Since when a running Job has made no progress, and why."""
    found: list[tuple[float, str, str]] = []
    for pod in pods:
        if pod.idle_since is not None:
            message = pod.message or f"Pod {pod.name} has not started"
            found.append((pod.idle_since, pod.reason or "PodNotStarted", message))
    if not pods and not job.had_pod:
        found.append((job.created, "PodNotCreated", f"Job {job.name} has no Pod; see its Events"))
    if node.unreachable_since is not None:
        since = min([max(node.unreachable_since, job.created), *(each[0] for each in found)])
        return since, "NodeUnreachable", "the node has stopped reporting"
    return min(found) if found else (None, "", "")
