"""What `create` and `run` ask the cluster before they create anything."""

from collections.abc import Iterable, Sequence
from typing import Any

import structlog

from daemonsetjob.client.lookup import CommandError, find_node
from kubeclient import ApiError, Client, Forbidden, Selector, can_i

log = structlog.get_logger("controller")

_HOSTNAME_LABEL = "kubernetes.io/hostname"
_ENFORCE_LABEL = "pod-security.kubernetes.io/enforce"


def select_nodes(client: Client, manifest: dict[str, Any], names: Sequence[str]) -> None:
    """Checks the nodes that the template names, and narrows `nodeSelector` to them.

    The template's affinity is what keeps the other nodes out. Alone, it has them count as skipped.
    """
    selector = manifest["spec"].get("nodeSelector", {})
    nodes = [find_node(client, name) for name in names]
    for node in nodes:
        if not Selector.from_spec(selector).matches(node.labels):
            raise CommandError(f"the node {node.name!r} does not match --selector")
    if nodes and all(_HOSTNAME_LABEL in node.labels for node in nodes):
        values = sorted({node.labels[_HOSTNAME_LABEL] for node in nodes})
        term = {"key": _HOSTNAME_LABEL, "operator": "In", "values": values}
        terms = [*selector.get("matchExpressions", ()), term]
        manifest["spec"]["nodeSelector"] = selector | {"matchExpressions": terms}


def check_pod_security(client: Client, manifest: dict[str, Any], namespace: str) -> None:
    """Admission accepts a Job whose Pods it will refuse, which leaves nodes stuck for minutes."""
    template = manifest["spec"]["jobTemplate"]["spec"]["template"]
    if may(client, "create", "pods", namespace):
        why_rejected = _dry_run(client, template, namespace)
    else:
        why_rejected = _by_label(client, template, namespace)
    if why_rejected:
        raise CommandError(
            f"Pod Security refuses the Pod in the namespace {namespace!r}. Choose another with -n, "
            f"or run: kubectl label --overwrite namespace {namespace} {_ENFORCE_LABEL}=privileged "
            f"({why_rejected})"
        )


def require(client: Client, rights: Iterable[tuple[str, str]], namespace: str) -> None:
    """`rights` are pairs of a verb and a resource."""
    if missing := [" ".join(right) for right in rights if not may(client, *right, namespace)]:
        raise CommandError(
            f"nothing was run: in the namespace {namespace!r}, you may not {', '.join(missing)}"
        )


def may(client: Client, verb: str, resource: str, namespace: str) -> bool:
    return can_i(client, verb, resource, "" if resource == "nodes" else namespace)


def _dry_run(client: Client, template: dict[str, Any], namespace: str) -> str:
    pod = {
        "metadata": template.get("metadata", {}) | {"generateName": "dry-run-"},
        "spec": template["spec"] | {"restartPolicy": "Never"},
    }
    try:
        client.resource("v1", "Pod").create(pod, namespace, dry_run=True)
    except ApiError as error:
        if "violates PodSecurity" in error.message:
            return error.message.partition("is forbidden: ")[2]
        if isinstance(error, Forbidden):  # A policy may treat the Job controller otherwise.
            log.warning("the server refused a dry run of the Pod", error=str(error))
    return ""


def _by_label(client: Client, template: dict[str, Any], namespace: str) -> str:
    try:
        level = client.resource("v1", "Namespace").get(namespace).labels.get(_ENFORCE_LABEL)
    except Forbidden:
        return ""
    refused = level == "restricted" or (level == "baseline" and template["spec"].get("hostPID"))
    return f"it enforces {level}" if refused else ""
