"""The sync handler."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass

import structlog
from msgspec.structs import replace

from api.defaults import with_defaults
from api.labels import SEEN_ANNOTATION
from api.status import GangPhase
from api.steps import Step
from api.types import DaemonSetJob, UnreadableStatus, read
from api.validation import validate
from controller.actions.evidence import Evidence
from controller.actions.gang_actions import GangActions
from controller.actions.gang_control import GangControl
from controller.actions.job_actions import JobActions
from controller.actions.job_control import JobControl
from controller.actions.node_actions import NodeActions
from controller.actions.node_control import NodeControl
from controller.actions.node_writes import end_abandoned_claims
from controller.actions.report_control import ReportControl
from controller.actions.reports import Reports
from controller.actions.status_writer import StatusWriter
from controller.actions.stored_object import StoredObject
from controller.cache.cluster import ANY_NODE, Children, Cluster
from controller.nodes.actions import Start
from controller.nodes.eligibility import placement
from controller.planner import restore
from controller.planner.deadline import enforce_deadline
from controller.planner.gang import follow_gang
from controller.planner.load import load
from controller.planner.plan import Plan, plan
from controller.planner.rollout import Rollout
from controller.planner.run import Event, Inputs
from controller.planner.status import events_of, status_of
from controller.planner.triggers import begin_run
from kubeclient import BadRequest, Cancelled, Forbidden, Invalid, KubeError, NotFound, Object
from kuberuntime import NotLeader, OwnerGone, TerminalError
from workqueue import Clock, ExponentialLimiter

log = structlog.get_logger("controller")

_POLLED = ("Lock", "Blocked")
# A restore tool writes the status just after its create, and one of ours could be in its way.
_RESTORE_SECONDS = 3
_MARK_RETRY_SECONDS = 60


@dataclass(frozen=True)
class Context:
    """What a handler works with. The simulation passes its own writers and clock."""

    cluster: Cluster
    job_control: JobControl
    node_control: NodeControl
    gang_control: GangControl
    report_control: ReportControl
    status_writer: StatusWriter
    clock: Clock
    #: Takes a key and a delay in seconds.
    enqueue: Callable[[str, float], None]
    #: Not zero, and not that of the process before.
    process: int
    remove_invalid: bool = False
    #: Those whose DaemonSetJobs may change Nodes.
    maintenance_namespaces: Collection[str] = ()
    observe_step: Callable[[Step, float], None] = lambda step, seconds: None
    executor: Executor | None = None

    def on_gone(self, key: str) -> None:
        """There is no finalizer: the claims tell what a deleted DaemonSetJob has left."""
        if key.partition("/")[0] not in self.maintenance_namespaces:
            return
        now = self.clock.now().timestamp()
        if wait := end_abandoned_claims(self.node_control, self.cluster, key, now):
            self.enqueue(key, wait)


class Handler:
    """Syncs one DaemonSetJob, on one worker at a time. Losing it costs time, and never a result."""

    _dsj: DaemonSetJob
    _problems: str

    def __init__(self, obj: Object, context: Context) -> None:
        self.uid = obj.uid
        #: None after an edit or a failed write, when the next pass builds it from the status.
        self.rollout: Rollout | None = None
        self._context, self._clock, self._writer = context, context.clock, context.status_writer
        self._stored = StoredObject(obj, self._writer, self._clock)
        self._jobs = JobActions(
            context.job_control, context.cluster, self._stored, self._clock, context.executor
        )
        self._nodes = NodeActions(
            context.node_control, context.cluster, self._stored, self._clock, self._look_again
        )
        self._evidence = Evidence(context.job_control, self._clock)
        self._gang = GangActions(context.gang_control, self._clock, self._look_again)
        self._reports = Reports(context.report_control, self._clock, self._look_again, self._emit)
        self._allowed = obj.namespace in context.maintenance_namespaces
        self._started = self._clock.now().timestamp()
        #: What the dry run found wrong, by the hash of the template.
        self._verdict: dict[str, str] = {}
        # The queue's own backoff will not do: any event brings a pass before it has run out.
        self._backoff = ExponentialLimiter(0.25, 30)
        self._refusal, self._retry_at = "", -math.inf
        self._errors: list[Exception] = []
        self._held_by, self._mark_at = "", -math.inf
        self._is_new = self._had_events = True

    def sync(self, obj: Object) -> None:
        with self._raising_errors_last(obj):
            if self._stored.follow(obj) or self.rollout is None:
                self.rollout = None
                self._dsj = with_defaults(read(self._stored.obj))
                self._problems = self._dsj.malformed or validate(self._dsj.spec, self._allowed)
            if self._dsj.deleting:
                self._context.on_gone(obj.key)
            elif rollout := self._observe(self._dsj, self._problems):
                follow_gang(rollout)
                begin_run(rollout)
                enforce_deadline(rollout)
                self.manage_daemonset_job(rollout)

    def manage_daemonset_job(self, rollout: Rollout) -> None:
        """Plan, report, store, act.

        The status goes before the writes that it announces. So a result is stored before its Job
        is deleted, a start before its Job exists, and a crash between the two loses nothing.
        """
        if obstacle := self._gang.obstacle(rollout):
            rollout.inputs = replace(rollout.inputs, gang_obstacle=obstacle)
        planned = self._reports.write_before(plan(rollout), rollout, self._stored.status)
        if planned.wake is not None:
            self._look_again(planned.wake - self._clock.now().timestamp())
        remove = planned.expired or self._should_remove(rollout)
        self._store(rollout, planned, remove)
        self.rollout = rollout
        if remove:
            log.info("deleting the DaemonSetJob", invalid=rollout.inputs.problems or None)
            self._writer.delete(self._stored.obj)
        else:
            self._mark(rollout)
            self._act(rollout, planned)

    @contextmanager
    def _raising_errors_last(self, obj: Object) -> Iterator[None]:
        """A pass goes on past a refused write, and then fails so that the queue repeats it."""
        self._errors = []
        try:
            yield
        except UnreadableStatus as error:
            self._writer.emit(obj, Event("UnreadableStatus", str(error), warning=True))
            raise TerminalError(str(error)) from None
        except (NotFound, OwnerGone):
            return  # The watch will say so.
        if self._errors:
            raise self._errors[0]

    def _observe(self, dsj: DaemonSetJob, problems: str) -> Rollout | None:
        """The rollout as of now, or None while it is not known which Jobs a new object inherits."""
        # Until it is stored, the rollout is ahead of the status, and an error must discard it.
        rollout, self.rollout = self.rollout, None
        self._jobs.finish_live_read()
        verdict = problems or self._dry_run(dsj, rollout)
        if rollout:
            self._had_events = bool(rollout.children.changed)
            rollout.observe(self._inputs(rollout.children, verdict), self._clock.now())
            return rollout
        judge, self._had_events = placement(dsj.spec), True
        children = self._context.cluster.track(dsj, judge)
        if self._stored.loaded(dsj.status) or (self._is_new and (children.jobs or children.pods)):
            children.require_live_read(ANY_NODE)
        if self._is_new and (waiting := dsj.status.waiting) and waiting.reason in _POLLED:
            self._nodes.no_lock = waiting  # Until it is asked again, so a restart changes nothing.
        self._is_new = False
        if dsj.status.record is None and ANY_NODE in children.unconfirmed:
            self._look_again(self._jobs.live_read(children))
            return None
        original, now = restore.original_uid(dsj), self._clock.now()
        wait = self._started + _RESTORE_SECONDS - now.timestamp()
        if original and dsj.status.record is None and wait > 0:
            self._look_again(wait)
            return None
        rollout = load(children, judge, self._inputs(children, verdict), now)
        if original and not rollout.run.status_lost:
            restore.take_over(rollout, lambda: self._evidence.went_on(rollout, original))
        return rollout

    def _mark(self, rollout: Rollout) -> None:
        """Lets a copy be told from a fresh manifest. The status is stored before the mark is."""
        seen = self._stored.obj.annotations.get(SEEN_ANNOTATION)
        # A copy keeps the original's mark for as long as the original's status may come.
        is_marked = seen == self.uid or (seen and rollout.run.status_lost)
        if is_marked or self._clock.monotonic() < self._mark_at:
            return
        try:
            self._stored.mark()
        except (BadRequest, Forbidden, Invalid) as error:
            self._mark_at = self._clock.monotonic() + _MARK_RETRY_SECONDS
            self._note_errors("FailedMark", [error])

    def _inputs(self, children: Children, verdict: str | None) -> Inputs:
        return Inputs(
            problems=verdict or "",
            checked=verdict is not None,
            caught_up=ANY_NODE not in children.unconfirmed,
            read_at=self._jobs.read_at,
            process=self._context.process,
            refusal=self._refusal,
            retry_in=self._retry_at - self._clock.monotonic(),
            last_create=self._jobs.last_create,
            write_in=self._stored.write_at - self._clock.monotonic(),
            allowed=self._allowed,
            has_lock=self._nodes.has_lock,
            no_lock=self._nodes.no_lock,
            started=self._started,
            may_clean_up=not self._reports.hold_up_cleanup,
            denials=tuple(filter(None, [self._jobs.denial, self._gang.denial])),
            removed_objects=self._gang.take_removed(),
        )

    def _dry_run(self, dsj: DaemonSetJob, rollout: Rollout | None) -> str | None:
        """What the server finds wrong with the template. None if it would not say."""
        template = rollout.template_hash if rollout else dsj.spec.template_hash
        if dsj.status.record and dsj.status.record.checked == template:
            return ""
        if template not in self._verdict and (rollout is None or self._may_retry()):
            try:
                self._verdict = {template: self._context.job_control.dry_run(dsj)}
                self._note_refusals([])
            except KubeError as error:
                self._note_refusals([error])
        return self._verdict.get(template)

    def _store(self, rollout: Rollout, planned: Plan, remove: bool) -> None:
        stored = self._stored
        status = status_of(rollout, stored.status)
        events = events_of(rollout, stored.status, status)
        acts = remove or planned.writes
        if status != stored.status or rollout.unstored:
            before, wait = stored.status, stored.progress_at - self._clock.monotonic()
            progress_only = (status.observed_generation, status.conditions) == (
                before.observed_generation,
                before.conditions,
            )
            if wait > 0 and progress_only and not (acts or events or rollout.result_at_risk):
                self._look_again(wait)
                return
            stored.write(status, rollout)
        elif acts:
            stored.confirm()
        for step, seconds in rollout.ended_steps:
            self._context.observe_step(step, seconds)
        rollout.mark_stored()
        for event in events:
            self._emit(event)

    def _act(self, rollout: Rollout, planned: Plan) -> None:
        jobs = self._jobs
        if planned.held_by not in ("", self._held_by):
            self._held_by = planned.held_by
            log.debug("nodes wait to start", gate=planned.held_by)
        if planned.deletes:
            self._note_errors("FailedDelete", jobs.delete(planned.deletes))
        if planned.removes:
            self._note_errors("FailedDelete", self._gang.remove(rollout, planned.removes))
        if planned.adopts and self._may_retry():
            self._note_refusals(jobs.adopt(rollout.children, planned.adopts))
        if planned.starts or planned.resumes or planned.on_nodes:
            errors = self._create(rollout, planned.starts) if planned.starts else []
            reason = "FailedCreate" if errors else "FailedMaintenance"
            errors += jobs.resume(rollout, planned.resumes) if planned.resumes else []
            self._note_refusals(errors + self._nodes.act(rollout, planned.on_nodes), reason)
        if planned.needs_live_read:
            if not jobs.is_reading:
                self._evidence.trace_starts(rollout)
            self._look_again(jobs.live_read(rollout.children))
        if rollout.summary.under_way:
            self._look_again(jobs.probe(rollout, had_events=self._had_events))
        self._nodes.seek_turn(rollout, planned.wants_lock)
        if rollout.run.gang_phase == GangPhase.RUNNING:
            self._gang.look_for_refused_pods(rollout)
        if (wait := self._evidence.check_pods(rollout.children)) is not None:
            self._look_again(wait)

    def _create(self, rollout: Rollout, starts: Sequence[Start]) -> list[Exception]:
        errors = self._gang.create(rollout) if starts[0].member else []
        return errors or self._jobs.create(rollout, starts)

    def _should_remove(self, rollout: Rollout) -> bool:
        if not (self._context.remove_invalid and rollout.inputs.problems):
            return False
        if rollout.spec.writes_nodes and not self._allowed:
            return False  # The object may be sound.
        return rollout.run.last_start is None and rollout.children.newest_job() is None

    def _note_refusals(self, errors: Sequence[Exception], reason: str = "FailedCreate") -> None:
        self._note_errors(reason, errors)
        if errors:
            delay = self._backoff.when(self.uid)
            self._refusal, self._retry_at = str(errors[0]), self._clock.monotonic() + delay
            self._look_again(delay)
        else:
            self._refusal = ""
            self._backoff.forget(self.uid)

    def _note_errors(self, reason: str, errors: Sequence[Exception]) -> None:
        """Makes one Event of a pass's errors. Those of a shutdown are no news."""
        for error in errors:
            if isinstance(error, Cancelled | NotLeader | OwnerGone) or not isinstance(
                error, KubeError
            ):
                raise error
        if errors:
            more = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
            self._emit(Event(reason, f"{errors[0]}{more}", warning=True))
            self._errors += errors

    def _emit(self, event: Event) -> None:
        self._writer.emit(self._stored.obj, event)

    def _look_again(self, seconds: float) -> None:
        """Not left to a return value: the deadline must fire after a failed pass too."""
        self._context.enqueue(self._stored.obj.key, max(0, seconds))

    def _may_retry(self) -> bool:
        return self._retry_at <= self._clock.monotonic()
