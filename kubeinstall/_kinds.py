"""What the installer knows about particular kinds, and how it finds one on the server."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from kubeclient import Cancellation, Client, NotFound, Object, Resource, UnknownKind
from kubeinstall._model import GroupKind, Ref

T = TypeVar("T")

ADMISSION = "admissionregistration.k8s.io"

NAMESPACE = ("", "Namespace")
SECRET = ("", "Secret")
CLAIM = ("", "PersistentVolumeClaim")
SERVICE = ("", "Service")
POD = ("", "Pod")
JOB = ("batch", "Job")
API_SERVICE = ("apiregistration.k8s.io", "APIService")
CRD = ("apiextensions.k8s.io", "CustomResourceDefinition")
DAEMONSETJOB = ("workflow.k8s.io", "DaemonSetJob")
WORKLOADS = {("apps", kind) for kind in ("DaemonSet", "Deployment", "ReplicaSet", "StatefulSet")}

# Deleting one of these takes data or other objects with it.
PROTECTED = frozenset({NAMESPACE, CRD, ("", "PersistentVolume"), CLAIM})

_RBAC = "rbac.authorization.k8s.io"
_FIRST = (
    NAMESPACE,
    CRD,
    ("scheduling.k8s.io", "PriorityClass"),
    ("node.k8s.io", "RuntimeClass"),
    ("storage.k8s.io", "StorageClass"),
    ("networking.k8s.io", "IngressClass"),
    ("networking.k8s.io", "NetworkPolicy"),
    ("", "ResourceQuota"),
    ("", "LimitRange"),
    ("", "ServiceAccount"),
    SECRET,
    ("", "ConfigMap"),
    ("", "PersistentVolume"),
    CLAIM,
    (_RBAC, "ClusterRole"),
    (_RBAC, "Role"),
    (_RBAC, "ClusterRoleBinding"),
    (_RBAC, "RoleBinding"),
    SERVICE,
    POD,
    ("", "ReplicationController"),
    ("apps", "ReplicaSet"),
    ("apps", "DaemonSet"),
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
    ("autoscaling", "HorizontalPodAutoscaler"),
    ("policy", "PodDisruptionBudget"),
    JOB,
    ("batch", "CronJob"),
    ("networking.k8s.io", "Ingress"),
    API_SERVICE,
)
# Every other kind goes between. A webhook whose server is not up yet would refuse what follows it.
_LAST = (
    (ADMISSION, "MutatingAdmissionPolicy"),
    (ADMISSION, "MutatingAdmissionPolicyBinding"),
    (ADMISSION, "ValidatingAdmissionPolicy"),
    (ADMISSION, "ValidatingAdmissionPolicyBinding"),
    (ADMISSION, "MutatingWebhookConfiguration"),
    (ADMISSION, "ValidatingWebhookConfiguration"),
)
_RANKS = {kind: rank for rank, kind in enumerate(_FIRST, -len(_FIRST))}
_RANKS |= {kind: rank for rank, kind in enumerate(_LAST, 1)}


def stages(items: Iterable[T], ref: Callable[[T], Ref]) -> list[list[T]]:
    """One list for each kind, in dependency order. Unranked kinds keep the order given."""
    by_kind: dict[GroupKind, list[T]] = {}
    for item in items:
        by_kind.setdefault(ref(item).group_kind, []).append(item)
    return [by_kind[kind] for kind in sorted(by_kind, key=lambda kind: _RANKS.get(kind, 0))]


def follows_jobs(kind: GroupKind) -> bool:
    return _RANKS.get(kind, 0) > _RANKS[JOB]


def precedes_pods(kind: GroupKind) -> bool:
    return _RANKS.get(kind, 0) < _RANKS[SERVICE]


def extended_groups(refs: Iterable[Ref]) -> set[str]:
    """The API groups of the CRDs and APIServices among these, which are named after them."""
    return {ref.name.partition(".")[2] for ref in refs if ref.group_kind in (CRD, API_SERVICE)}


def served(client: Client, ref: Ref, cancel: Cancellation) -> Resource | None:
    try:
        return client.resource(ref.api_version, ref.kind, cancel=cancel)
    except UnknownKind:
        return None


def in_every_version(client: Client, ref: Ref, cancel: Cancellation) -> Iterator[Resource]:
    """The recorded version first. An object outlives the API version in which it was applied."""
    if resource := served(client, ref, cancel):
        yield resource
    try:
        group = json.loads(client.request("GET", f"/apis/{ref.group}", cancel=cancel))
    except NotFound:
        return
    for version in (each["version"] for each in group.get("versions") or ()):
        if resource := served(client, replace(ref, version=version), cancel):
            yield resource


def fetch(resource: Resource, ref: Ref, cancel: Cancellation) -> Object | None:
    try:
        return resource.get(ref.name, ref.namespace, cancel=cancel)
    except NotFound:
        return None
