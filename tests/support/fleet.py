"""A namespace, some nodes and a controller, for end-to-end tests."""

from contextlib import ExitStack

from api import API_VERSION, KIND
from controller import register
from kuberuntime import Manager
from tests.support.waiting import eventually

NODE_ANNOTATION = "workflow.k8s.io/node"


def job_template(image="busybox:1.37", job=None, **pod):
    """`job` has more fields for the JobSpec, and the keywords more for the PodSpec."""
    containers = [{"name": "main", "image": image, "command": ["true"]}]
    return {"spec": {**(job or {}), "template": {"spec": {"containers": containers, **pod}}}}


def node_of(job_or_pod):
    return job_or_pod.annotations.get(NODE_ANNOTATION)


def condition(status, kind):
    """The condition of this type, if it is true."""
    true = (each for each in status.get("conditions", ()) if each["status"] == "True")
    return next((each for each in true if each["type"] == kind), None)


class Fleet(ExitStack):
    def __init__(self, sandbox, client, namespace, nodes):
        super().__init__()
        self.sandbox, self.client, self.namespace, self.nodes = sandbox, client, namespace, nodes
        self.api = client.resource(API_VERSION, KIND)
        self.job_api = client.resource("batch/v1", "Job")
        self.pod_api = client.resource("v1", "Pod")
        self.node_api = client.resource("v1", "Node")

    def start_controller(self, *, client=None, clock=None, **options):
        """Runs one in this process, for this namespace, until the test ends or `.stop()`."""
        client = client or self.enter_context(self.sandbox.client())
        manager = Manager(client, "daemonsetjob", namespace=self.namespace, clock=clock)
        register(manager, **options)
        self.enter_context(manager).wait_for_sync(60)
        return manager

    def manifest(self, name="task", **spec):
        """Selects this test's nodes alone."""
        selector = {"matchLabels": self.nodes.labels}
        return {
            "apiVersion": API_VERSION,
            "kind": KIND,
            "metadata": {"name": name, "namespace": self.namespace},
            "spec": {"jobTemplate": job_template(), "nodeSelector": selector, **spec},
        }

    def create(self, name="task", **spec):
        return self.api.create(self.manifest(name, **spec))

    def edit(self, name="task", **spec):
        return self.api.patch(name, {"spec": spec}, self.namespace)

    def status(self, name="task"):
        return self.api.get(name, self.namespace)["status"]

    def wait(self, name="task", **expected):
        """Returns the status once it is about the latest spec and has these fields."""

        def reached():
            obj = self.api.get(name, self.namespace)
            status = obj["status"]
            assert status["observedGeneration"] == obj.generation, status
            assert {field: status.get(field) for field in expected} == expected, status
            return status

        return eventually(reached, timeout=90)

    def jobs(self):
        return self.job_api.list(self.namespace)

    def pods(self):
        return self.pod_api.list(self.namespace)

    def events(self, reason):
        events = self.client.resource("v1", "Event").list(self.namespace)
        return [
            event
            for event in events
            if event["involvedObject"]["kind"] == KIND and event["reason"] == reason
        ]

    def kubectl(self, *args, **options):
        return self.sandbox.kubectl("--namespace", self.namespace, *args, **options)
