"""The sync handler. docs/reference/architecture.md follows one node through it."""

from api.defaults import with_defaults
from api.types import DaemonSetJob, read
from controller.decide import decide
from controller.decision import Feedback
from controller.effects.evidence import Evidence
from controller.effects.live_read import LiveReads
from controller.effects.scope import Scope
from controller.effects.stored_object import StoredObject
from controller.handler.act import Actor
from controller.handler.context import Context
from controller.handler.load import Loader
from controller.handler.validate import Validator
from controller.nodes.table import NodeTable
from controller.reports.effects.actions import Reports
from controller.run.ending import deadline_of
from controller.store.run import Run
from kubeclient import Object


class Handler:
    """Syncs one DaemonSetJob, on one worker at a time. Losing it costs time, and never a result."""

    _dsj: DaemonSetJob

    def __init__(self, obj: Object, context: Context) -> None:
        self.uid, self._context, clock = obj.uid, context, context.clock
        #: The run and its nodes. After an edit or a failed write they are loaded from the status.
        self.memory: tuple[Run, NodeTable] | None = None
        feedback = Feedback(
            process=context.process,
            started=clock.now().timestamp(),
            allowed=obj.namespace in context.maintenance_namespaces,
            remove_invalid=context.remove_invalid,
            read_at=0,
        )
        stored = StoredObject(obj, context.status_writer, clock)
        self._scope = scope = Scope(stored, feedback, clock, context.enqueue)
        evidence = Evidence(context.job_control, scope)
        self._reads = LiveReads(context.job_control, context.cluster, scope)
        self._validator = Validator(context.job_control, context.node_control, scope)
        self._loader = Loader(context.cluster, self._reads, evidence, scope)
        self._reports = Reports(context.report_control, scope)
        self._actor = Actor(context, self._reads, evidence, scope)

    def sync(self, obj: Object) -> None:
        with self._scope.one_pass():
            if self._scope.stored.follow(obj) or self.memory is None:
                self.memory = None
                self._dsj = with_defaults(read(self._scope.stored.obj))
            if self._dsj.deleting:
                return self._context.on_gone(obj.key)
            self._validator.validate(self._dsj, is_reread=self.memory is None)
            self.enforce_deadline(self._dsj)
            return self.manage_daemonset_job(self._dsj)

    def enforce_deadline(self, dsj: DaemonSetJob) -> None:
        """Queues a pass for the deadline before anything can fail. That pass ends the run."""
        status = self._scope.stored.status if self.memory else dsj.status
        has_ended = status.record and status.record.outcome
        deadline = None if has_ended else deadline_of(dsj.spec, status.start_time)
        if deadline and deadline > self._scope.now:
            self._scope.look_again(deadline - self._scope.now)

    def manage_daemonset_job(self, dsj: DaemonSetJob) -> None:
        """Decides, reports, stores and acts.

        The status goes before the writes that it announces. So a result is stored before its Job
        is deleted, a start before its Job exists, and a crash between the two loses nothing.
        """
        # Until the status is stored, the memory is ahead of it, and an error must discard it.
        scope, memory, self.memory = self._scope, self.memory, None
        self._reads.finish()
        if not (memory := memory or self._loader.load(dsj)):
            return
        run, nodes = memory
        had_events = run.is_loaded or bool(nodes.children.changed)
        decision = decide(run, nodes, scope.latest_feedback(nodes.children), scope.clock.now())
        decision = self._reports.write_before(decision, dsj)
        if decision.wake is not None:
            scope.look_again(decision.wake - scope.now)
        if wait := scope.stored.store(decision, nodes):
            scope.look_again(wait)
        else:
            for step, seconds in nodes.mark_stored():
                self._context.observe_step(step, seconds)
        self.memory = decision.run, nodes
        self._actor.act(decision, nodes, had_events)
