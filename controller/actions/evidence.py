"""Reads Events for what no Job and no Pod shows any more. They are rarely needed."""

from datetime import datetime

from api import labels
from api.report import LONGEST_MESSAGE
from controller.actions.job_control import JobControl, Killing
from controller.cache.cluster import Children
from controller.cache.facts import Disruption
from controller.planner import restore
from controller.planner.rollout import Rollout
from controller.store.records import NodePhase
from kubeclient import Forbidden
from workqueue import Clock

# The API server keeps an Event for an hour by default. Later, the lack of one proves nothing.
_EVENT_SECONDS = 3600
# A kubelet sends its Events and its Pods' status apart, so an Event gets this long to arrive.
_ARRIVAL_SECONDS = 1.0


class Evidence:
    """Where the Events cannot tell, a Job counts as having run, and a success as unknown."""

    def __init__(self, control: JobControl, clock: Clock) -> None:
        self._control, self._clock = control, clock

    def trace_starts(self, rollout: Rollout) -> None:
        """Finds the Jobs that came and went between a stored start and now."""
        owner, starts = rollout.owner, {}
        for name, state in rollout.summary.under_way.items():
            record, observed = state.record, rollout.nodes[name].observed
            if record.phase is NodePhase.STARTING and observed.node and not record.step:
                place = name, observed.node.uid, record.run, record.attempts
                starts[labels.job_name(owner.name, owner.uid, *place)] = name, record, observed
        existed = self._jobs_with_events(owner.namespace) if starts else {}
        is_too_late = self._have_expired(rollout.run.last_start)
        for job, (name, record, observed) in starts.items():
            has_pod = any(pod.name.startswith(job) for pod in observed.pods)
            if (
                existed is None
                or job in existed
                or has_pod
                or (is_too_late and record.process != rollout.inputs.process)
            ):
                rollout.children.note_trace(name, record.run, record.attempts)

    def went_on(self, rollout: Rollout, original_uid: str) -> bool:
        """Whether the original may have started nodes after a restored status was backed up."""
        since = rollout.run.last_start or rollout.run.start_time
        if since is None or self._have_expired(since):
            return True
        if (jobs := self._jobs_with_events(rollout.owner.namespace)) is None:
            return True
        later = (job for job, time in jobs.items() if time >= int(since.timestamp()))
        return restore.has_other_jobs(rollout, original_uid, later)

    def check_pods(self, children: Children) -> float | None:
        """Finds the successes that the kubelet forced. Returns the seconds until more are due."""
        now, pods = self._clock.now().timestamp(), children.unchecked_pods()
        due = [pod for pod, seen in pods if seen + _ARRIVAL_SECONDS <= now]
        if not due:
            return min((seen + _ARRIVAL_SECONDS - now for _, seen in pods), default=None)
        killings: dict[str, Killing] | None
        try:
            found = sorted(self._control.killings(children.owner.namespace))
            killings = {each.pod_uid: each for each in found}
        except Forbidden:
            killings = None
        for pod in due:
            last = killings and killings.get(pod.uid)
            if last and last.time >= (pod.unchecked_since or 0):
                message = f"the kubelet stopped the script: {last.message}"[:LONGEST_MESSAGE]
                children.note_checked(pod, finished=None, disruption=Disruption("Evicted", message))
            elif killings is None or (pod.finished or 0) + _EVENT_SECONDS < now:
                children.note_checked(pod, finished=None)
            else:
                children.note_checked(pod)
        return 0

    def _jobs_with_events(self, namespace: str) -> dict[str, float] | None:
        try:
            return self._control.jobs_with_events(namespace)
        except Forbidden:
            return None

    def _have_expired(self, since: datetime | None) -> bool:
        return since is not None and (self._clock.now() - since).total_seconds() > _EVENT_SECONDS
