"""Tells whether a Job would run an evicted Pod again, by the rules of the Job controller."""

from typing import Any

from kubeclient import Object

_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
# How a container ends that an eviction has stopped: by SIGKILL, or by SIGTERM.
_SIGNALLED = {137, 143}


def why_eviction_fails(job: Object, pod: Object, evictions: int) -> str:
    """Returns why the Job fails for good if this many of its Pods are evicted, or ""."""
    spec, status = job["spec"], job["status"]
    for rule in (spec.get("podFailurePolicy") or {}).get("rules", ()):
        if _may_match(rule):
            if rule["action"] in ("FailJob", "FailIndex"):
                return f"its podFailurePolicy says {rule['action']}"
            if rule["action"] == "Count":
                break
            if "onPodConditions" in rule:  # An exit code is not known beforehand.
                return ""
    limit = spec.get("backoffLimitPerIndex")
    if limit is not None and int(pod.annotations.get(_INDEX_FAILURES, 0)) >= limit:
        return f"its backoffLimitPerIndex is {limit}"
    uncounted = (status.get("uncountedTerminatedPods") or {}).get("failed") or ()
    # Under the other policy, a Pod counts as failed as soon as it is deleted.
    terminating = (
        status.get("terminating", 0) if spec.get("podReplacementPolicy") == "Failed" else 0
    )
    if status.get("failed", 0) + len(uncounted) + terminating + evictions > spec["backoffLimit"]:
        return f"its backoffLimit is {spec['backoffLimit']}"
    return ""


def _may_match(rule: dict[str, Any]) -> bool:
    if codes := rule.get("onExitCodes"):
        listed = _SIGNALLED & set(codes["values"])
        return bool(listed) if codes["operator"] == "In" else listed != _SIGNALLED
    return any(
        (each["type"], each.get("status", "True")) == ("DisruptionTarget", "True")
        for each in rule.get("onPodConditions") or ()
    )
