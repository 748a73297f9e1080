"""Manifests and small helpers for the installer's tests."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from kubeclient import Cancellation, Client, NotFound
from kubeinstall import Status
from tests.support.waiting import eventually

CRD = ("apiextensions.k8s.io/v1", "CustomResourceDefinition")
OWNER = {"app": "shop"}
NOWHERE = {"kubesandbox/group": "no-node-has-this"}


def unique(prefix):
    return f"{prefix}-{os.urandom(4).hex()}"


def manifest(api_version, kind, name, metadata=None, **fields):
    metadata = {"name": name, **(metadata or {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def config_map(name, metadata=None, **data):
    return manifest("v1", "ConfigMap", name, metadata, data=data)


def pod_template(name, on, image="app:1", **spec):
    spec = {"nodeSelector": on, "containers": [{"name": "main", "image": image}], **spec}
    return {"metadata": {"labels": {"run": name}}, "spec": spec}


def job(name, on=NOWHERE, image="app:1", metadata=None, **spec):
    template = pod_template(name, on, image, restartPolicy="Never")
    spec = {"backoffLimit": 0, "template": template, **spec}
    return manifest("batch/v1", "Job", name, metadata, spec=spec)


def workload(kind, name, on=NOWHERE, image="app:1", **spec):
    selector = {"matchLabels": {"run": name}}
    spec = {"selector": selector, "template": pod_template(name, on, image), **spec}
    return manifest("apps/v1", kind, name, spec=spec)


def with_condition(**condition):
    return {"status": {"conditions": [condition]}}


def crd(group, kind="Widget", scope="Namespaced", plural=None, version="v1"):
    plural = plural or f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": scope,
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    return manifest(*CRD, f"{plural}.{group}", spec=spec)


def actions(outcomes):
    return {outcome.ref.name: outcome.action for outcome in outcomes}


def find(client, api_version, kind, name, namespace=None):
    with suppress(NotFound):
        return client.resource(api_version, kind).get(name, namespace)
    return None


class News(list):
    """A progress callback that keeps what it is told."""

    def __call__(self, event):
        self.append(event)

    def waits_for(self, name, detail=""):
        return any(
            isinstance(event, Status)
            and (event.ref.name, event.state) == (name, "pending")
            and detail in event.detail
            for event in list(self)
        )


def confined_client(sandbox, namespace, *resources, verbs=("*",)):
    """For an account with rights to these resources of one namespace, and no others."""
    rule = (f"--verb={','.join(verbs)}", f"--resource={','.join(resources)}")
    sandbox.kubectl("-n", namespace, "create", "role", "confined", *rule)
    binding = ("--role=confined", f"--serviceaccount={namespace}:default")
    sandbox.kubectl("-n", namespace, "create", "rolebinding", "confined", *binding)
    account = f"--as=system:serviceaccount:{namespace}:default"
    question = ("auth", "can-i", "get", resources[0], "-n", namespace, account)
    eventually(lambda: sandbox.kubectl(*question, check=False).returncode == 0)
    token = sandbox.service_account_token(namespace, "default")
    return Client.from_config(sandbox.write_kubeconfig(token=token))


@contextmanager
def in_background(work):
    """Yields the future of `work(cancel)`, and cancels the work at the end of the block."""
    cancel = Cancellation()
    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(work, cancel)
        finally:
            cancel.cancel()
