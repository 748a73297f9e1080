import pytest

from kubeinstall import Ref
from kubeinstall._readiness import readiness

KINDS = {
    "APIService": "apiregistration.k8s.io/v1",
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    "DaemonSetJob": "workflow.k8s.io/v1",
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


def state(kind, spec, status, metadata=None):
    ref = Ref.of(KINDS.get(kind, "apps/v1"), kind, "ns", "name")
    status = {"observedGeneration": 2} | status
    obj = {"metadata": {"generation": 2, **(metadata or {})}, "spec": spec, "status": status}
    return readiness(ref, obj).state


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
    ],
)
def test_the_status_decides_the_state(kind, spec, status, expected):
    assert state(kind, spec, status) == expected


def test_only_finished_work_keeps_its_state_while_it_is_deleted():
    deleting = {"deletionTimestamp": "2026-01-02T03:04:05Z"}
    assert state("Job", {}, having(Complete=True), deleting) == "ready"
    assert state("Job", {}, {}, deleting) == "gone"
    assert state("Deployment", {}, ROLLED_OUT, deleting) == "gone"
