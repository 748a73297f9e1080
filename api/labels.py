"""The names, labels and hashes that are stored in clusters. None of them may ever change."""

import hashlib
import json

API_VERSION = "workflow.k8s.io/v1"
KIND = "DaemonSetJob"
CRD_ANNOTATIONS = {
    "api-approved.kubernetes.io": "unapproved, the group is kept from the Go controller"
}

OWNER_LABEL = "kubernetes.io/DaemonSetJob"
REVISION_ANNOTATION = "workflow.k8s.io/jobspec-md5"
NODE_ANNOTATION = "workflow.k8s.io/node"
NODE_UID_ANNOTATION = "workflow.k8s.io/node-uid"
RUN_ANNOTATION = "workflow.k8s.io/run"
ATTEMPT_ANNOTATION = "workflow.k8s.io/attempt"
BASE_RUN_ANNOTATION = "workflow.k8s.io/base-run"
RUN_ID_ANNOTATION = "workflow.k8s.io/run-id"
RERUN_ID_ANNOTATION = "workflow.k8s.io/rerun-id"
TICK_ANNOTATION = "workflow.k8s.io/tick"
STEP_ANNOTATION = "workflow.k8s.io/step"
#: On a step's Job, which is made suspended, until the status has recorded that it exists.
UNRECORDED_ANNOTATION = "workflow.k8s.io/unrecorded"
#: On the Job of a gang's member, and the label that its Service selects the Pod by.
RANK_ANNOTATION = "workflow.k8s.io/rank"
GANG_SIZE_ANNOTATION = "workflow.k8s.io/gang-size"
GANG_LABEL = "workflow.k8s.io/gang"
#: On a gang's Service, ConfigMap and PodGroup.
MEMBERS_ANNOTATION = "workflow.k8s.io/members-md5"
#: On a report, beside the owner's label.
OWNER_UID_LABEL = "workflow.k8s.io/owner-uid"
RUN_LABEL = "workflow.k8s.io/run"
#: On the Pod of a `Check` whose template keeps its output out of the status and the reports.
PRIVATE_OUTPUT_ANNOTATION = "workflow.k8s.io/private-output"
#: On a DaemonSetJob: the UID that a controller saw it with, and what `rerun` last asked for.
SEEN_ANNOTATION = "workflow.k8s.io/seen"
RERUN_ANNOTATION = "workflow.k8s.io/rerun"
#: On a DaemonSetJob: the nodes that `skip` has left out of a run.
SKIP_ANNOTATION = "workflow.k8s.io/skip"
#: On a Node.
CLAIM_ANNOTATION = "workflow.k8s.io/maintenance"
#: In the Pods that reboot a node.
BOOT_ID_VARIABLE = "DSJ_BOOT_ID"

_LONGEST = 63
_DIGEST = 10
# Leaves room for the "-<index>" that an Indexed Job adds to make its Pods' host names.
_LONGEST_JOB = 57


def fingerprint(value: object) -> str:
    """Returns the MD5 of canonical JSON, which has sorted keys, no spaces and UTF-8."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()


def owner_label(name: str) -> str:
    return name if len(name) <= _LONGEST else _with_digest(name, name, _LONGEST)


def job_name(
    owner: str, owner_uid: str, node: str, node_uid: str, run: int, attempt: int, step: str = "Run"
) -> str:
    readable = f"{owner[:24].rstrip('.-')}-{node}".replace(".", "-")
    identity = f"{owner_uid}/{node_uid}/{run}/{attempt}"
    if step != "Run":
        readable, identity = f"{readable}-{step.lower()}", f"{identity}/{step}"
    return _with_digest(readable, identity, _LONGEST_JOB)


def report_name(owner: str, owner_uid: str, run: int, piece: int) -> str:
    return f"{_with_digest(owner, owner_uid, _LONGEST)}-{run}-{piece}"


def gang_name(owner: str, owner_uid: str, run: int, attempt: int) -> str:
    """Names an attempt's objects. A Service's name must begin with a letter, and have no dot."""
    readable = f"gang-{owner[:24]}".replace(".", "-")
    return _with_digest(readable, f"{owner_uid}/{run}/{attempt}", _LONGEST)


def approval(stage: str, owner_uid: str, run: int) -> dict[str, str]:
    """Returns the annotation that lets a stage begin. On a copy, it approves nothing."""
    return {f"approved.workflow.k8s.io/{stage}": f"{owner_uid}/{run}"}


def _with_digest(readable: str, identity: str, longest: int) -> str:
    digest = hashlib.sha256(identity.encode()).hexdigest()[:_DIGEST]
    return f"{readable[: longest - _DIGEST - 1].rstrip('.-')}-{digest}"
