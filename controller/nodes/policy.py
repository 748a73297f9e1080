"""What a node's state takes from the spec and the run."""

import msgspec

from api.spec import OnSuccess, Spec
from api.status import GangPhase
from controller.nodes.eligibility import Placement


class Policy(msgspec.Struct, frozen=True):
    """Holds what is the same for all nodes. When it changes, every node is evaluated again."""

    #: The owner's key and UID.
    owner: str
    uid: str
    spec: Spec
    #: The settings that the nodes in maintenance began with.
    pinned: Spec
    #: That of the nodes which were in no maintenance.
    on_success: OnSuccess | None
    placement: Placement
    job_ttl: int | None
    invalid: bool

    run: int
    is_open: bool
    #: The run is open, and the spec lets Jobs begin.
    starts_nodes: bool
    #: A node that has begun its maintenance may go on to be cordoned.
    may_claim: bool
    #: The run has ended, and would go on for a node that can run.
    reopens: bool
    #: The run's outcome, if it is one that deletes unfinished Jobs.
    teardown: str
    #: The nodes that `skip` has left out of this run.
    skipped: frozenset[str]
    gang_phase: GangPhase | None
    gang_attempt: int

    # These are as in `Run`.
    base: int
    revision: str
    run_id: str
    only_from: int
    status_lost: bool
    control_plane_down: str
    control_plane_at_work: frozenset[str]

    # These are as in `Feedback`.
    caught_up: bool
    may_clean_up: bool
    process: int
    started: float
