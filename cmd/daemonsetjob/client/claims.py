"""`release`: puts back the nodes that a DaemonSetJob has claimed, with or without a controller."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from api import labels
from api.claim import claim_patch, read_claim
from api.reasons import Reason
from api.steps import Step
from controller.explain import NodeFacts, node_facts, pod_facts
from daemonsetjob.client.lookup import CommandError, daemonset_jobs, find_node
from kubeclient import Client, Forbidden, NotFound, Object, UnknownKind
from kuberuntime import Drainer, EventRecorder, retry_on_conflict


def release(
    client: Client, namespace: str, name: str, nodes: Sequence[str], *, force: bool
) -> Iterator[NodeFacts]:
    """Yields each node as it is then. Without `force`, it releases none if any is still at work."""
    key, api = f"{namespace}/{name}", client.resource("v1", "Node")

    def claimed(node: str) -> Object:
        obj = find_node(client, node)
        if not (facts := node_facts(obj)).claim or facts.claim.owner != key:
            holder = f"; {facts.claim.owner} has" if facts.claim else ""
            raise CommandError(f"{key} has not claimed the node {node!r}{holder}")
        if not force and (why := _still_at_work(client, namespace, name, facts)):
            raise CommandError(f"the node {node!r} {why}; --force releases it all the same")
        return obj

    def put_back(node: str) -> NodeFacts:
        obj = claimed(node)
        claim = read_claim(obj.annotations)
        was_drained = claim and claim.step.is_cordoned and not claim.reason
        if was_drained:
            _reattach(client, node)
        patch = claim_patch(obj, None)
        patch["metadata"]["resourceVersion"] = obj.resource_version
        released = api.patch(node, patch)
        recorder.normal(released, Reason.RELEASED, f"Released from the DaemonSetJob {key}")
        if claim and claim.cleanup:
            why = claim.why_no_cleanup("the node was released")
            recorder.warning(released, Reason.CLEANUP_SKIPPED, why)
        if was_drained:  # The controller may have detached another Pod meanwhile.
            _reattach(client, node)
        return node_facts(released)

    if not nodes:
        claims = {each.name: read_claim(each.annotations) for each in api.list(metadata_only=True)}
        nodes = [node for node, claim in claims.items() if claim and claim.owner == key]
    for node in nodes:
        claimed(node)
    recorder = EventRecorder(client, "daemonsetjob")
    recorder.start()
    try:
        yield from (retry_on_conflict(partial(put_back, node)) for node in dict.fromkeys(nodes))
    finally:
        recorder.stop()


def _reattach(client: Client, node: str) -> None:
    with suppress(Forbidden):  # The controller does it too, once it sees the release.
        Drainer(client).reattach(node)


def _still_at_work(client: Client, namespace: str, name: str, node: NodeFacts) -> str:
    claim = node.claim
    if claim is None or not claim.step.is_unverified:
        return ""
    selector = f"{labels.OWNER_LABEL}={labels.owner_label(name)}"
    for pod in map(
        pod_facts, client.resource("v1", "Pod").list(namespace, label_selector=selector)
    ):
        had_ended = pod.deleted and not pod.disruption  # It is only being cleaned up.
        if pod.live and not had_ended and pod.node == node.name:
            return f"still has the Pod {pod.name}"
    is_back = node.ready and node.boot_id != claim.boot_id
    if claim.step is Step.REBOOT and claim.reason in ("", Reason.OWNER_DELETED) and not is_back:
        return "has not come back from its reboot"
    if not claim.reason:  # Its next Job may be made at any moment.
        with suppress(NotFound, UnknownKind):
            daemonset_jobs(client).get(name, namespace)
            return f"is in the step {claim.step}"
    return ""
