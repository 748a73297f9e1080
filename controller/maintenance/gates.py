"""What maintenance adds to the gates of a run, and what the run notes for its nodes' sake."""

from datetime import datetime

from msgspec.structs import replace

from api.reasons import Reason
from api.spec import Maintenance, Spec
from api.status import Waiting
from api.validation import scaled
from api.windows import next_opening
from controller.decision import Change, Hold
from controller.nodes.policy import Policy
from controller.nodes.progress import Progress
from controller.nodes.table import NodeTable
from controller.nodes.totals import Totals, some_of
from controller.store.pinned import pin, settings_of
from controller.store.run import Run


def settings_changed(policy: Policy, totals: Totals) -> Hold | None:
    """Holds new nodes back after an edit, since one set of settings is pinned at a time."""
    is_edited = totals.in_maintenance and policy.pinned != settings_of(policy.spec)
    return Hold(Reason.SETTINGS_CHANGED) if is_edited else None


def too_many_unavailable(settings: Maintenance, totals: Totals, progress: Progress) -> Hold | None:
    if progress.stage_number == 0:
        return None  # These were left out of service. Were they held, none could be repaired.
    count, limit = len(totals.unavailable), _max_unavailable(settings, totals, progress)
    for room, turn in enumerate(progress.line[: int(progress.max_parallel)]):
        count += 0 if turn.name in totals.unavailable else 1
        if count > limit:
            message = (
                f"maintenance.maxUnavailable is {limit}, and these nodes are unready or cordoned: "
                f"{some_of(totals.unavailable)}"
            )
            return Hold(Reason.NODES_UNAVAILABLE, room, message=message)
    return None


def one_of_control_plane(nodes: NodeTable, progress: Progress) -> Hold | None:
    """Ends a pass's starts before a second control-plane node. The next pass goes past that."""
    line = (
        nodes.by_name[t.name].observed.node for t in progress.line[: int(progress.max_parallel)]
    )
    places = [place for place, node in enumerate(line) if node and node.is_control_plane]
    return Hold(Reason.NODES_UNAVAILABLE, room=places[1]) if len(places) > 1 else None


def without_lock(why: Waiting | None) -> Hold:
    """Returns the hold of nodes that await the lock. It is asked for once the others are open."""
    return Hold(Reason(why.reason), message=why.message) if why else Hold(Reason.LOCK)


def may_cordon(spec: Spec, totals: Totals, progress: Progress, now: datetime) -> bool:
    """Says whether the nodes that have begun may still be taken out. `Check` can take any time."""
    if spec.windows and next_opening(spec.windows, spec.time_zone, now) > now:
        return False
    lacks_slot = totals.down_after_turn and totals.slots_held > progress.max_parallel
    limit = _max_unavailable(spec.maintenance or Maintenance(), totals, progress)
    return not lacks_slot and len(totals.unavailable) <= limit


def keep_settings(run: Run, policy: Policy, totals: Totals, is_stopped: bool) -> Change:
    """Pins the settings while a node is in maintenance, and stops those not claimed yet."""
    if any(state.record.in_step for state in totals.in_maintenance.values()):
        return Change(replace(run, pinned=run.pinned or pin(policy.spec), stopped=is_stopped))
    is_current = run.pinned and run.is_open and policy.pinned == settings_of(policy.spec)
    pinned = run.pinned if totals.in_maintenance or is_current else ""
    return Change(replace(run, pinned=pinned, stopped=False))


def _max_unavailable(settings: Maintenance, totals: Totals, progress: Progress) -> float:
    if settings.max_unavailable is None:
        return max(totals.matching // 3, progress.max_parallel)
    return max(1, scaled(settings.max_unavailable, totals.matching, round_up=False))
