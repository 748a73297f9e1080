import pytest

from kubeinstall import Ref
from kubeinstall._readiness import readiness

KINDS = {
    "APIService": "apiregistration.k8s.io/v1",
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    "DaemonSetJob": "workflow.k8s.io/v1",
    "Gateway": "gateway.networking.k8s.io/v1",
    "HTTPRoute": "gateway.networking.k8s.io/v1",
    "Job": "batch/v1",
    "PersistentVolumeClaim": "v1",
    "Pod": "v1",
    "Widget": "example.com/v1",
}
ROLLED_OUT = {"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1}
DAEMONS = {"desiredNumberScheduled": 2, "numberAvailable": 2, "updatedNumberScheduled": 1}
OLD = {"observedGeneration": 1}
CRON = {"schedule": "@daily"}
ON_DELETE = {"updateStrategy": {"type": "OnDelete"}}
PARTITIONED = {"updateStrategy": {"rollingUpdate": {"partition": 1}}}
NO_NODE = {"conditions": [{"type": "Complete", "status": "True", "reason": "NoMatchingNodes"}]}
ROUTE = {"parentRefs": [{"name": "edge"}]}
EDGE = {"parentRef": {"name": "edge"}}


def judge(kind, spec, status, metadata=None):
    ref = Ref.of(KINDS.get(kind, "apps/v1"), kind, "ns", "name")
    status = {"observedGeneration": 2} | status
    obj = {"metadata": {"generation": 2, **(metadata or {})}, "spec": spec, "status": status}
    return readiness(ref, obj | {"apiVersion": ref.api_version})


def state(*args):
    return judge(*args).state


def having(**conditions):
    return {"conditions": [{"type": k, "status": str(v)} for k, v in conditions.items()]}


def waiting(reason, restarts=0, among="containerStatuses"):
    return {
        among: [{"name": "a", "restartCount": restarts, "state": {"waiting": {"reason": reason}}}]
    }


@pytest.mark.parametrize(
    ("kind", "spec", "status", "expected"),
    [
        ("CustomResourceDefinition", {}, having(Established=False), "pending"),
        ("CustomResourceDefinition", {}, having(Established=True), "ready"),
        ("Deployment", {}, ROLLED_OUT, "ready"),
        ("Deployment", {}, ROLLED_OUT | OLD, "pending"),
        ("Deployment", {}, ROLLED_OUT | {"replicas": 2}, "pending"),
        ("Deployment", {}, ROLLED_OUT | {"updatedReplicas": 0}, "pending"),
        ("Deployment", {"replicas": 0}, {}, "ready"),
        ("StatefulSet", {}, ROLLED_OUT | {"updatedReplicas": 0}, "pending"),
        ("StatefulSet", PARTITIONED, ROLLED_OUT | {"updatedReplicas": 0}, "ready"),
        ("StatefulSet", ON_DELETE, ROLLED_OUT | {"updatedReplicas": 0}, "ready"),
        ("DaemonSet", {}, DAEMONS, "pending"),
        ("DaemonSet", ON_DELETE, DAEMONS, "ready"),
        ("Job", {}, having(Complete=False), "pending"),
        ("Job", {}, having(FailureTarget=True), "failed"),
        ("Job", {"suspend": True}, {}, "pending"),
        ("DaemonSetJob", {}, {}, "pending"),
        ("DaemonSetJob", {}, having(Complete=True), "ready"),
        ("DaemonSetJob", {}, having(Complete=True) | OLD, "pending"),
        ("DaemonSetJob", {}, having(Failed=True), "failed"),
        ("DaemonSetJob", {}, having(Failed=True) | OLD, "pending"),
        ("DaemonSetJob", CRON, {}, "ready"),
        ("DaemonSetJob", CRON, {"observedGeneration": -1}, "pending"),
        ("DaemonSetJob", CRON, having(Reconciling=True), "pending"),
        ("DaemonSetJob", CRON, having(Failed=True), "failed"),
        ("DaemonSetJob", {"suspend": True}, {}, "ready"),
        ("Pod", {}, {"phase": "Running"}, "pending"),
        ("Pod", {}, {"phase": "Succeeded"} | having(Ready=False), "ready"),
        ("Pod", {}, {"phase": "Failed"}, "failed"),
        ("PersistentVolumeClaim", {}, {"phase": "Pending"}, "pending"),
        ("PersistentVolumeClaim", {}, {"phase": "Bound"}, "ready"),
        ("APIService", {}, {}, "pending"),
        ("APIService", {}, having(Available=True), "ready"),
        ("Pod", {}, waiting("CrashLoopBackOff", 2), "pending"),
        ("Pod", {}, waiting("CrashLoopBackOff", 3), "failed"),
        ("Pod", {}, waiting("CrashLoopBackOff", 3, "initContainerStatuses"), "failed"),
        ("Pod", {}, waiting("ImagePullBackOff"), "pending"),
        ("Pod", {}, waiting("InvalidImageName"), "failed"),
        ("Widget", {}, {}, "ready"),
        ("Widget", "odd", {"conditions": ["odd", {"type": []}]}, "ready"),
        ("Widget", {}, having(Ready=False), "pending"),
        ("Widget", {}, having(Ready=True) | OLD, "pending"),
        ("Widget", {}, {"conditions": [{"type": "Ready", "status": "True"} | OLD]}, "pending"),
        ("Widget", {}, having(Ready=True, Reconciling=True), "pending"),
        ("Widget", {}, having(Available=False), "pending"),
        ("Widget", {}, having(Stalled=True), "failed"),
        ("Widget", {}, having(Succeeded=False), "failed"),
        ("Widget", {}, having(Succeeded="Unknown"), "pending"),
        ("Widget", {}, having(Degraded=True), "pending"),
        ("Widget", {}, having(Ready=True, Degraded=True), "ready"),
        ("Widget", {}, having(Ready=True, Synced=False), "pending"),
        ("Widget", {}, having(Stalled=False, Degraded=False, Paused=False), "ready"),
        ("Widget", {}, {"members": [having(Ready=False) | OLD, "odd"]}, "ready"),
        ("Gateway", {}, having(Accepted="Unknown"), "pending"),
        ("Gateway", {}, having(Accepted=True, Programmed=True), "ready"),
        ("Gateway", {}, {"listeners": [having(Accepted=True, Conflicted=False)]}, "ready"),
        ("HTTPRoute", ROUTE, {}, "pending"),
        ("HTTPRoute", ROUTE, {"parents": [EDGE | having(Accepted=True)]}, "ready"),
        ("HTTPRoute", {}, {"parents": [EDGE | having(Accepted=False)]}, "ready"),
        ("DaemonSetJob", {}, NO_NODE, "failed"),
        ("DaemonSetJob", CRON, NO_NODE, "ready"),
    ],
)
def test_the_status_decides_the_state(kind, spec, status, expected):
    assert state(kind, spec, status) == expected


def saying(condition, status, **fields):
    return {"conditions": [{"type": condition, "status": status, "message": "no", **fields}]}


@pytest.mark.parametrize(
    ("status", "detail"),
    [
        (saying("Accepted", "False", reason="Invalid"), "Invalid: no"),
        (saying("Programmed", "False"), "no"),
        (saying("Accepted", "False", **OLD), "its controller has not seen it yet"),
        ({"listeners": [{"name": "web"} | saying("Conflicted", "True")]}, "listeners[web]: no"),
        ({"parents": [EDGE | saying("ResolvedRefs", "False")]}, "parents[edge]: no"),
        (
            {"parents": [EDGE | saying("Accepted", "True", **OLD)]},
            "parents[edge]: its controller has not seen it yet",
        ),
        (
            {"ancestors": [{"ancestorRef": {"name": "edge"}} | saying("Accepted", "False")]},
            "ancestors[edge]: no",
        ),
    ],
)
def test_a_refused_object_is_pending_with_its_controllers_message(status, detail):
    verdict = judge("Widget", ROUTE, status)
    assert (verdict.state, verdict.detail) == ("pending", detail)


def test_only_finished_work_keeps_its_state_while_it_is_deleted():
    deleting = {"deletionTimestamp": "2026-01-02T03:04:05Z"}
    assert state("Job", {}, having(Complete=True), deleting) == "ready"
    assert state("Job", {}, {}, deleting) == "gone"
    assert state("Deployment", {}, ROLLED_OUT, deleting) == "gone"
