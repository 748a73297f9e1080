"""Real helm on the chart, and the controller run as the chart's Deployment would run it."""

import base64
import json
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import yaml

from api.crd import definitions
from kubesandbox import Sandbox, SimulatedNodes
from tests.support.commands import ControllerProcess, background, environment
from tests.support.docs import ROOT, code_blocks
from tests.support.fleet import Fleet
from tests.support.waiting import eventually

CHART = ROOT / "charts/daemonsetjob"
RELEASE = "daemonsetjob"

# Longer than any test, so that load cannot cost a leader its Lease. Tests move a replica's clock.
LEASE_SECONDS, RENEW_SECONDS = 3600, 2400
LONG_LEASE = {"leaseDuration": f"{LEASE_SECONDS}s", "renewDeadline": f"{RENEW_SECONDS}s"}


def shell_environment(home, kubeconfig=None):
    """Keeps helm and kubectl away from the developer's own settings and caches."""
    inherited = {k: v for k, v in environment(kubeconfig).items() if not k.startswith("HELM_")}
    folders = ("HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR")
    return inherited | dict.fromkeys(folders, str(home)) | {"KUBERC": "off"}


def helm(*args, values=None, kubeconfig=None, check=True):
    with tempfile.TemporaryDirectory(prefix="helm-") as home:
        result = subprocess.run(
            [Sandbox().program("helm"), *args, *(["--values=-"] if values else [])],
            input=json.dumps(values or {}),
            capture_output=True,
            encoding="utf-8",
            env=shell_environment(home, kubeconfig),
            timeout=240,
        )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def run_documented(sandbox, home, words, more=""):
    """Runs the block of docs/operators/operations.md that has these words."""
    folders = [str(sandbox.program(name).parent) for name in ("helm", "kubectl")]
    env = shell_environment(home, sandbox.kubeconfig)
    env["PATH"] = os.pathsep.join([*folders, env["PATH"]])
    [block] = [each for each in code_blocks("docs/operators/operations.md", "sh") if words in each]
    argv = ["bash", "-e", "-o", "pipefail", "-c", f"{block.strip()} {more}"]
    result = subprocess.run(argv, cwd=ROOT, env=env, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def render(values=None, *, release=RELEASE, namespace="system"):
    text = helm("template", release, CHART, "--namespace", namespace, values=values).stdout
    return [manifest for manifest in yaml.safe_load_all(text) if manifest]


def of_kind(manifests, *kinds):
    return [manifest for manifest in manifests if manifest["kind"] in kinds]


def grants(roles):
    """Each (group, resource, verb) that these roles allow."""
    return {
        (group, resource, verb)
        for role in roles
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def is_allowed(client, user, group, resource, verb, namespace="", name=""):
    resource, _, subresource = resource.partition("/")
    wanted = {"group": group, "resource": resource, "subresource": subresource, "verb": verb}
    spec = {"user": user, "resourceAttributes": {**wanted, "namespace": namespace, "name": name}}
    reviews = client.resource("authorization.k8s.io/v1", "SubjectAccessReview")
    return reviews.create({"spec": spec})["status"]["allowed"]


class Request(NamedTuple):
    group: str
    resource: str
    verb: str
    dry_run: bool
    code: int | None  # None when it has only been received.


class AuditedSandbox(Sandbox):
    """Has the CRD, and records what ServiceAccounts ask of it."""

    def __init__(self, folder):
        self._audit_log = folder / "audit.log"
        rules = [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}]
        policy = folder / "audit-policy.json"
        policy.write_text(
            json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules})
        )
        super().__init__(
            apiserver_flags=[
                f"--audit-policy-file={policy}",
                f"--audit-log-path={self._audit_log}",
            ],
            manifests=definitions(),
        )

    def requests_with(self, token):
        """In the order of arrival. A request is logged before it is handled."""
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        requests = {}
        for line in self._audit_log.read_text().split("\n")[:-1]:
            if claims["jti"] in line:
                entry = json.loads(line)
                target = entry.get("objectRef", {"resource": entry["requestURI"]})
                requests[entry["auditID"]] = Request(
                    target.get("apiGroup", ""),
                    "/".join(filter(None, [target["resource"], target.get("subresource")])),
                    entry["verb"],
                    "dryRun=" in entry["requestURI"],
                    entry.get("responseStatus", {}).get("code"),
                )
        return list(requests.values())


