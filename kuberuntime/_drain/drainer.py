"""Evicts a node's Pods in rounds, and keeps each workload up meanwhile."""

from collections import Counter
from collections.abc import Callable, Collection, Container
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from kubeclient import (
    ApiError,
    Cancellation,
    Cancelled,
    Client,
    KubeError,
    Object,
    Selector,
    TooManyRequests,
    field_equals,
)
from kuberuntime._drain import surge
from kuberuntime._drain.availability import Availability, Waits
from kuberuntime._drain.eviction import Evictions, reason_of
from kuberuntime._drain.forecast import Forecast, forecast
from kuberuntime._drain.options import Options
from kuberuntime._drain.pods import DETACHED, has_ended, is_past_eviction, is_server
from kuberuntime._drain.recovery import unproven, unrecovered
from kuberuntime._drain.scope import DrainScope
from kuberuntime._drain.survey import Survey, attached_volumes, take_survey
from kuberuntime._drain.workloads import Workloads
from workqueue import Clock, SystemClock

_POLL_SECONDS = 1.0
_JOB_SECONDS = 300.0


class DrainBlocked(KubeError):
    """A Pod may not be evicted, or was still there when the time ran out."""


class _Drain(NamedTuple):
    scope: DrainScope
    began: float
    survey: Survey
    waits: Waits
    evictions: Evictions


