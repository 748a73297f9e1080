"""Decides one pass. Nothing here or under it does I/O or reads a clock.

The functions of this module give the order of the rules. Each rule takes what it reads and returns
a `Change`, which the `Draft` applies before the next rule looks.
"""

import math
from datetime import datetime

from msgspec.structs import replace

from api.reasons import Reason
from api.status import GangPhase
from controller.cache.facts import JobFacts
from controller.decision import Change, Decision, Feedback, Hold, RunReport
from controller.gang import attempts
from controller.gang.gate import awaits_attempt
from controller.maintenance.gates import keep_settings, may_cordon, without_lock
from controller.nodes.actions import Action, Resume, Start, WriteClaim
from controller.nodes.table import NodeTable
from controller.reports.content import report_of
from controller.run import ending, gates, restore, schedule, stages, triggers
from controller.run.draft import Draft
from controller.run.load import announce_first_run
from controller.run.starts import Filled, fill_slots
from controller.run.status import events_of, mark_notices, status_of
from controller.store.records import NodePhase, NodeRecord
from controller.store.run import Run

# These bound how long one object holds a worker. The writes bring the pass that does the rest.
MOST_WRITES = 500
MOST_ADOPTIONS = 100  # Each costs three requests.
_NO_HOLD = Hold(Reason.MAX_PARALLEL, math.inf)


def decide(run: Run, nodes: NodeTable, feedback: Feedback, now: datetime) -> Decision:
    """Returns the writes of one pass, and when to look again.

    It also brings `nodes` up to date, since a copy would cost as much as the fleet is large. If the
    status is then not stored, that table must be discarded.
    """
    draft = evaluate_nodes(run, nodes, feedback, now)
    _follow_gang(draft, from_jobs=run.is_loaded and not restore.usable_record(draft.owner))
    vanished = [t.name for t in draft.transitions if t.state.record.vanished > t.before.vanished]
    reports = begin_run(draft)
    _tear_down(draft)
    _note_feedback(draft)
    assign_stages(draft)
    _end_if_finished(draft)
    draft.apply(keep_settings(draft.run, nodes.policy, nodes.totals, bool(draft.progress.stop)))
    hold, await_lock = _strictest_hold(draft)
    filled = _fill_slots(draft, int(min(hold.room, MOST_WRITES)) if feedback.write_in <= 0 else 0)
    if hold.room and draft.spec.start_interval_seconds:
        hold, _ = _strictest_hold(draft)  # It says when the next node may start.

    owner, run, totals, progress = draft.owner, draft.run, nodes.totals, draft.progress
    status = status_of(owner, run, progress, totals, hold, feedback, now)
    news = events_of(owner, totals, feedback.stored, status, vanished + filled.repeated)
    is_news = feedback.reported != (run.number, run.completion_time)
    actions, deletes, adopts = _due_on_nodes(draft)
    starts = filled.starts + [action for action in actions if isinstance(action, Start)]
    return Decision(
        run=run,
        status=status,
        events=mark_notices([*draft.events, *news], owner.spec),
        reports=[*reports, report_of(run, draft.transitions, nodes, now, whole=is_news)],
        wake=_wake(draft, hold),
        starts=starts,
        resumes=[action for action in actions if isinstance(action, Resume)],
        deletes=sorted(filled.deletes + deletes, key=lambda job: bool(job.finished))[:MOST_WRITES],
        adopts=adopts[:MOST_ADOPTIONS],
        on_nodes=[action for action in actions if not isinstance(action, Start | Resume)],
        removes=attempts.unused_objects(run),
        deletes_owner=_deletes_owner(draft),
        needs_live_read=_needs_live_read(draft),
        await_lock=await_lock,
        held_by=hold.reason if len(progress.line) > len(starts) else None,
    )


def evaluate_nodes(run: Run, nodes: NodeTable, feedback: Feedback, now: datetime) -> Draft:
    """Evaluates the nodes that have changed. After a load, that is all of them."""
    draft = Draft(replace(run, is_loaded=False), nodes, feedback, now)
    owner = draft.owner
    if run.is_loaded and run.number and not restore.usable_record(owner):
        draft.apply(announce_first_run(owner, draft.run, nodes))
    if run.is_loaded and feedback.process and restore.original_uid(owner) and not run.status_lost:
        unfinished, jobs = draft.progress.unfinished, feedback.later_jobs
        draft.apply(restore.take_over(owner, draft.run, nodes.by_name, unfinished, jobs))
    return draft


