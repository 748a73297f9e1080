"""`Drain` evicts the node's Pods in rounds, until none is left or its time is up."""

import math

from msgspec.structs import replace

from api.reasons import Reason
from api.spec import Drain, Maintenance
from controller.cache.facts import NodeFacts
from controller.maintenance import claim
from controller.maintenance.step import MaintenanceStep, go_on
from controller.nodes.actions import Action, Evict
from controller.nodes.machine import fail, with_time_taken
from controller.nodes.view import NodeView
from controller.store.records import NodePhase, NodeRecord


class DrainStep(MaintenanceStep):
    def is_enabled(self, settings: Maintenance) -> bool:
        return settings.drain is not None

    def act(self, node: NodeView, facts: NodeFacts, is_clear: bool) -> Action:
        return Evict(facts, claim.identity(node))

    def result(self, node: NodeView) -> NodeRecord | None:
        if (progress := claim.progress(node)) is None:
            return None
        if progress.remaining:
            is_blocked = progress.is_blocked or progress.at >= self.until(node)
            return fail(node, Reason.DRAIN_BLOCKED) if is_blocked else None
        if (step := node.record.resumes_at) is None:
            return go_on(node, drained=claim.cordons(node))
        record = replace(with_time_taken(node), drained=claim.cordons(node))
        return record.at_step(step, NodePhase.STARTING, math.ceil(node.now))

    def until(self, node: NodeView) -> float:
        return node.record.since + (node.settings.drain or Drain()).total_seconds

    def waits_for(self, node: NodeView) -> str:
        return progress.remaining if (progress := claim.progress(node)) else ""


DEFINITION = DrainStep()
