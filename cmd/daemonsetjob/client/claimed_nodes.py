"""Lists the nodes that are claimed for maintenance, from the Nodes alone."""

import time
from collections.abc import Collection
from typing import Literal

import msgspec

from api.claim import UNREADABLE, Claim, read_claim
from api.labels import CLAIM_ANNOTATION
from api.steps import Step
from kubeclient import Client

#: How long `delete` gives the controller to put back the nodes on which nothing has run.
PUT_BACK_SECONDS = 5.0
_POLL_SECONDS = 0.2


class ClaimedNode(msgspec.Struct, frozen=True, rename="camel"):
    """A node and its claim. An unreadable claim has a reason, but no owner and no step."""

    node: str
    cordoned: bool
    #: `namespace/name`.
    owner: str = ""
    #: None if that is not known.
    owner_exists: bool | None = None
    step: Step | Literal[""] = ""
    reason: str = ""
    message: str = ""

    @property
    def out_of_service(self) -> bool:
        """Whether the claim keeps it cordoned. In a later step, a cordon is someone else's."""
        return bool(self.cordoned and self.step and self.step.is_cordoned)

    @property
    def stays(self) -> bool:
        """Whether the claim outlasts its owner, even with a controller at work."""
        return bool(self.reason or (self.step and self.step.is_unverified))


def claimed_nodes(client: Client) -> list[ClaimedNode]:
    """Returns them by name. Only metadata is read, since a fleet's whole Nodes are large."""
    api = client.resource("v1", "Node")
    claims = {
        node.name: claim
        for node in api.list(metadata_only=True, managed_fields=False)
        if (claim := read_claim(node.annotations))
    }
    if not claims:
        return []
    cordoned = {
        node.name for node in api.list(field_selector="spec.unschedulable=true", metadata_only=True)
    }
    return [_row(name, claims[name], name in cordoned) for name in sorted(claims)]


def left_by(
    client: Client, owners: Collection[str], attended: Collection[str]
) -> list[ClaimedNode]:
    """Returns the claims that these deleted owners leave.

    It waits for a controller to put back the nodes of those that are `attended`. So the answer is
    what happened, also when a step begins at the last moment or the controller does not act.
    """
    deadline = time.monotonic() + PUT_BACK_SECONDS
    while True:
        left = [each for each in claimed_nodes(client) if each.owner in owners]
        due = any(n.owner in attended and n.out_of_service and not n.stays for n in left)
        if not due or time.monotonic() >= deadline:
            return left
        time.sleep(_POLL_SECONDS)


def _row(node: str, claim: Claim, cordoned: bool) -> ClaimedNode:
    if claim is UNREADABLE:
        message = f"the annotation {CLAIM_ANNOTATION} is damaged, or of a later release"
        return ClaimedNode(node, cordoned, reason=claim.reason, message=message)
    step = claim.step
    return ClaimedNode(node, cordoned, claim.owner, None, step, claim.reason, claim.message)
