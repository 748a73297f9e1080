"""Carries out a decision whose status is stored, and then asks for what the next pass needs."""

import math
from typing import Any

import structlog
from msgspec.structs import replace

from api.defaults import with_defaults
from api.labels import SEEN_ANNOTATION
from api.reasons import Reason
from controller.decision import Decision
from controller.effects.evidence import Evidence
from controller.effects.job_actions import JobActions
from controller.effects.job_builder import JobBuilder
from controller.effects.live_read import LiveReads
from controller.effects.scope import Scope
from controller.gang.effects.actions import GangActions
from controller.gang.objects import member_job
from controller.handler.context import Context
from controller.maintenance.effects.actions import NodeActions
from controller.maintenance.job_step import step_job
from controller.nodes.actions import Start
from controller.nodes.table import NodeTable
from kubeclient import BadRequest, Forbidden, Invalid

log = structlog.get_logger("controller")

_MARK_RETRY_SECONDS = 60


class Actor:
    def __init__(
        self, context: Context, reads: LiveReads, evidence: Evidence, scope: Scope
    ) -> None:
        self._reads, self._evidence, self._scope = reads, evidence, scope
        self._jobs = JobActions(context.job_control, context.cluster, scope, context.executor)
        self._nodes = NodeActions(
            context.node_control, context.lock_for(scope.stored.obj.key), scope
        )
        self._gang = GangActions(context.gang_control, scope)
        self._held_by: Reason | None = None
        self._mark_at = -math.inf

    def act(self, decision: Decision, nodes: NodeTable, had_events: bool) -> None:
        scope, run, children = self._scope, decision.run, nodes.children
        if decision.deletes_owner:
            log.info("deleting the DaemonSetJob", invalid=scope.feedback.problems or None)
            return scope.stored.writer.delete(scope.stored.obj)
        self._mark(run.status_lost)
        if decision.held_by not in (None, self._held_by):
            self._held_by = decision.held_by
            log.debug("nodes wait to start", gate=decision.held_by)
        self._write(decision, nodes)
        if decision.needs_live_read:
            if not self._reads.under_way:
                self._evidence.trace_starts(nodes, run.last_start)
            self._reads.begin(children)
        if under_way := nodes.totals.under_way.values():
            scope.look_again(self._reads.probe(children, under_way, had_events))
        self._nodes.poll(decision.await_lock, run, nodes)
        self._gang.poll(run, nodes)
        return self._evidence.check_pods(children)

    def _write(self, decision: Decision, nodes: NodeTable) -> None:
        scope, jobs, children = self._scope, self._jobs, nodes.children
        if decision.deletes:
            scope.report(Reason.FAILED_DELETE, jobs.delete(decision.deletes))
        scope.report(Reason.FAILED_DELETE, self._gang.remove(children.owner, decision.removes))
        if decision.adopts and scope.may_retry:
            scope.back_off(Reason.FAILED_CREATE, jobs.adopt(children, decision.adopts))
        if not (decision.starts or decision.resumes or decision.on_nodes):
            return
        errors = self._create(decision, nodes) if decision.starts else []
        reason = Reason.FAILED_CREATE if errors else Reason.FAILED_MAINTENANCE
        if decision.resumes:
            # A template that is itself suspended is left to whoever resumes it, such as a queue.
            stays_suspended = bool(nodes.policy.pinned.job_template["spec"].get("suspend"))
            errors += jobs.resume(decision.resumes, stays_suspended)
        scope.back_off(reason, errors + self._nodes.act(decision.on_nodes, decision.run, nodes))

    def _create(self, decision: Decision, nodes: NodeTable) -> list[Exception]:
        run, first, owner = decision.run, decision.starts[0], nodes.children.owner
        if first.member and (errors := self._gang.create(run, nodes)):
            return errors
        if first.step:  # No other node starts while one is in maintenance with other settings.
            owner = with_defaults(replace(owner, spec=nodes.policy.pinned))
        builder = JobBuilder(owner, run)

        def job_of(start: Start) -> dict[str, Any]:
            job = builder.build(start.node, start.run, start.attempt)
            if start.member and run.gang:
                return member_job(job, owner, start, run.gang.size)
            return step_job(job, owner, start) if start.step else job

        return self._jobs.create(nodes.children, decision.starts, job_of)

    def _mark(self, status_lost: bool) -> None:
        """Marks the object as seen, so that a copy of it can be told from a fresh manifest."""
        stored, now = self._scope.stored, self._scope.clock.monotonic()
        seen = stored.obj.annotations.get(SEEN_ANNOTATION)
        # A copy keeps the original's mark for as long as the original's status may come.
        if seen == stored.obj.uid or (seen and status_lost) or now < self._mark_at:
            return
        try:
            stored.mark()
        except (BadRequest, Forbidden, Invalid) as error:
            self._mark_at = now + _MARK_RETRY_SECONDS
            self._scope.report(Reason.FAILED_MARK, [error])
