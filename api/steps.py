"""The table of steps. The controller's `maintenance/steps/` has a module for each row."""

from enum import Enum, StrEnum, auto
from typing import Self


class NodeIs(Enum):
    """Says what maintenance has done to a node while it is in a step."""

    #: It is in service, and has no claim.
    UNCLAIMED = auto()
    #: It is claimed, and still in service.
    CLAIMED = auto()
    #: It is claimed and cordoned. A failure puts it back in service.
    CORDONED = auto()
    #: It is cordoned, and the script may have broken it. A failure leaves it cordoned.
    UNVERIFIED = auto()
    #: It is in service again, and still claimed.
    UNCORDONED = auto()


class Step(StrEnum):
    """Lists the steps of maintenance, in the order in which a node takes them."""

    CHECK = "Check", 1, NodeIs.UNCLAIMED
    PREPARE = "Prepare", 9, NodeIs.CLAIMED
    CORDON = "Cordon", 2, NodeIs.CORDONED
    DRAIN = "Drain", 3, NodeIs.CORDONED
    RUN = "Run", 4, NodeIs.UNVERIFIED
    REBOOT_CHECK = "RebootCheck", 10, NodeIs.UNVERIFIED
    REBOOT = "Reboot", 5, NodeIs.UNVERIFIED
    VERIFY = "Verify", 6, NodeIs.UNVERIFIED
    UNCORDON = "Uncordon", 7, NodeIs.UNCORDONED
    SETTLE = "Settle", 8, NodeIs.UNCORDONED
    CLEANUP = "Cleanup", 11, NodeIs.UNCORDONED

    #: What a node's record stores. A new row takes the next free code, wherever it stands.
    code: int
    node_is: NodeIs
    position: int

    def __new__(cls, value: str, code: int, node_is: NodeIs) -> Self:
        step = str.__new__(cls, value)
        step._value_, step.code, step.node_is = value, code, node_is
        step.position = len(cls.__members__)
        return step

    @property
    def is_cordoned(self) -> bool:
        return self.node_is in (NodeIs.CORDONED, NodeIs.UNVERIFIED)

    @property
    def is_unverified(self) -> bool:
        return self.node_is is NodeIs.UNVERIFIED

    @property
    def failure_reason(self) -> str:
        """Returns the reason for a failure of this step's command, such as `VerifyFailed`."""
        return f"{self}Failed"

    def is_before(self, other: "Step") -> bool:
        return self.position < other.position
