"""Carries out what one DaemonSetJob's gang needs beside its Jobs."""

import random
from collections.abc import Mapping, Sequence

from api.reasons import Reason
from api.status import GangObjects, GangPhase, GangStatus
from api.types import DaemonSetJob
from controller.decision import Rejection
from controller.effects.poll import Poll
from controller.effects.scope import Scope
from controller.gang.attempts import members_of
from controller.gang.effects.control import GangControl
from controller.gang.gate import awaits_attempt
from controller.gang.objects import build_objects, kinds_of
from controller.nodes.table import Entry, NodeTable
from controller.store.run import Run
from kubeclient import KubeError, UnknownKind

# The Job controller gets this long to try again, since a quota's first error may be a conflict.
_POD_SECONDS = 5
# One pass asks about this many of the members that have no Pod.
_MOST_ASKED = 3


class GangActions:
    """Creates and removes the objects of each attempt, and returns the errors."""

    def __init__(self, control: GangControl, scope: Scope) -> None:
        self._control, self._scope = control, scope
        self._created: GangStatus | None = None
        self._poll: Poll | None = None
        self._pods_due = 0.0

    def create(self, run: Run, nodes: NodeTable) -> list[Exception]:
        """Creates the present attempt's objects, which its first Job must wait for."""
        owner, objects = nodes.children.owner, (run.gang_objects or ())[-1]
        if run.gang is self._created:
            return []
        members = sorted(members_of(nodes.by_name).values(), key=lambda m: m.state.record.member)
        peers = [each.observed.node for each in members if each.observed.node]
        try:
            for body in build_objects(owner, objects.name, objects.scheduler, peers):
                self._control.create(owner, body)
        except KubeError as error:
            return [error]
        self._created = run.gang
        return []

    def remove(self, owner: DaemonSetJob, unused: Sequence[GangObjects]) -> list[Exception]:
        """Goes on past errors."""
        errors: list[Exception] = []
        removed = set()
        for objects in unused:
            before = len(errors)
            for kind in kinds_of(objects.scheduler):
                try:
                    self._control.delete(owner, kind, objects.name)
                except KubeError as error:
                    errors.append(error)
            if len(errors) == before:
                removed.add(objects)
                self._scope.look_again(0)
        self._scope.note(removed_objects=frozenset(removed))
        return errors

    def poll(self, run: Run, nodes: NodeTable) -> None:
        """Asks for what no watch shows: the CRD and the rights, and then for rejected Pods."""
        policy = nodes.policy
        if policy.starts_nodes and (attempt := awaits_attempt(policy.spec, run)):
            self._check(nodes.children.owner, attempt)
        elif run.gang_phase is GangPhase.RUNNING:
            self._look_for_rejected_pods(members_of(nodes.by_name))

    def _check(self, owner: DaemonSetJob, attempt: object) -> None:
        before = self._scope.feedback
        if before.gang_checked != attempt:
            self._poll = Poll(self._scope.clock, 15)
        if self._poll and self._poll.is_due():
            lacks = self._what_is_missing(owner)
            self._scope.note(gang_checked=attempt, gang_lacks=lacks)
            self._poll = self._poll if lacks else None
        if self._scope.feedback != before:
            self._scope.look_again(0)
        elif self._poll:
            self._scope.look_again(self._poll.wait)

    def _what_is_missing(self, owner: DaemonSetJob) -> str:
        scheduler = owner.spec.gang.scheduler if owner.spec.gang else ""
        try:
            missing = ", ".join(self._control.missing_rights(owner, kinds_of(scheduler)))
        except UnknownKind:
            return (
                f"The cluster lacks the CRD of {scheduler}'s PodGroup ({kinds_of(scheduler)[0][0]})"
            )
        except KubeError as error:
            return f"The controller cannot check its rights: {error}"
        advice = "the chart grants it with gang.enabled"
        return missing and f"The controller lacks the right to {missing}; {advice}"

    def _look_for_rejected_pods(self, members: Mapping[str, Entry]) -> None:
        """Finds a quota on Pods, which admits every Job and so is seen only here."""
        with_job = [(each, each.state.job) for each in members.values() if each.state.job]
        jobs = [job for each, job in with_job if each.state.reason == Reason.POD_NOT_CREATED]
        pods = (pod for each, job in with_job for pod in each.observed.pods_of(job))
        # Nobody waits until some member has a Pod, and an error from before then may be over.
        if not jobs or (since := min((pod.created for pod in pods), default=None)) is None:
            return
        now, due = self._scope.now, max(self._pods_due, since + _POD_SECONDS)
        if due <= now:
            due = self._pods_due = now + _POD_SECONDS
            old = [job for job in jobs if job.created + _POD_SECONDS <= now]
            for job in random.sample(old, min(len(old), _MOST_ASKED)):
                if why := self._control.why_no_pod(job, since):
                    place = job.node, job.run, job.attempt
                    self._scope.note(rejected_pod=Rejection(*place, Reason.POD_NOT_CREATED, why))
                    due = now
                    break
        self._scope.look_again(due - now)