class Replica(ControllerProcess):
    """`Installation.start_replica` sets `folder`, `sandbox` and `token`."""

    @property
    def identity(self):
        return self.until(lambda: self.logged("campaigning for the Lease"))[0]["identity"]

    def requests(self, resource=None, *verbs):
        return [
            each
            for each in self.sandbox.requests_with(self.token)
            if resource in (None, each.resource) and (not verbs or each.verb in verbs)
        ]

    def writes(self):
        """All that it tried to change, but the Lease."""
        reads = ("get", "list", "watch")
        return [r for r in self.requests() if r.verb not in reads and r.resource != "leases"]

    def advance_clock(self, seconds):
        clock = self.folder / "clock"
        os.truncate(clock, clock.stat().st_size + seconds)

    def wait_until_working(self):
        self.until(lambda: self.logged("workers started"))


class Installation(ExitStack):
    """The chart in a namespace of its own, and a fleet in another for it to manage."""

    def __init__(self, sandbox):
        super().__init__()
        self.sandbox = sandbox

    def install(
        self,
        *,
        single_namespace=True,
        controller=None,
        retry_period="200ms",
        with_maintenance=False,
        **values,
    ):
        """With no replicas: simulated nodes run no container, so `start_replica` does."""
        self.client = self.enter_context(self.sandbox.client())
        self.namespace, work = self.new_namespace(), self.new_namespace()
        nodes = self.enter_context(SimulatedNodes(self.sandbox, prefix=work, labels={"for": work}))
        self.fleet = self.enter_context(Fleet(self.sandbox, self.client, work, nodes))
        values |= {
            "replicaCount": 0,
            "controller": {"namespace": work if single_namespace else "", **(controller or {})},
            "leaderElection": {**LONG_LEASE, "retryPeriod": retry_period},
            "maintenance": {"namespaces": [work] * with_maintenance},
        }
        self._helm("install", RELEASE, CHART, "--skip-crds", values=values)
        self.callback(self._helm, "uninstall", RELEASE)
        self.manifests = render(values, namespace=self.namespace)
        deployment = self.client.resource("apps/v1", "Deployment").get(RELEASE, self.namespace)
        self.pod = deployment["spec"]["template"]["spec"]
        [self.container] = self.pod["containers"]
        self.user = f"system:serviceaccount:{self.namespace}:{self.pod['serviceAccountName']}"
        # The authorizer learns of each role a moment after it is stored.
        eventually(
            lambda: (
                self.may("", "nodes", "list")
                and self.may("batch", "jobs", "list", work)
                and self.may("coordination.k8s.io", "leases", "create", self.namespace)
            )
        )
        return self.fleet

    def new_namespace(self):
        name = self.sandbox.create_namespace(f"test-{uuid.uuid4().hex[:8]}")
        self.callback(self.sandbox.delete_namespace, name)
        return name

    def may(self, *request, **options):
        return is_allowed(self.client, self.user, *request, **options)

    def holder(self):
        leases = self.client.resource("coordination.k8s.io/v1", "Lease")
        return leases.get(RELEASE, self.namespace)["spec"].get("holderIdentity")

    def start_replica(self, server=None):
        """Runs the Deployment's own arguments and environment with a token of its account.

        One argument is added, which overrides the chart's `--listen` with a free loopback port.
        See container.py for the rest.
        """
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="replica-")))
        token = self.sandbox.service_account_token(self.namespace, self.pod["serviceAccountName"])
        (folder / "token").write_text(token)
        (folder / "namespace").write_text(self.namespace)
        (folder / "clock").touch()
        shutil.copy(self.sandbox.ca_file, folder / "ca.crt")
        address = urlsplit(server or self.sandbox.server)
        env = {
            "KUBECONFIG": None,
            "HOME": folder,
            "KUBERNETES_SERVICE_HOST": address.hostname,
            "KUBERNETES_SERVICE_PORT": address.port,
            "CONTAINER_FOLDER": folder,
            **{variable["name"]: variable["value"] for variable in self.container.get("env", ())},
        }
        launcher = ["-P", Path(__file__).with_name("container.py")]
        args = [*launcher, *self.container["args"], "--listen=127.0.0.1:0"]
        replica = self.enter_context(
            background(*args, command=sys.executable, env=env, kind=Replica)
        )
        replica.folder, replica.sandbox, replica.token = folder, self.sandbox, token
        return replica

    def start_leader(self, server=None):
        leader = self.start_replica(server)
        leader.wait_until_working()
        return leader

    def start_standby(self):
        """Returns once it is ready and watches the Lease."""
        standby = self.start_replica()
        standby.until(lambda: any(each.code == 200 for each in standby.requests("leases", "watch")))
        standby.wait_until_ready()
        return standby

    def _helm(self, *args, **options):
        helm(*args, "--namespace", self.namespace, kubeconfig=self.sandbox.kubeconfig, **options)


@contextmanager
def audited_sandbox():
    with (
        tempfile.TemporaryDirectory(prefix="audit-") as folder,
        AuditedSandbox(Path(folder)) as sandbox,
    ):
        yield sandbox