class Drainer:
    """Drains as `kubectl drain --ignore-daemonsets` does, and also keeps applications up.

    Mirror Pods, DaemonSets' Pods and those for which `keep(pod)` is true stay on their node. So
    does a Pod that lands there during the drain because it ignores the cordon. With `surge`, a
    Deployment that would go down gets its replacement first. A Job's Pod gets `wait_for_jobs`
    seconds to finish: by default 300, or half of the timeout of `drain` if that is less. The other
    options are kubectl's. Each node may be drained by one thread at a time.
    """

    def __init__(
        self,
        client: Client,
        *,
        pod_selector: str | Selector | None = None,
        delete_empty_dir_data: bool = False,
        force: bool = False,
        keep: Callable[[Object], bool] = lambda pod: False,
        surge: bool = True,
        wait_for_jobs: float | None = None,
        cancel: Cancellation | None = None,
        clock: Clock | None = None,
    ) -> None:
        self._client, self._cancel = client, cancel or Cancellation()
        selector = Selector.parse(pod_selector or "")
        self._options = Options(selector, keep, delete_empty_dir_data, force, surge)
        self._wait_for_jobs = wait_for_jobs
        self._clock = clock or SystemClock()
        #: By node, the drains that are under way.
        self._drains: dict[str, _Drain] = {}

    def drain(self, node: str, timeout: float = 600) -> None:
        """Cordons the node, and returns when its Pods have ended. Raises `DrainBlocked`."""
        nodes = self._client.resource("v1", "Node", cancel=self._cancel)
        nodes.patch(node, {"spec": {"unschedulable": True}}, cancel=self._cancel)
        self._drains.pop(node, None)
        deadline = self._clock.monotonic() + timeout
        try:
            while remaining := self._round(node, None, None, (), min(_JOB_SECONDS, timeout / 2)):
                if (left := deadline - self._clock.monotonic()) <= 0:
                    raise DrainBlocked(f"{node} is not drained after {timeout:g} s: {remaining[0]}")
                if self._cancel.wait(min(_POLL_SECONDS, left)):
                    raise Cancelled("the drain was cancelled")
        except BaseException:
            with suppress(KubeError):  # The first error says more. This is not to be cancelled.
                Drainer(self._client).reattach(node)
            raise

    def survey(self, node: str) -> Survey:
        """Notes what runs on a node. Take it between the cordon and the first round.

        Store it to outlast a crash. If you drain several nodes at once, store
        `survey.beside(others)`.
        """
        return self._survey(node, self._pods_on(node), self._workloads())

    def evict_pods(
        self,
        node: str,
        since: datetime | None = None,
        *,
        survey: Survey | None = None,
        patched: Collection[str] = (),
    ) -> list[str]:
        """Makes one round of evictions from a cordoned node, for a reconciler to repeat.

        Returns a sentence for each thing that remains, with what is held up first. If any Pod may
        not be evicted at all, it evicts none and raises `DrainBlocked`. A caller that gives up
        calls `reattach`. One that takes up a drain, as after a restart, passes its start as `since`
        and its `survey`. With the nodes that are `patched` so far, the drain does not end until
        each workload that it moves onto one of them has had a ready Pod there.
        """
        return self._round(node, since, survey, patched, _JOB_SECONDS)

    def reattach(self, node: str | None = None) -> None:
        """Puts back the Pods that a drain has detached on this node, or on any uncordoned one."""
        workloads, where = self._workloads(), node and field_equals("spec.nodeName", node)
        for pod in self._client.resource("v1", "Pod", cancel=self._cancel).list(
            label_selector=DETACHED, field_selector=where, cancel=self._cancel
        ):
            is_abandoned = node or pod["spec"]["nodeName"] not in workloads.cordoned
            if is_abandoned and not pod.deletion_timestamp:
                surge.reattach(pod, workloads)
        self._drains.pop(node or "", None)

    def unrecovered(
        self,
        node: str,
        survey: Survey,
        *,
        patched: Container[str] = (),
        just_rebooted: bool = False,
        beside: Collection[Survey] = (),
    ) -> list[str]:
        """Returns a sentence for each workload of the survey that has yet to be as ready as it was.

        If the node has `just_rebooted`, a status from before that does not count as ready. With
        the surveys of the nodes that are drained `beside` it, no Pod that needs those is awaited.
        """
        pods, workloads = self._pods_on(node), self._workloads()
        return list(
            unrecovered(
                node, pods, survey, workloads, patched, beside, doubts_old_status=just_rebooted
            )
        )

    def forecast(self, nodes: Container[str] | None = None) -> dict[str, Forecast]:
        """Says for these nodes, or for all, what a drain would meet now. It changes nothing."""
        pods = self._list("spec.nodeName!=", managed_fields=False)
        chosen = (pod for pod in pods if nodes is None or pod["spec"]["nodeName"] in nodes)
        return forecast(chosen, self._options, self._workloads())

    def blockers(self, nodes: Container[str] | None = None) -> dict[str, list[str]]:
        """Says for these nodes, or for all, what would block a drain now. It changes nothing."""
        return {node: each.blockers for node, each in self.forecast(nodes).items() if each.blockers}

    def _round(
        self,
        node: str,
        since: datetime | None,
        survey: Survey | None,
        patched: Collection[str],
        usual_job_seconds: float,
    ) -> list[str]:
        everything, workloads = self._pods_on(node), self._workloads()
        pods, drain = list(filter(self._options.must_go, everything)), self._drains.get(node)
        if drain is None or drain.scope.since != since:
            began = since.timestamp() if since else workloads.now
            survey = survey or self._survey(node, everything, workloads)
            drain = _Drain(DrainScope(pods, since), began, survey, Waits(), Evictions())
            self._drains[node] = drain
        pods = drain.scope.select(pods)
        seconds = usual_job_seconds if self._wait_for_jobs is None else self._wait_for_jobs
        held = self._await_jobs(pods, workloads, is_over=workloads.now >= drain.began + seconds)
        for pod in pods:
            if surge.awaits_adoption(pod, workloads):
                held[pod.uid] = "waits for its ReplicaSet to take it back"
            if pod.uid not in held and (objection := self._options.objection(pod)):
                raise DrainBlocked(objection)
        going, options = {pod.uid for pod in pods}, (workloads, drain.survey, drain.waits)
        availability = Availability(
            node, going, *options, may_surge=self._options.surge, patched=patched
        )
        waiting, leaving = [], []
        for pod in sorted(pods, key=lambda each: DETACHED not in each.labels):
            why = held.get(pod.uid) or self._evict(pod, workloads, availability, drain.evictions)
            if has_ended(pod):
                continue  # Whatever keeps its object, such as a finalizer, nothing of it runs.
            if why:
                waiting.append(f"Pod {pod.key} {why}")
            else:
                leaving.append(f"Pod {pod.key} is still terminating")
        remaining = waiting + leaving or [
            *unproven(drain.survey, workloads, patched),
            *attached_volumes(drain.survey, everything, workloads),
        ]
        if not remaining:
            del self._drains[node]
        return remaining

    def _evict(
        self, pod: Object, workloads: Workloads, availability: Availability, evictions: Evictions
    ) -> str:
        """Returns why the Pod stays for now, as the end of a sentence about it."""
        if pod.deletion_timestamp:
            return ""
        workload = None if has_ended(pod) else workloads.of(pod)
        if workload and is_server(pod) and (why := availability.why_wait(pod, workload)):
            return why
        if error := evictions.attempt(pod, workloads):
            is_for_budget = isinstance(error, TooManyRequests)
            if is_for_budget and workload and self._options.needs_surge(pod, workload, workloads):
                return availability.replace_first(pod, workload) or _cannot_be_evicted(error)
            return _cannot_be_evicted(error)
        availability.evicted.add(pod.uid)
        return ""

    def _await_jobs(
        self, pods: list[Object], workloads: Workloads, *, is_over: bool
    ) -> dict[str, str]:
        """Says by UID why each Job's Pod waits. Once that `is_over`, it raises for a doomed Job."""
        owners = {pod.uid: workloads.of(pod) for pod in pods if not is_past_eviction(pod)}
        counts, held = Counter(owners.values()), {}
        for pod in pods:
            if (job := owners.get(pod.uid)) is None or job.kind != "Job":
                continue
            loss = self._options.loss_of(job, pod, counts[job], workloads)
            if is_over and loss:
                raise DrainBlocked(f"Pod {pod.key} has not finished, and {loss}")
            if not is_over and (loss or pod["status"].get("phase") == "Running"):
                held[pod.uid] = f"is given time to finish {job}"
        return held

    def _survey(self, node: str, pods: list[Object], workloads: Workloads) -> Survey:
        return take_survey(node, pods, list(filter(self._options.must_go, pods)), workloads)

    def _workloads(self) -> Workloads:
        return Workloads(self._client, self._cancel, self._clock.now().timestamp())

    def _pods_on(self, node: str) -> list[Object]:
        return self._list(field_equals("spec.nodeName", node), managed_fields=True)

    def _list(self, field_selector: str, *, managed_fields: bool) -> list[Object]:
        return self._client.resource("v1", "Pod", cancel=self._cancel).list(
            field_selector=field_selector, managed_fields=managed_fields, cancel=self._cancel
        )


def _cannot_be_evicted(error: ApiError) -> str:
    return f"cannot be evicted: {reason_of(error)}"
