"""How a Job ended, or why it makes no progress."""

from typing import NamedTuple

from msgspec.structs import replace

from api.reasons import Reason
from controller.cache.facts import JobFacts, Observed, PodFacts, PodPhase
from controller.store.records import NodeRecord

#: With one of these reasons, the Pod did not fail by itself.
DISRUPTIONS = (Reason.EVICTED, Reason.PREEMPTED, Reason.POD_DELETED)
#: In a message, what follows this is a command's output. That may be secret, so no Event has it.
PRINTED = "; it printed: "


class Cause(NamedTuple):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    #: When the wait began, if this is the cause of one.
    since: float | None = None


NO_CAUSE = Cause()


def with_result(job: JobFacts, observed: Observed, all_pods_seen: bool) -> JobFacts:
    """Corrects a Job's result by its Pods.

    Kubernetes completes a Job whose evicted script exits with 0 on SIGTERM, which is a failure. A
    Job that is deleted before it has counted its Pods ends as they did.
    """
    pods = observed.pods_of(job)
    cut_short = any(pod.disruption and pod.phase != PodPhase.FAILED for pod in pods)
    if cut_short and is_success_unproven(job, observed) and not has_unchecked_pods(job, observed):
        return replace(job, succeeded=False, reason="")
    if job.finished is not None or job.deleted is None or not pods:
        return job
    successes = [pod.finished for pod in _succeeded_pods(job, observed) if pod.finished]
    if len(successes) >= job.completions:
        return replace(job, finished=max(successes, default=job.deleted), succeeded=True)
    if all_pods_seen and pods[-1].phase == PodPhase.FAILED:
        return replace(job, finished=pods[-1].finished)
    return job


def is_success_unproven(job: JobFacts, observed: Observed) -> bool:
    """Says whether a Job is complete, but too few of its Pods were seen to succeed unaided."""
    if not (job.succeeded and job.revision):  # The Go controller's Pods lack our label.
        return False
    pods = _succeeded_pods(job, observed)
    if len(pods) >= max(1, job.completions):
        return False
    # Kubernetes also counts a deleted Pod that exits with 0, so its verdict is not taken.
    indexes = {pod.index for pod in pods if pod.index is not None}
    return not any(rule.is_met_by(indexes) for rule in job.success_rules)


def has_unchecked_pods(job: JobFacts, observed: Observed) -> bool:
    """Says whether a Pod's success awaits a look at its Events."""
    return any(pod.unchecked_since for pod in observed.pods_of(job))


def why_no_result(job: JobFacts | None, observed: Observed) -> Reason:
    """Returns `JobVanished` only if the Job was seen to be deleted before its script ended."""
    if job is None or job.missed:
        return Reason.RESULT_UNKNOWN
    pods = observed.pods_of(job)
    is_told = all(pod.finished or pod.disruption or not (pod.began or pod.missed) for pod in pods)
    return Reason.JOB_VANISHED if is_told and (pods or not job.had_pod) else Reason.RESULT_UNKNOWN


def _succeeded_pods(job: JobFacts, observed: Observed) -> list[PodFacts]:
    """Returns those that succeeded by themselves."""
    pods = (pod for pod in observed.pods_of(job) if not pod.unchecked_since)
    return [pod for pod in pods if pod.finished and pod.phase == PodPhase.SUCCEEDED]


def failure_of(job: JobFacts, observed: Observed) -> Cause:
    """Returns why a Job failed. Its Pod mostly says more than the Job does."""
    pods = observed.pods_of(job) if job.reason != Reason.DEADLINE_EXCEEDED else []
    for pod in reversed(pods):
        if pod.disruption:
            return Cause(*pod.disruption)
        if pod.phase == PodPhase.FAILED and pod.reason:
            return Cause(pod.reason, pod.message, pod.exit_code)
    return Cause(job.reason or Reason.JOB_FAILED, job.message)


def describe_failure(record: NodeRecord) -> str:
    """Describes a failure from the record alone, for when the Job is gone."""
    if record.reason == Reason.JOB_VANISHED:
        return "its Job vanished twice before it gave a result"
    if record.reason == Reason.RESULT_UNKNOWN:
        return "its Job or its Pod was removed before its result was seen; the script may have run"
    if record.reason == Reason.GANG_FAILED:
        return "torn down, because another member failed"
    code = record.exit_code
    cause = f"exited with code {code}" if code else f"ended in {record.reason}"
    return f"attempt {record.attempts} {cause}" if record.attempts else "never started"


def why_stalled(job: JobFacts, observed: Observed, waiting_since: float) -> Cause:
    """Returns why a running Job makes no progress, and since when."""
    pods = observed.pods_of(job)
    found: list[tuple[float, str, str]] = []
    for pod in pods:
        if pod.deleted and pod.live:
            found.append(
                (pod.deleted, Reason.BLOCKED_BY_OLD_POD, f"Pod {pod.name} is still terminating")
            )
        elif pod.idle_since is not None and pod.live:
            message = pod.message or f"Pod {pod.name} has not started"
            found.append((pod.idle_since, pod.reason or Reason.POD_NOT_STARTED, message))
    if job.pod_backoff or not (pods or job.had_pod):
        since = waiting_since + job.pod_backoff if job.pod_backoff else job.created
        found.append((since, Reason.POD_NOT_CREATED, f"Job {job.name} has no Pod; see its Events"))
    if observed.node and (silent := observed.node.unreachable_since) is not None:
        since = min([max(silent, job.created), *(each[0] for each in found)])
        found = [(since, Reason.NODE_UNREACHABLE, "the node has stopped reporting")]
    if not found:
        return NO_CAUSE
    since, reason, message = min(found)
    return Cause(reason, message, since=since)


def leftover(observed: Observed) -> str:
    """Names a live Pod, or a Job that is on its way out, if there is either."""
    left = [f"Pod {pod.name}" for pod in observed.pods if pod.live]
    left += [f"Job {job.name}" for job in observed.jobs if job.deleted and not job.gone]
    return left[0] if left else ""


def has_begun(job: JobFacts, observed: Observed) -> bool:
    """Says whether the script may have run. A Pod that is not seen yet may have."""
    pods = observed.pods_of(job)
    return any(pod.began for pod in pods) if pods else job.had_pod


def cannot_begin(job: JobFacts, observed: Observed) -> bool:
    """Says whether the Job's Pod tells why it does not start, such as by `ImagePullBackOff`."""
    return not has_begun(job, observed) and any(pod.reason for pod in observed.pods_of(job))
