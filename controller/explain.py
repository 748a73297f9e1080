"""All that the command line asks of the controller, so that both give the same answers."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from api.status import Status
from api.types import DaemonSetJob
from controller import decide
from controller.cache.cluster import Cluster
from controller.cache.facts import JobFacts, NodeFacts, PodFacts
from controller.cache.informers import Informers
from controller.cache.transforms import job_facts, node_facts, pod_facts
from controller.decision import Feedback
from controller.effects.dry_run import check_template
from controller.handler.validate import specimen_of
from controller.maintenance.effects.control import blocking_pods, is_script, new_drainer
from controller.maintenance.step import steps_of
from controller.nodes.causes import describe_failure
from controller.nodes.eligibility import Placement, placement
from controller.nodes.table import Entry
from controller.run.draft import Draft
from controller.run.load import load
from controller.store import decode
from controller.store.records import FINISHED, NodePhase, NodeRecord
from controller.store.run import Run
from kubeclient import Client

__all__ = [
    "FINISHED",
    "Cluster",
    "Entry",
    "Explanation",
    "Informers",
    "JobFacts",
    "NodeFacts",
    "NodePhase",
    "NodeRecord",
    "PodFacts",
    "blocking_pods",
    "decode",
    "describe_failure",
    "is_script",
    "job_facts",
    "new_drainer",
    "next_run",
    "node_facts",
    "placement",
    "pod_facts",
    "present_run",
    "steps_of",
    "template_problems",
]


class Explanation(NamedTuple):
    owner: DaemonSetJob
    run: Run
    #: The nodes that are part of the run, or have something of it on them, by name.
    nodes: Mapping[str, Entry]
    #: How many nodes have failed, with those that are deleted.
    failed: int
    placement: Placement
    now: float


def present_run(owner: DaemonSetJob, cluster: Cluster, problems: str, now: datetime) -> Explanation:
    """Evaluates the nodes as the controller would now, and decides nothing."""
    return _explanation(_observe(owner, cluster, problems, now))


def next_run(owner: DaemonSetJob, nodes: dict[str, NodeFacts], now: datetime) -> Explanation:
    """Returns the run once the spec's triggers have acted. A tick would run every node afresh."""
    spec = replace(owner.spec, suspend=False, abort=False, schedule="")
    owner = replace(owner, spec=spec, status=Status() if owner.spec.schedule else owner.status)
    draft = _observe(owner, Cluster(nodes), "", now)
    decide.begin_run(draft)
    if draft.run.held:  # It would wait for the nodes in maintenance, and then run them all.
        return next_run(replace(owner, status=Status()), nodes, now)
    decide.assign_stages(draft)
    return _explanation(draft)


def template_problems(client: Client, owner: DaemonSetJob) -> str:
    return check_template(client.resource("batch/v1", "Job"), specimen_of(owner))


def _observe(owner: DaemonSetJob, cluster: Cluster, problems: str, now: datetime) -> Draft:
    # The command's caches are never caught up: a Job that they lack may well exist.
    chooses, feedback = placement(owner.spec), Feedback(problems=problems, caught_up=False)
    return decide.evaluate_nodes(*load(cluster.track(owner, chooses), chooses), feedback, now)


def _explanation(draft: Draft) -> Explanation:
    nodes, failed, now = draft.nodes, draft.progress.failed, draft.now.timestamp()
    return Explanation(draft.owner, draft.run, nodes.by_name, failed, nodes.placement, now)
