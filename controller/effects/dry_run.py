"""Asks the server by dry run whether it would accept a Job."""

import re
from typing import Any

from kubeclient import AlreadyExists, ApiError, BadRequest, Cancellation, Invalid, Resource

_ROOT = "spec.jobTemplate"
# A policy can answer with any code and any cause, so only its message tells it from validation.
# Policies come and go, so theirs is no final answer.
_POLICY = re.compile(r"admission webhook|ValidatingAdmissionPolicy")


def check_template(jobs: Resource, job: dict[str, Any], cancel: Cancellation | None = None) -> str:
    """Returns what is wrong with the template, if anything. Raises if the server would not say."""
    try:
        jobs.create(job, dry_run=True, field_validation="Strict", cancel=cancel)
    except AlreadyExists:
        pass  # Validation comes before the store.
    except (BadRequest, Invalid) as error:
        if _POLICY.search(error.message):
            raise
        return _in_our_terms(error)
    return ""


def check_admission(jobs: Resource, pods: Resource, job: dict[str, Any]) -> str:
    """Returns why the server would reject this Job or its Pod right now, if it would."""
    name, namespace = job["metadata"]["name"], job["metadata"]["namespace"]
    template, uid = job["spec"]["template"], job["metadata"]["ownerReferences"][0]["uid"]
    # A policy may refuse Pods that have no controller. Nothing looks the UID up in a dry run.
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid, "controller": True}
    kept = {key: template["metadata"][key] for key in ("labels", "annotations")}
    pod = {"metadata": {"name": name, "ownerReferences": [owner], **kept}, "spec": template["spec"]}
    for resource, body in ((jobs, job), (pods, pod)):
        try:
            resource.create(body, namespace, dry_run=True)
        except ApiError as error:
            return f"The server refuses the {resource.kind}: {error}"
    return ""


def _in_our_terms(error: ApiError) -> str:
    """Names the template's fields, which the user wrote, where the server names the Job's."""
    if causes := [cause for cause in error.causes if cause.field]:
        return "; ".join(dict.fromkeys(f"{_ROOT}.{each.field}: {each.message}" for each in causes))
    if unknown := re.findall(r'unknown field "((?:[^"\\]|\\.)*)"', error.message):
        return "; ".join(f"{_ROOT}.{path}: unknown field" for path in unknown)
    return f"{_ROOT}: {error.message.rpartition('cannot be handled as a Job: ')[2]}"
