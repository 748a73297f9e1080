"""Reads Events for what no Job and no Pod shows any more. They are rarely needed."""

from datetime import datetime

from api import labels
from api.reasons import Reason
from api.report import LONGEST_MESSAGE
from controller.cache.cluster import Children
from controller.cache.facts import Disruption
from controller.effects.job_control import JobControl, Killing
from controller.effects.scope import Scope
from controller.nodes.table import NodeTable
from controller.store.records import NodePhase
from kubeclient import Forbidden

# The API server keeps an Event for an hour by default. Later, the lack of one proves nothing.
_EVENT_SECONDS = 3600
# A kubelet sends its Events and its Pods' status apart, so an Event gets this long to arrive.
_ARRIVAL_SECONDS = 1.0


class Evidence:
    """Reads Events. If they cannot tell, a Job counts as having run, and a success as unknown."""

    def __init__(self, control: JobControl, scope: Scope) -> None:
        self._control, self._scope = control, scope

    def trace_starts(self, nodes: NodeTable, last_start: datetime | None) -> None:
        """Finds the Jobs that came and went between a stored start and now."""
        owner, starts = nodes.children.owner, {}
        for name, state in nodes.totals.under_way.items():
            record, observed = state.record, nodes.by_name[name].observed
            if record.phase is NodePhase.STARTING and observed.node and not record.step:
                place = name, observed.node.uid, record.run, record.attempts
                starts[labels.job_name(owner.name, owner.uid, *place)] = name, record, observed
        existed = self._jobs_with_events() if starts else {}
        for job, (name, record, observed) in starts.items():
            has_pod = any(pod.name.startswith(job) for pod in observed.pods)
            is_too_late = record.process != nodes.policy.process and self._have_expired(last_start)
            if existed is None or job in existed or has_pod or is_too_late:
                nodes.children.note_trace(name, record.run, record.attempts)

    def jobs_since(self, since: datetime | None) -> list[str] | None:
        """Names the Jobs that have an Event from that time on. Returns None if it cannot tell."""
        if since is None or self._have_expired(since) or (jobs := self._jobs_with_events()) is None:
            return None
        return [job for job, time in jobs.items() if time >= int(since.timestamp())]

    def check_pods(self, children: Children) -> None:
        """Finds the successes that the kubelet forced."""
        now, pods = self._scope.now, children.unchecked_pods()
        if not (due := [pod for pod, seen in pods if seen + _ARRIVAL_SECONDS <= now]):
            if pods:
                self._scope.look_again(min(seen for _, seen in pods) + _ARRIVAL_SECONDS - now)
            return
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
                disruption = Disruption(Reason.EVICTED, message)
                children.note_checked(pod, finished=None, disruption=disruption)
            elif killings is None or (pod.finished or 0) + _EVENT_SECONDS < now:
                children.note_checked(pod, finished=None)
            else:
                children.note_checked(pod)
        self._scope.look_again(0)

    def _jobs_with_events(self) -> dict[str, float] | None:
        try:
            return self._control.jobs_with_events(self._scope.stored.obj.namespace)
        except Forbidden:
            return None

    def _have_expired(self, since: datetime | None) -> bool:
        return since is not None and self._scope.now - since.timestamp() > _EVENT_SECONDS
