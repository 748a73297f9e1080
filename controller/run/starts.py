"""Gives the free slots to the nodes that are next in line."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from controller.cache.facts import JobFacts
from controller.decision import Change
from controller.maintenance import resume
from controller.nodes.actions import Start
from controller.nodes.policy import Policy
from controller.nodes.table import Entry
from controller.store.pinned import pin
from controller.store.records import NodePhase
from controller.store.run import Run

# A start is repeated once. If this process is stopped in turn, few should be stored and unsent.
_MOST_REPEATS = 16


class Filled(NamedTuple):
    change: Change
    starts: list[Start]
    #: The finished Jobs that must go before their nodes can start.
    deletes: list[JobFacts]
    #: The nodes whose start another process had stored, so that their Job may have come and gone.
    repeated: list[str]


def fill_slots(run: Run, chosen: Iterable[Entry], policy: Policy, now: datetime) -> Filled:
    """Starts each node. A start that made no Job is sent again under its name, with no write."""
    spec, records, starts, deletes, repeated = policy.spec, {}, [], [], list[str]()
    for observed, state, _ in chosen:
        node, record = observed.node, state.record
        if spec.stages:
            run = replace(run, furthest_stage=max(run.furthest_stage, state.group.stage))
        if spec.topology_key:
            run = replace(run, domain=state.group.domain)
        if node and spec.maintenance:
            run = replace(run, last_start=now, pinned=run.pinned or pin(spec))
            seconds = now.timestamp()
            records[node.name] = resume.begin(record, node.claim, spec.maintenance, policy, seconds)
        elif jobs := [job for job in observed.jobs if not job.gone]:
            deletes += [job for job in jobs if job.owner_uid]
        elif node and len(repeated) < _MOST_REPEATS:
            is_new = record.phase is not NodePhase.STARTING
            if is_new or spec.start_interval_seconds:
                retries = run.retries + (1 if record.phase is NodePhase.RETRYING else 0)
                run = replace(run, last_start=now, retries=retries)
            if is_new:
                record = replace(record, attempts=record.attempts + 1, run=run.number)
            elif record.process != policy.process:
                record = replace(record, repeated=True)
                repeated.append(node.name)
            records[node.name] = replace(record, phase=NodePhase.STARTING, process=policy.process)
            starts.append(Start(node, record.run, record.attempts, member=record.member))
    return Filled(Change(run, records=records), starts, deletes, repeated)
