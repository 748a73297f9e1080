"""Which stage each node belongs to."""

from collections import Counter

from msgspec.structs import replace

from api.labels import fingerprint
from api.status import NodeStatus
from api.validation import scaled
from controller.nodes.state import NodeState
from controller.planner.rollout import Judged, Rollout
from controller.store.records import NodePhase
from kubeclient import Selector


def assign_stages(rollout: Rollout) -> None:
    """Gives new nodes their stage, and fills the room that a node has left in one.

    An edit of the stages' selectors or sizes assigns every node anew.
    """
    stages, run = rollout.spec.stages, rollout.run
    if not (stages and run.is_open) or rollout.inputs.problems:
        return
    layout = fingerprint([(stage.node_selector, stage.nodes) for stage in stages])
    is_edited = layout != run.stages
    if not is_edited and _occupancy(rollout) == rollout.assigned:
        return
    rollout.update(stages=layout, furthest_stage=0 if is_edited else run.furthest_stage)
    nodes = {name: each for name, each in rollout.nodes.items() if each.id and each.state.status}
    names = sorted(nodes, key=lambda name: (_preference(nodes[name]), name))
    chosen = {name: 0 if is_edited else _kept_stage(rollout, nodes[name].state) for name in names}
    proving = {name for name in names if not nodes[name].state.record.not_needed}

    def is_free(name: str, number: int) -> bool:
        waits = nodes[name].state.record.phase is NodePhase.PENDING
        return name in proving and (not chosen[name] or (chosen[name] > number and waits))

    for number, stage in enumerate(stages, 1):
        selector = Selector.from_spec(stage.node_selector)
        matching = [name for name in names if selector.matches(nodes[name].labels)]
        if stage.nodes is None:
            chosen |= {name: number for name in matching if not chosen[name]}
        elif number >= rollout.run.furthest_stage:
            room = scaled(stage.nodes, len(matching), round_up=True)
            room -= sum(chosen[name] == number for name in proving)
            free = [name for name in matching if is_free(name, number)]
            chosen |= dict.fromkeys(free[: max(0, room)], number)
    for name, number in chosen.items():
        record = nodes[name].state.record
        if record.stage != (number := number or len(stages) + 1):
            rollout.put(name, replace(record, stage=number))
    rollout.assigned = _occupancy(rollout)


def _occupancy(rollout: Rollout) -> tuple[Counter[int], set[str]]:
    return rollout.summary.members.copy(), set(rollout.summary.blocked)


def _kept_stage(rollout: Rollout, state: NodeState) -> int:
    """Zero for a node that cannot run, and should leave its place to one that can."""
    number, stages = state.record.stage, rollout.spec.stages
    if not max(1, rollout.run.furthest_stage) <= number <= len(stages):
        return number
    has_left = state.status == NodeStatus.SKIPPED and not state.holds_stage
    cannot = has_left or (state.passed_over and not state.is_claimed)
    return 0 if cannot and stages[number - 1].nodes is not None else number


def _preference(node: Judged) -> tuple[bool, bool, bool, bool, str]:
    """A stage with few places takes nodes that have begun, and then those that can."""
    state = node.state
    cannot = state.status == NodeStatus.SKIPPED or state.excluded
    has_begun = state.record.phase is not NodePhase.PENDING or (state.is_claimed and not cannot)
    return not has_begun, cannot, state.passed_over, state.record.goes_last, state.group.domain
