"""Carries out what one DaemonSetJob's gang needs beside its Jobs."""

import random
from collections.abc import Callable, Sequence

from api.reasons import Reason
from api.status import GangObjects, GangPhase, GangStatus
from controller.actions.gang_builder import build_objects, kinds_of
from controller.actions.gang_control import GangControl
from controller.actions.poll import Poll
from controller.planner.gang import members_of
from controller.planner.rollout import Rollout
from controller.planner.run import Denial
from kubeclient import KubeError, UnknownKind
from workqueue import Clock

# The Job controller gets this long to try again, since a quota's first refusal may be a conflict.
_POD_SECONDS = 5
# Of the members that have no Pod, in one pass.
_MOST_ASKED = 3


class GangActions:
    """The methods that write return their errors. `look_again` takes a delay in seconds."""

    def __init__(
        self, control: GangControl, clock: Clock, look_again: Callable[[float], None]
    ) -> None:
        self._control, self._clock, self._look_again = control, clock, look_again
        self._removed: frozenset[GangObjects] = frozenset()
        self.denial: Denial | None = None
        self._created: GangStatus | None = None
        self._checked: object = None
        self._obstacle = ""
        self._poll: Poll | None = None
        self._pods_due = 0.0

    def obstacle(self, rollout: Rollout) -> str:
        """The missing CRD or rights that keep the next attempt from beginning."""
        run, settings = rollout.run, rollout.spec.gang
        awaits_attempt = not GangPhase.has_members(run.gang_phase)
        if not (settings and awaits_attempt and run.is_open and rollout.may_start):
            return ""
        if self._checked != (asked := (run.number, run.retries, settings)):
            self._checked, self._poll = asked, Poll(self._clock, 15)
        if self._poll and self._poll.is_due():
            self._obstacle = self._check(rollout, settings.scheduler)
            self._poll = self._poll if self._obstacle else None
        if self._poll:
            self._look_again(self._poll.wait)
        return self._obstacle

    def create(self, rollout: Rollout) -> list[Exception]:
        """The present attempt's objects. Its first Job must wait for them."""
        objects = (rollout.run.gang_objects or ())[-1]
        if rollout.run.gang is self._created:
            return []
        members = sorted(members_of(rollout).values(), key=lambda each: each.state.record.member)
        nodes = [each.observed.node for each in members if each.observed.node]
        try:
            for body in build_objects(rollout.owner, objects.name, objects.scheduler, nodes):
                self._control.create(rollout.owner, body)
        except KubeError as error:
            return [error]
        self._created = rollout.run.gang
        return []

    def remove(self, rollout: Rollout, unused: Sequence[GangObjects]) -> list[Exception]:
        """Goes on past errors."""
        errors: list[Exception] = []
        for objects in unused:
            before = len(errors)
            for kind in kinds_of(objects.scheduler):
                try:
                    self._control.delete(rollout.owner, kind, objects.name)
                except KubeError as error:
                    errors.append(error)
            if len(errors) == before:
                self._removed |= {objects}
                self._look_again(0)
        return errors

    def take_removed(self) -> frozenset[GangObjects]:
        removed, self._removed = self._removed, frozenset()
        return removed

    def look_for_refused_pods(self, rollout: Rollout) -> None:
        """A quota on Pods admits every Job, and so is seen only here."""
        members = members_of(rollout).values()
        jobs = [
            m.state.job for m in members if m.state.reason == Reason.POD_NOT_CREATED and m.state.job
        ]
        pods = (pod for m in members if m.state.job for pod in m.observed.pods_of(m.state.job))
        # Nobody waits until some member has a Pod, and a refusal from before then may be over.
        if not jobs or (since := min((pod.created for pod in pods), default=None)) is None:
            return
        due = max(self._pods_due, since + _POD_SECONDS)
        if due <= rollout.now:
            due = self._pods_due = rollout.now + _POD_SECONDS
            old = [job for job in jobs if job.created + _POD_SECONDS <= rollout.now]
            for job in random.sample(old, min(len(old), _MOST_ASKED)):
                if why := self._control.why_no_pod(job, since):
                    self.denial = Denial(
                        job.node, job.run, job.attempt, Reason.POD_NOT_CREATED, why
                    )
                    due = rollout.now
                    break
        self._look_again(due - rollout.now)

    def _check(self, rollout: Rollout, scheduler: str) -> str:
        kinds = kinds_of(scheduler)
        try:
            missing = self._control.missing_rights(rollout.owner, kinds)
        except UnknownKind:
            return f"The cluster lacks the CRD of {scheduler}'s PodGroup ({kinds[0][0]})"
        except KubeError as error:
            return f"The controller cannot check its rights: {error}"
        advice = "the chart grants it with gang.enabled"
        return (
            f"The controller lacks the right to {', '.join(missing)}; {advice}" if missing else ""
        )
