"""Which nodes are next in line, and how many the spec lets run or fail."""

from collections.abc import Sequence

from api.spec import Stage
from controller.nodes.state import Group
from controller.nodes.totals import Turn
from controller.planner.rollout import Rollout


def stage_number(rollout: Rollout) -> int:
    unfinished = (stage for stage, nodes in rollout.summary.unfinished.items() if nodes)
    return min(unfinished, default=len(rollout.spec.stages) + 1)


def present_stage(rollout: Rollout) -> Stage | None:
    """None while it is the turn of the nodes that no stage took."""
    stages = rollout.spec.stages
    return stages[n - 1] if stages and 0 < (n := stage_number(rollout)) <= len(stages) else None


def next_in_line(rollout: Rollout) -> Sequence[Turn]:
    """The ready nodes of the present stage and topology domain."""
    summary, stage, domain = rollout.summary, stage_number(rollout), rollout.run.domain
    first = min((each for each in summary.ready if each.stage == stage), default=None)
    if first is None or not rollout.spec.topology_key:
        return summary.ready[first] if first else ()
    present = None if domain is None else Group(stage, first.goes_last, domain)
    is_busy = summary.under_way or summary.slots_held > summary.out_of_service
    if not (is_busy or (present and (present in summary.ready or summary.delayed[present]))):
        present = first
    return summary.ready.get(present, ()) if present else ()


def max_parallel(rollout: Rollout) -> float:
    limit = rollout.scaled_limit(rollout.spec.max_parallel, max(1, rollout.desired), round_up=True)
    if stage := present_stage(rollout):
        members = max(1, rollout.summary.members[stage_number(rollout)])
        return min(limit, rollout.scaled_limit(stage.max_parallel, members, round_up=True))
    return limit


def max_unavailable(rollout: Rollout) -> float:
    settings, matching = rollout.spec.maintenance, rollout.summary.matching
    if settings and settings.max_unavailable is not None:
        return max(1, rollout.scaled_limit(settings.max_unavailable, matching, round_up=False))
    return max(matching // 3, max_parallel(rollout))


def failures_left(rollout: Rollout) -> float:
    """Below zero once the failure budget is exceeded."""
    budget = rollout.scaled_limit(rollout.spec.failure_budget, rollout.desired, round_up=False)
    return budget - rollout.failed_in_run
