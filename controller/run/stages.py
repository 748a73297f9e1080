"""Which stage each node belongs to."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from api.labels import fingerprint
from api.spec import Stage
from api.status import NodeStatus
from api.validation import scaled
from controller.decision import Change
from controller.nodes.state import NodeState
from controller.nodes.table import Entry
from controller.nodes.totals import Totals
from controller.store.records import NodePhase
from controller.store.run import Run
from kubeclient import Selector


def assign_stages(
    stages: Sequence[Stage], run: Run, entries: Mapping[str, Entry], totals: Totals
) -> Change | None:
    """Gives new nodes their stage, and fills the room that a node has left in one.

    An edit of the stages' selectors or sizes assigns every node anew.
    """
    layout = fingerprint([(stage.node_selector, stage.nodes) for stage in stages])
    is_edited = layout != run.stages
    if not is_edited and occupancy_of(totals) == run.occupancy:
        return None
    furthest = 0 if is_edited else run.furthest_stage
    labels = {
        name: each.observed.node.labels for name, each in entries.items() if each.observed.node
    }
    states = {name: entries[name].state for name in labels if entries[name].state.status}
    names = sorted(states, key=lambda name: (_preference(states[name]), name))
    chosen = {n: 0 if is_edited else _kept_stage(stages, furthest, states[n]) for n in names}
    proving = {name for name in names if not states[name].record.not_needed}

    def is_free(name: str, number: int) -> bool:
        waits = states[name].record.phase is NodePhase.PENDING
        return name in proving and (not chosen[name] or (chosen[name] > number and waits))

    for number, stage in enumerate(stages, 1):
        selector = Selector.from_spec(stage.node_selector)
        matching = [name for name in names if selector.matches(labels[name])]
        if stage.nodes is None:
            chosen |= {name: number for name in matching if not chosen[name]}
        elif number >= furthest:
            room = scaled(stage.nodes, len(matching), round_up=True)
            room -= sum(1 for name in proving if chosen[name] == number)
            free = [name for name in matching if is_free(name, number)]
            chosen |= dict.fromkeys(free[: max(0, room)], number)
    records = {n: replace(states[n].record, stage=chosen[n] or len(stages) + 1) for n in names}
    moved = {name: record for name, record in records.items() if record != states[name].record}
    return Change(replace(run, stages=layout, furthest_stage=furthest), records=moved)


def occupancy_of(totals: Totals) -> object:
    """Returns a value that changes whenever a stage may have gained or lost a node."""
    return totals.members.copy(), set(totals.blocked)


def _kept_stage(stages: Sequence[Stage], furthest: int, state: NodeState) -> int:
    """Returns zero for a node that cannot run, and should leave its place to one that can."""
    number = state.record.stage
    if not max(1, furthest) <= number <= len(stages):
        return number
    has_left = state.status is NodeStatus.SKIPPED and not state.holds_stage
    cannot = has_left or (state.passed_over and not state.is_claimed)
    return 0 if cannot and stages[number - 1].nodes is not None else number


def _preference(state: NodeState) -> tuple[bool, bool, bool, bool, str]:
    """Sorts the nodes for a stage with few places: those that have begun, then those that can."""
    cannot = state.status is NodeStatus.SKIPPED or state.excluded
    has_begun = state.record.phase is not NodePhase.PENDING or (state.is_claimed and not cannot)
    return not has_begun, cannot, state.passed_over, state.record.goes_last, state.group.domain
