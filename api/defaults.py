"""The defaults of the Job template. Those of the other fields are on `Spec`."""

import copy
from typing import Any

import msgspec

from api.template import read_template
from api.types import DaemonSetJob


def with_defaults(dsj: DaemonSetJob) -> DaemonSetJob:
    """Fills in `job_spec`. `spec` stays as stored, so that a new default is no new revision."""
    try:
        read_template(dsj.spec.job_template)
    except msgspec.ValidationError:
        return dsj  # Validation says what is wrong.
    job = copy.deepcopy(dsj.spec.job_template["spec"])
    defaults = {"completions": 1, "parallelism": 1, "podReplacementPolicy": "Failed"}
    pod = job["template"]["spec"]
    pod["restartPolicy"] = pod.get("restartPolicy") or "Never"
    # A limit of 0 would come before that of any index, and would kill a restarted container.
    if job.get("backoffLimitPerIndex") is None and pod["restartPolicy"] != "OnFailure":
        defaults["backoffLimit"] = 0
    job |= {field: value for field, value in defaults.items() if job.get(field) is None}
    # So a container that fails leaves the end of its log in its Pod's status, for the report.
    for container in containers_of(pod):
        if not container.get("terminationMessagePolicy"):
            container["terminationMessagePolicy"] = "FallbackToLogsOnError"
    return msgspec.structs.replace(dsj, job_spec=job)


def containers_of(pod: dict[str, Any]) -> list[dict[str, Any]]:
    return [*(pod.get("initContainers") or ()), *(pod.get("containers") or ())]
