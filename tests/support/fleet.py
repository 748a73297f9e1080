"""A namespace, some nodes and a controller, for end-to-end tests."""

import uuid
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

from api import API_VERSION, KIND
from api.report import DaemonSetJobReport
from controller import register
from kubeclient import Invalid
from kuberuntime import Manager, evict
from kubesandbox import Outcome
from tests.support.commands import invoke
from tests.support.waiting import eventually
from workqueue import SystemClock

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


def outcome(status):
    """The phase of a run that has ended, and its reason."""
    return status["phase"], condition(status, status["phase"])["reason"]


def failed_nodes(status):
    """The reason of each."""
    return {each["name"]: each["reason"] for each in status.get("failedNodes", ())}


def ticking_in_an_hour():
    """Fields of a spec whose next tick has come once a test skips an hour ahead."""
    tick = datetime.now(UTC) + timedelta(hours=1)
    return {"schedule": f"{tick.minute} {tick.hour} * * *", "stuckTimeoutSeconds": 0}


class ShiftedClock(SystemClock):
    """Real time, but later.

    The server stamps new Jobs with the real time, so a long shift makes them look stuck at once.
    """

    def __init__(self, **shift):
        self.shift = timedelta(**shift)

    def now(self):
        return super().now() + self.shift


class Fleet(ExitStack):
    def __init__(self, sandbox, client, namespace, nodes):
        super().__init__()
        self.sandbox, self.client, self.namespace, self.nodes = sandbox, client, namespace, nodes
        self.api = client.resource(API_VERSION, KIND)
        self.job_api = client.resource("batch/v1", "Job")
        self.pod_api = client.resource("v1", "Pod")
        self.node_api = client.resource("v1", "Node")

    def start_controller(
        self, *, client=None, clock=None, namespace="own", idle_timeout=120, **options
    ):
        """Runs one in this process, for this namespace, until the test ends or `.stop()`."""
        client = client or self.enter_context(self.sandbox.client())
        namespace = self.namespace if namespace == "own" else namespace
        manager = Manager(
            client, "daemonsetjob", namespace=namespace, clock=clock, idle_timeout=idle_timeout
        )
        register(manager, **options)
        self.enter_context(manager).wait_for_sync(60)
        self.manager = manager
        return manager

    def catch_up(self):
        """Returns once the controller's caches hold everything that has happened so far."""
        for informer in self.manager.informers.informers:
            assert informer.catch_up().wait(60)

    def settle(self, name="task"):
        """Returns the status after a whole pass over everything that has happened so far."""
        self.catch_up()
        # A pass stores its status before it acts, so only the second proves the first is over.
        for _ in range(2):
            self.edit(name, metadata={"nudge": uuid.uuid4().hex})
            status = self.wait(name)
        return status

    def skip_ahead(self, name="task", **shift):
        """Moves the controller's `ShiftedClock` on, and has it look."""
        self.catch_up()
        self.manager.clock.shift += timedelta(**shift)
        return self.settle(name)

    def hold_pods(self, **outcome):
        """Pods run until `nodes.finish`."""
        self.nodes.behaviour = lambda _: Outcome(seconds=None, **outcome)

    def fail_on(self, *nodes):
        self.nodes.behaviour = lambda pod: Outcome(exit_code=3 if node_of(pod) in nodes else 0)

    def running_pods(self, count):
        def running():
            pods = [pod for pod in self.pods() if pod["status"]["phase"] == "Running"]
            return len(pods) == count and sorted(pods, key=lambda pod: pod["spec"]["nodeName"])

        return eventually(running)

    def evict(self, pod):
        evict(self.client, pod)

    def requests_of(self, client):
        """A list that grows by the verb of each request of this client."""
        verbs = []
        self.callback(client.add_observer(lambda verb, *_: verbs.append(verb)))
        return verbs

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

    def ended(self, name="task", run=1):
        """Returns the status once this run or a later one is over, whatever its outcome."""

        def over():
            status = self.wait(name)
            assert status.get("run", 0) >= run, status
            assert status["phase"] in ("Complete", "Failed"), status
            return status

        return eventually(over, timeout=90)

    def held(self, reason, name="task", **expected):
        """Returns the status once it waits for this reason. Fails at once if the run ends."""

        def waiting():
            status = self.wait(name)
            if status.get("completionTime"):
                pytest.fail(f"the run has ended, and does not wait for {reason}: {status}")
            assert status.get("waiting", {}).get("reason") == reason, status
            assert {field: status.get(field) for field in expected} == expected, status
            return status

        return eventually(waiting)

    def failures(self):
        """`failedNodes`, once each has its Pod's reason, which can come later than the Job's."""

        def explained():
            failed = self.status()["failedNodes"]
            return all(each["reason"] == "Error" for each in failed) and failed

        return eventually(explained)

    def jobs(self):
        return self.job_api.list(self.namespace)

    def job_uids(self):
        return {job.uid for job in self.jobs()}

    def job_nodes(self):
        return sorted(map(node_of, self.jobs()))

    def pods(self):
        return self.pod_api.list(self.namespace)

    def reports(self, name="task"):
        selector = f"kubernetes.io/DaemonSetJob={name}"
        found = self.client.resource(DaemonSetJobReport).list(
            self.namespace, label_selector=selector
        )
        return sorted(found, key=lambda piece: (piece.run, piece.piece))

    def reported_runs(self, name="task"):
        return {piece.run for piece in self.reports(name)}

    def events(self, reason):
        events = self.client.resource("v1", "Event").list(self.namespace)
        return [
            event
            for event in events
            if event["involvedObject"]["kind"] == KIND and event["reason"] == reason
        ]

    def kubectl(self, *args, **options):
        return self.sandbox.kubectl("--namespace", self.namespace, *args, **options)

    def command(self, *args):
        """Runs `daemonsetjob` in this namespace, and returns its exit code."""
        flags = ("--namespace", self.namespace)
        return invoke(args[0], *flags, *args[1:], kubeconfig=self.sandbox.kubeconfig).returncode

    def rerun(self, *flags):
        """Waits for the run, and returns the exit code."""
        return self.command("rerun", "task", *flags, "--wait", "--timeout=90s")

    def remove_jobs(self):
        """As a cleaner does. Returns once their Pods are gone too."""
        self.job_api.delete_collection(self.namespace, everything=True)
        eventually(lambda: not (self.jobs() or self.pods()))

    def deny(self, operation, resource, message):
        """Has admission refuse this namespace's writes. Returns a function that lifts the ban."""
        group = "admissionregistration.k8s.io/v1"
        policies = self.client.resource(group, "ValidatingAdmissionPolicy")
        bindings = self.client.resource(group, "ValidatingAdmissionPolicyBinding")
        name, rule = self.namespace, {"apiGroups": ["*"], "apiVersions": ["*"]}
        constraints = {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
            "resourceRules": [{**rule, "operations": [operation], "resources": [resource]}],
        }
        validations = [{"expression": "false", "message": message}]
        spec = {"matchConstraints": constraints, "validations": validations}
        policies.create({"metadata": {"name": name}, "spec": spec})
        spec = {"policyName": name, "validationActions": ["Deny"]}
        bindings.create({"metadata": {"name": name}, "spec": spec})
        lift = self.enter_context(ExitStack())
        lift.callback(policies.delete, name)
        lift.callback(bindings.delete, name)
        return lift.close


def is_refused(write):
    """Policies take effect a moment after they are stored. A dry run tells when."""
    try:
        write()
    except Invalid:
        return True
    return False
