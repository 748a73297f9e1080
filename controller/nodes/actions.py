"""The writes that a node's state can ask for. The status is stored before any of them is made."""

import msgspec

from api.claim import Claim
from api.spec import Maintenance, OnSuccess
from api.steps import Step
from controller.cache.facts import JobFacts, NodeFacts


class Start(msgspec.Struct, frozen=True):
    """Creates a Job. The Job of a step of maintenance is created suspended."""

    node: NodeFacts
    run: int
    attempt: int
    step: Step | None = None
    #: In a gang, one more than the node's rank.
    member: int = 0


class Resume(msgspec.Struct, frozen=True):
    """Lets a step's Job run, now that the status says it exists.

    So a Job that no controller has seen has not run, and one that has run is never made again.
    """

    job: JobFacts


class WriteClaim(msgspec.Struct, frozen=True):
    """Brings the Node's claim up to date. Only `Prepare` and `Cordon` make a new one."""

    node: NodeFacts
    claim: Claim
    settings: Maintenance
    #: The step's Job has yet to be made.
    awaits_job: bool = False

    @property
    def takes_node(self) -> bool:
        """Says whether the write begins something that the gates must still allow."""
        is_new = self.node.claim is None
        return self.claim.step is Step.CORDON or (self.claim.step is Step.PREPARE and is_new)


class EndClaim(msgspec.Struct, frozen=True):
    """Puts the node back or, if it may be broken, notes in its claim why it stays out."""

    node: NodeFacts
    reason: str
    message: str
    #: The step at which a rerun goes on, if that is further than the claim says.
    step: Step | None = None
    reboots_by_job: bool = False
    #: No script has begun on the node, so it is put back even from `Run`.
    untouched: bool = False
    #: Why its `Cleanup` failed. Empty if that succeeded, and None if it has not run.
    cleanup_failure: str | None = None


class Evict(msgspec.Struct, frozen=True):
    """Makes one round of evictions. `of` names the drain, as in `StepProgress`."""

    node: NodeFacts
    of: tuple[int, ...]


class AwaitRecovery(msgspec.Struct, frozen=True):
    """Looks once at the workloads that ran on the node. `of` is as in `StepProgress`."""

    node: NodeFacts
    of: tuple[int, ...]


class ApplyOnSuccess(msgspec.Struct, frozen=True):
    node: NodeFacts
    changes: OnSuccess


NodeAction = WriteClaim | EndClaim | Evict | AwaitRecovery | ApplyOnSuccess
Action = Start | Resume | NodeAction
