"""How a Job ended, or why it makes no progress."""

from typing import NamedTuple

from msgspec.structs import replace

from controller.cache.facts import JobFacts, Observed
from controller.planner.run import DEADLINE_EXCEEDED, GANG_FAILED
from controller.store.records import NodeRecord

#: What a Job says of any Pod's failure.
BACKOFF_LIMIT = "BackoffLimitExceeded"
NODE_UNREACHABLE, JOB_VANISHED = "NodeUnreachable", "JobVanished"
NODE_REBOOTED, POD_NOT_CREATED = "NodeRebooted", "PodNotCreated"
RESULT_UNKNOWN = "ResultUnknown"
_SUCCESS_POLICY = "SuccessPolicy"
#: The Pod did not fail by itself.
DISRUPTIONS = ("Evicted", "Preempted", "PodDeleted")


class Cause(NamedTuple):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    #: Of a wait, when it began.
    since: float | None = None


def with_result(job: JobFacts, observed: Observed, all_pods_seen: bool) -> JobFacts:
    """A Job that is deleted before it has counted its Pods ends as they did.

    Kubernetes completes a Job whose evicted script exits with 0 on SIGTERM. That is a failure.
    """
    pods = observed.pods_of(job)
    cut_short = any(pod.disruption and pod.phase != "Failed" for pod in pods)
    if cut_short and is_success_unproven(job, observed) and not has_unchecked_pods(job, observed):
        return replace(job, succeeded=False, reason="")
    if job.finished is not None or job.deleted is None or not pods:
        return job
    successes = _successes(job, observed)
    if len(successes) >= job.completions:
        return replace(job, finished=max(successes, default=job.deleted), succeeded=True)
    if all_pods_seen and pods[-1].phase == "Failed":
        return replace(job, finished=pods[-1].finished)
    return job


def is_success_unproven(job: JobFacts, observed: Observed) -> bool:
    """Whether a Job is complete, and too few of its Pods were seen to succeed by themselves."""
    if not (job.succeeded and job.revision):  # The Go controller's Pods lack our label.
        return False
    if job.reason != _SUCCESS_POLICY:
        return len(_successes(job, observed)) < max(1, job.completions)
    # The policy deletes the Pods that remain. One that was evicted may have counted towards it.
    cuts = [pod.disruption for pod in observed.pods_of(job) if pod.phase == "Succeeded"]
    was_evicted = any(cut and cut.reason != "PodDeleted" for cut in cuts)
    return was_evicted or not _successes(job, observed)


def has_unchecked_pods(job: JobFacts, observed: Observed) -> bool:
    """Whether a Pod's success awaits a look at its Events."""
    return any(pod.unchecked_since for pod in observed.pods_of(job))


def why_no_result(job: JobFacts | None, observed: Observed) -> str:
    """Of a Job that is gone: `JobVanished` if it was seen to be deleted before its script ended."""
    if job is None or job.missed:
        return RESULT_UNKNOWN
    pods = observed.pods_of(job)
    is_told = all(pod.finished or pod.disruption or not (pod.began or pod.missed) for pod in pods)
    return JOB_VANISHED if is_told and (pods or not job.had_pod) else RESULT_UNKNOWN


def _successes(job: JobFacts, observed: Observed) -> list[float]:
    """When each of its Pods succeeded by itself."""
    pods = (pod for pod in observed.pods_of(job) if not pod.unchecked_since)
    return [pod.finished for pod in pods if pod.finished and pod.phase == "Succeeded"]


def failure_of(job: JobFacts, observed: Observed) -> Cause:
    """The Pod mostly says more than its Job."""
    pods = observed.pods_of(job) if job.reason != DEADLINE_EXCEEDED else []
    for pod in reversed(pods):
        if pod.disruption:
            return Cause(*pod.disruption)
        if pod.phase == "Failed" and pod.reason:
            return Cause(pod.reason, pod.message, pod.exit_code)
    return Cause(job.reason or "JobFailed", job.message)


def describe_failure(record: NodeRecord) -> str:
    """From the record alone, once the Job is gone."""
    if record.reason == JOB_VANISHED:
        return "its Job vanished twice before it gave a result"
    if record.reason == RESULT_UNKNOWN:
        return "its Job or its Pod was removed before its result was seen; the script may have run"
    if record.reason == GANG_FAILED:
        return "torn down, because another member failed"
    code = record.exit_code
    cause = f"exited with code {code}" if code else f"ended in {record.reason}"
    return f"attempt {record.attempts} {cause}" if record.attempts else "never started"


def obstacle(job: JobFacts, observed: Observed, waiting_since: float) -> Cause:
    """Why a running Job makes no progress. Empty if it does."""
    pods, found = observed.pods_of(job), []
    for pod in pods:
        if pod.deleted and pod.live:
            found.append((pod.deleted, "BlockedByOldPod", f"Pod {pod.name} is still terminating"))
        elif pod.idle_since is not None and pod.live:
            message = pod.message or f"Pod {pod.name} has not started"
            found.append((pod.idle_since, pod.reason or "PodNotStarted", message))
    if job.pod_backoff or not (pods or job.had_pod):
        since = waiting_since + job.pod_backoff if job.pod_backoff else job.created
        found.append((since, POD_NOT_CREATED, f"Job {job.name} has no Pod; see its Events"))
    if observed.node and (silent := observed.node.unreachable_since) is not None:
        since = min([max(silent, job.created), *(each[0] for each in found)])
        found = [(since, NODE_UNREACHABLE, "the node has stopped reporting")]
    if not found:
        return Cause()
    since, reason, message = min(found)
    return Cause(reason, message, since=since)


def blocker(record: NodeRecord, observed: Observed) -> Cause:
    """What keeps a node that has no running Job from getting one. Empty if nothing does."""
    if left := leftover(observed):
        return Cause("BlockedByOldPod", f"{left} is still on the node")
    if record.out_of_service:
        return Cause(NODE_UNREACHABLE, "the node has not returned since its last Job")
    return Cause()


def leftover(observed: Observed) -> str:
    """A live Pod, or a Job that is on its way out. Empty if there is neither."""
    left = [f"Pod {pod.name}" for pod in observed.pods if pod.live]
    left += [f"Job {job.name}" for job in observed.jobs if job.deleted and not job.gone]
    return left[0] if left else ""


def has_begun(job: JobFacts, observed: Observed) -> bool:
    """Whether the script may have run. A Pod that is not seen yet may have."""
    pods = observed.pods_of(job)
    return any(pod.began for pod in pods) if pods else job.had_pod


def cannot_begin(job: JobFacts, observed: Observed) -> bool:
    """Whether its Pod says why it does not start, such as `ImagePullBackOff`."""
    return not has_begun(job, observed) and any(pod.reason for pod in observed.pods_of(job))