def begin_run(draft: Draft) -> list[RunReport]:
    """Acts on the triggers, and returns the last reports on the runs that they supersede."""
    reports = []
    if new := triggers.asked_for(draft.owner, draft.run):
        # A trigger that cannot act now stays unconsumed, and acts when it can.
        draft.apply(Change(replace(draft.run, held=not _may_begin_run(draft))))
        reports += [] if draft.run.held else [_supersede(draft, new)]
    if not draft.spec.schedule:
        draft.apply(triggers.without_schedule(draft.run, draft.nodes, draft.now))
    elif not draft.invalid:
        may_begin = _may_begin_run(draft) and not draft.run.is_open
        change, tick = schedule.follow_schedule(draft.owner, draft.run, may_begin, draft.now)
        draft.apply(change)
        reports += [_supersede(draft, tick)] if tick else []
    if draft.nodes.policy.reopens and draft.progress.unfinished:
        draft.apply(triggers.reopen(draft.run, draft.now))
    if draft.run.is_open:  # A suspension stops the deadline's clock.
        began = draft.run.start_time or draft.now.replace(microsecond=0)
        draft.apply(Change(replace(draft.run, start_time=None if draft.spec.suspend else began)))
    return reports


def assign_stages(draft: Draft) -> None:
    nodes = draft.nodes
    if not (draft.spec.stages and draft.run.is_open) or draft.invalid:
        return
    if change := stages.assign_stages(draft.spec.stages, draft.run, nodes.by_name, nodes.totals):
        draft.apply(change)
        draft.apply(Change(replace(draft.run, occupancy=stages.occupancy_of(nodes.totals))))


def _follow_gang(draft: Draft, from_jobs: bool) -> None:
    nodes, feedback, now = draft.nodes, draft.feedback, draft.now.timestamp()
    if draft.run.gang_objects:
        draft.apply(attempts.forget_objects(draft.run, feedback.removed_objects))
    if (gang := draft.run.gang) and gang.phase is GangPhase.RUNNING:
        lost = attempts.lost_members(draft.transitions)
        if from_jobs and len(attempts.members_of(nodes.by_name)) < gang.size:
            lost.append(("", NodeRecord(NodePhase.LOST)))  # Its Job is missing.
        change, first = attempts.follow(draft.run, gang, nodes, lost, feedback, now)
        draft.apply(change)
        if first:
            draft.apply(attempts.fail(draft.spec, draft.run, gang, first, nodes.by_name, now))
    if (gang := draft.run.gang) and gang.phase is GangPhase.RETRYING:
        progress, may_start = draft.progress, draft.may_start
        draft.apply(attempts.await_retry(draft.run, gang, progress, nodes, may_start, now))
    if gang := draft.run.gang:
        draft.apply(attempts.explain_failure(draft.run, gang, nodes.by_name))


def _may_begin_run(draft: Draft) -> bool:
    is_busy = draft.nodes.totals.in_maintenance or draft.run.gang_phase is GangPhase.RUNNING
    return draft.may_start and not is_busy


def _supersede(draft: Draft, new: triggers.NewRun) -> RunReport:
    report = report_of(draft.run, draft.transitions, draft.nodes, draft.now, superseded=True)
    stop = Reason.DEADLINE_EXCEEDED if _is_overdue(draft) else draft.progress.stop
    draft.transitions.clear()
    draft.apply(triggers.begin(new, draft.run, stop, draft.nodes, draft.now))
    return report


def _is_overdue(draft: Draft) -> bool:
    unfinished, now = draft.progress.unfinished, draft.now.timestamp()
    return ending.is_overdue(draft.spec, draft.run, unfinished, draft.nodes.totals, now)


def _tear_down(draft: Draft) -> None:
    """Ends the run for an abort or a missed deadline. Neither waits for a watch."""
    if not draft.run.is_open:
        return
    generation, progress = draft.owner.generation, draft.progress
    if draft.spec.abort and (progress.unfinished or draft.invalid or not progress.desired):
        draft.apply(ending.end(draft.run, Reason.ABORTED, generation, draft.now))
    elif _is_overdue(draft):
        draft.apply(ending.end(draft.run, Reason.DEADLINE_EXCEEDED, generation, draft.now))


def _note_feedback(draft: Draft) -> None:
    run, spec, feedback = draft.run, draft.spec, draft.feedback
    if feedback.checked and not draft.invalid:
        run = replace(run, checked=spec.template_hash)
    # The stored time was taken before its create was sent, and the interval counts from after.
    if spec.start_interval_seconds and feedback.last_create and run.last_start:
        run = replace(run, last_start=max(run.last_start, feedback.last_create))
    totals = draft.nodes.totals
    run = replace(run, control_plane_down=min(totals.control_plane_down, default=""))
    draft.apply(Change(replace(run, control_plane_at_work=frozenset(totals.control_plane_at_work))))


