"""Whether an eviction would fail a Job for good."""

import pytest

from kubeclient import Object
from kuberuntime._drain.jobs import why_eviction_fails

DISRUPTED = {"onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}


def policy(*rules):
    return {"podFailurePolicy": {"rules": [{"action": action, **rule} for action, rule in rules]}}


def codes(operator, *values):
    return {"onExitCodes": {"operator": operator, "values": list(values)}}


@pytest.mark.parametrize(
    ("spec", "status", "evictions", "why"),
    [
        ({"backoffLimit": 6}, {}, 1, ""),
        ({"backoffLimit": 0}, {}, 1, "backoffLimit is 0"),
        ({"backoffLimit": 2}, {"failed": 1}, 1, ""),
        ({"backoffLimit": 2}, {"failed": 1}, 2, "backoffLimit is 2"),
        ({"backoffLimit": 1}, {"uncountedTerminatedPods": {"failed": ["a"]}}, 1, "backoffLimit"),
        ({"backoffLimit": 1, "podReplacementPolicy": "Failed"}, {"terminating": 1}, 1, "backoff"),
        ({"backoffLimit": 0} | policy(("Ignore", DISRUPTED)), {}, 1, ""),
        ({"backoffLimit": 0} | policy(("Ignore", codes("In", 143))), {}, 1, "backoffLimit"),
        (policy(("FailJob", DISRUPTED)), {}, 1, "says FailJob"),
        (policy(("FailJob", codes("In", 42))), {}, 1, ""),
        (policy(("FailJob", codes("NotIn", 1))), {}, 1, "says FailJob"),
        (policy(("Ignore", DISRUPTED), ("FailJob", codes("In", 137))), {}, 1, ""),
        ({"backoffLimitPerIndex": 2}, {}, 1, ""),
        ({"backoffLimitPerIndex": 1}, {}, 1, "backoffLimitPerIndex is 1"),
    ],
)
def test_rules_of_the_job_controller(spec, status, evictions, why):
    job = {"metadata": {"name": "j"}, "spec": {"backoffLimit": 6} | spec, "status": status}
    notes = {"batch.kubernetes.io/job-index-failure-count": "1"}
    pod = Object.from_dict({"metadata": {"name": "p", "annotations": notes}})
    found = why_eviction_fails(Object.from_dict(job), pod, evictions)
    assert why in found
    assert bool(found) == bool(why)
