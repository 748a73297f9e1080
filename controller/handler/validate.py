"""Finds what is wrong with a spec, by our own rules and by the server's dry run of its Job."""

from typing import Any

from api.reasons import Reason
from api.types import DaemonSetJob
from api.validation import validate
from controller.cache.facts import NodeFacts
from controller.effects.job_builder import JobBuilder
from controller.effects.job_control import JobControl
from controller.effects.scope import Scope
from controller.gang.objects import member_job
from controller.maintenance.effects.control import NodeControl
from controller.nodes.actions import Start
from controller.store.run import Run
from kubeclient import KubeError


class Validator:
    def __init__(self, control: JobControl, node_control: NodeControl, scope: Scope) -> None:
        self._control, self._node_control, self._scope = control, node_control, scope
        self._problems = ""
        #: What the last dry run found wrong, by the hash of its template.
        self._dry_runs: dict[str, str] = {}
        #: What Prometheus has found wrong with the last query that it was asked.
        self._queries: dict[str, str] = {}

    def validate(self, dsj: DaemonSetJob, is_reread: bool) -> None:
        """Notes the problems. A template stays unchecked while the server will not answer."""
        if is_reread:
            self._problems = dsj.malformed or validate(dsj.spec, self._scope.feedback.allowed)
        known = self._problems or self._query_problem(dsj)
        problems = known or self._dry_run(dsj, is_reread or self._scope.may_retry)
        self._scope.note(problems=problems or "", checked=problems is not None)

    def _query_problem(self, dsj: DaemonSetJob) -> str:
        """Only Prometheus can parse a query. Until it has, its silence holds every node back."""
        if not (pause := dsj.spec.maintenance and dsj.spec.maintenance.pause_while):
            return ""
        if pause.query not in self._queries:
            answer = self._node_control.ask(pause.query)
            if answer and answer.problem is not None:
                self._queries = {pause.query: answer.problem}
        problem = self._queries.get(pause.query, "")
        return problem and f"spec.maintenance.pauseWhile.query: {problem}"

    def _dry_run(self, dsj: DaemonSetJob, may_ask: bool) -> str | None:
        template = dsj.spec.template_hash
        if dsj.status.record and dsj.status.record.checked == template:
            return ""
        if template not in self._dry_runs and may_ask:
            try:
                self._dry_runs = {template: self._control.dry_run(specimen_of(dsj))}
                self._scope.back_off(Reason.FAILED_CREATE, [])
            except KubeError as error:
                self._scope.back_off(Reason.FAILED_CREATE, [error])
        return self._dry_runs.get(template)


def specimen_of(owner: DaemonSetJob) -> dict[str, Any]:
    job, start = JobBuilder(owner, Run()).specimen(), Start(NodeFacts("", "", ""), 0, 0, member=1)
    return member_job(job, owner, start, size=1) if owner.spec.gang else job
