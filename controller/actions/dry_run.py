"""The server's judgement of a template, by dry run."""

import re
from typing import Any

from api.types import DaemonSetJob
from controller.actions.job_builder import JobBuilder
from controller.cache.facts import Trigger
from kubeclient import AlreadyExists, ApiError, BadRequest, Cancellation, Invalid, Resource

_ROOT = "spec.jobTemplate"
# Policies deny with 400 or 422 too. They come and go, so their verdict is asked for again.
_POLICY = re.compile(r"admission webhook|ValidatingAdmissionPolicy")


def check_template(jobs: Resource, owner: DaemonSetJob, cancel: Cancellation | None = None) -> str:
    """What is wrong with the template, if anything. Raises if the server would not say."""
    try:
        specimen = JobBuilder(owner, Trigger(base=0)).specimen()
        jobs.create(specimen, dry_run=True, field_validation="Strict", cancel=cancel)
    except AlreadyExists:
        pass  # Validation comes before the store.
    except (BadRequest, Invalid) as error:
        if _POLICY.search(error.message):
            raise
        return _in_our_terms(error)
    return ""


def check_admission(jobs: Resource, pods: Resource, job: dict[str, Any]) -> str:
    """Why the server would refuse this Job or its Pod right now. Empty if it would not."""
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
    """The server names the Job's fields; the user wrote the template's."""
    if causes := [cause for cause in error.causes if cause.field]:
        return "; ".join(dict.fromkeys(f"{_ROOT}.{each.field}: {each.message}" for each in causes))
    if unknown := re.findall(r'unknown field "((?:[^"\\]|\\.)*)"', error.message):
        return "; ".join(f"{_ROOT}.{path}: unknown field" for path in unknown)
    return f"{_ROOT}: {error.message.rpartition('cannot be handled as a Job: ')[2]}"
