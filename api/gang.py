"""What the schedulers and a gang's Pods are told."""

from typing import NamedTuple

RANK_VARIABLE, WORLD_SIZE_VARIABLE = "DSJ_RANK", "DSJ_WORLD_SIZE"
PEERS_FOLDER, PEERS_FILE = "/etc/daemonsetjob", "peers"


class Scheduler(NamedTuple):
    #: That of its PodGroup.
    api_version: str
    #: The name that its own Helm chart gives it.
    name: str
    #: Where in a Pod's metadata it looks for the PodGroup's name.
    field: str
    key: str


VOLCANO = "Volcano"
SCHEDULERS = {
    VOLCANO: Scheduler(
        "scheduling.volcano.sh/v1beta1", "volcano", "annotations", "scheduling.k8s.io/group-name"
    ),
    "Coscheduling": Scheduler(
        "scheduling.x-k8s.io/v1alpha1",
        "scheduler-plugins-scheduler",
        "labels",
        "scheduling.x-k8s.io/pod-group",
    ),
}