def _end_if_finished(draft: Draft) -> None:
    run, totals = draft.run, draft.nodes.totals
    is_valid = draft.feedback.checked and not draft.invalid
    if run.is_open and is_valid and not (totals.under_way or totals.deleted):
        reopens = draft.spec.reopens and not run.gang and draft.may_start
        progress, now = draft.progress, draft.now
        draft.apply(ending.end_if_finished(draft.owner, run, progress, totals, reopens, now))


def _strictest_hold(draft: Draft) -> tuple[Hold, list[str]]:
    """Returns that hold, and the first and last node in line if all that they lack is the lock."""
    feedback = draft.feedback
    holds = gates.holds(draft.run, draft.progress, draft.nodes, feedback, draft.now)
    hold = min(filter(None, holds), key=lambda each: each.room, default=_NO_HOLD)
    lacks_lock = hold.room and draft.spec.maintenance and not feedback.has_lock
    if lacks_lock and (names := gates.wanting_lock(draft.nodes.totals, draft.progress)):
        return without_lock(feedback.no_lock), names
    return hold, []


def _fill_slots(draft: Draft, slots: int) -> Filled:
    nodes = draft.nodes
    if slots and draft.progress.line and awaits_attempt(draft.spec, draft.run):
        change, in_the_way = attempts.begin(draft.run, draft.progress.line, nodes, draft.now)
        if change is None:
            return Filled(Change(draft.run), [], in_the_way, [])
        draft.apply(change)
    chosen = [nodes.by_name[turn.name] for turn in draft.progress.line[:slots]]
    filled = fill_slots(draft.run, chosen, nodes.policy, draft.now)
    draft.apply(filled.change)
    return filled


def _due_on_nodes(draft: Draft) -> tuple[list[Action], list[JobFacts], list[JobFacts]]:
    """Returns the actions that the nodes' states ask for, and the Jobs to delete and to adopt."""
    feedback, totals = draft.feedback, draft.nodes.totals
    states = totals.with_actions.values() if feedback.write_in <= 0 else ()
    may_act = feedback.allowed and feedback.retry_in <= 0
    actions = [action for state in states for action in state.actions if may_act][:MOST_WRITES]
    others = [a for a in actions if not (isinstance(a, WriteClaim) and a.takes_node)]
    if others != actions and not may_cordon(draft.spec, totals, draft.progress, draft.now):
        actions = others  # Those nodes soon go back to waiting.
    deletes = [job for state in states for job in state.deletes]
    return actions, deletes, [job for state in states for job in state.adopts]


def _needs_live_read(draft: Draft) -> bool:
    totals = draft.nodes.totals
    waits = draft.run.is_open or totals.under_way or totals.deleted
    for_deleted = any(state.needs_live_read for state in totals.deleted.values())
    return bool(totals.needs_live_read or for_deleted or (waits and not draft.feedback.caught_up))


def _deletes_owner(draft: Draft) -> bool:
    if not draft.invalid:
        expiry = ending.expiry_of(draft.spec, draft.run, draft.nodes.totals)
        return expiry is not None and expiry <= draft.now.timestamp()
    may_be_sound = draft.spec.writes_nodes and not draft.feedback.allowed
    if may_be_sound or not draft.feedback.remove_invalid:
        return False
    return draft.run.last_start is None and draft.nodes.children.newest_job() is None


def _wake(draft: Draft, hold: Hold) -> float | None:
    run, spec, totals, now = draft.run, draft.spec, draft.nodes.totals, draft.now.timestamp()
    waits = draft.feedback.write_in, draft.feedback.retry_in
    moments = [
        hold.until,
        ending.deadline_of(spec, run.start_time) if run.is_open else None,
        None if draft.invalid else ending.expiry_of(spec, run, totals),
        *(now + max(wait, 1e-3) for wait in waits if wait > 0),
        *(wake for wake, _ in totals.timers[:1]),
        *(state.wake for state in totals.deleted.values()),
    ]
    timers = [each for each in moments if each and each > now]
    if run.next_tick and not draft.invalid:  # It may be due already, if the run has just ended.
        may_begin = _may_begin_run(draft) and not run.is_open
        timers.append(schedule.next_tick_due(spec, run.next_tick, may_begin, now))
    return min(timers, default=None)
