"""The example controllers, on a real control plane."""

import hashlib
import json
import os
import runpy
import shutil
import sys
import threading

import psutil
import pytest

from informers import InformerFactory
from kubeclient import Client, Unauthorized
from kuberuntime import Manager
from kubesandbox import FaultProxy, Sandbox
from tests.support.docs import ROOT
from tests.support.runtime import config_map, deployment, running
from tests.support.waiting import eventually

EXAMPLES = ROOT / "examples"


class Workload:
    """One input for each example, and what the examples should make of it."""

    def __init__(self, client, namespace):
        self.namespace = namespace
        self.deployments = client.resource("apps/v1", "Deployment")
        self.config_maps = client.resource("v1", "ConfigMap")

    def change(self, version):
        self.version = version
        settings = config_map("settings", {"version": version}, labels={"checksum": "true"})
        self.config_maps.apply(settings, self.namespace, field_manager="test")
        self.deployments.apply(deployment("web", version), self.namespace, field_manager="test")

    def tamper(self):
        self.config_maps.delete("web-images", self.namespace)

    def converge(self):
        checksum = hashlib.sha256(json.dumps({"version": self.version}).encode()).hexdigest()

        def converged():
            found = {obj.name: obj for obj in self.config_maps.list(self.namespace)}
            assert found.get("web-images", {}).get("data") == {"main": self.version}
            assert found["settings"].annotations.get("example.com/checksum") == checksum
            return True

        eventually(converged, timeout=120)


def test_examples_run_beside_an_authors_own_controller_and_api_modules(
    kube_sandbox, kube_client, kube_namespace, tmp_path
):
    (tmp_path / "api").mkdir()
    for own in ("api/__init__.py", "controller.py"):
        (tmp_path / own).write_text("raise SystemExit(f'the library imported {__name__}')")
    kubeconfig = kube_sandbox.write_kubeconfig(namespace=kube_namespace)

    def run(name):
        shutil.copy(EXAMPLES / name, tmp_path)
        environment = os.environ | {"KUBECONFIG": str(kubeconfig)}
        output = tmp_path / f"{name}.log"
        return running([sys.executable, name], output, cwd=tmp_path, env=environment)

    workload = Workload(kube_client, kube_namespace)
    with run("image_lister.py") as lister, run("checksummer.py") as checksummer:
        workload.change("one")
        workload.converge()
        workload.tamper()
        workload.converge()
        workload.deployments.delete("web", kube_namespace)
        eventually(
            lambda: "web-images" not in {o.name for o in workload.config_maps.list(kube_namespace)},
            timeout=120,
        )
        for process in (lister, checksummer):
            process.terminate()
        assert [lister.wait(60), checksummer.wait(60)] == [0, 0]


class RotatingToken:
    """A kubeconfig with a `tokenFile`, whose token can be replaced and revoked."""

    def __init__(self, sandbox, server, folder):
        self._sandbox = sandbox
        self._file = folder / "token"
        for account in ("old", "new"):
            sandbox.kubectl("create", "serviceaccount", account)
        accounts = ("--serviceaccount=default:old", "--serviceaccount=default:new")
        sandbox.kubectl("create", "rolebinding", "all", "--clusterrole=cluster-admin", *accounts)
        self._old = sandbox.service_account_token("default", "old")
        self._file.write_text(self._old)
        config = json.loads(sandbox.write_kubeconfig(server=server).read_text())
        config["users"][0]["user"] = {"tokenFile": str(self._file)}
        self.kubeconfig = folder / "kubeconfig"
        self.kubeconfig.write_text(json.dumps(config))

    def rotate(self):
        staged = self._file.with_name("staged")
        staged.write_text(self._sandbox.service_account_token("default", "new"))
        staged.replace(self._file)
        self._sandbox.kubectl("delete", "serviceaccount", "old")

    def old_is_refused(self):
        with Client.from_config(self._sandbox.write_kubeconfig(token=self._old)) as client:
            try:
                client.request("GET", "/api/v1")
            except Unauthorized:
                return True
        return False


@pytest.fixture
def own_sandbox():
    """Restarting the API server of the shared one would slow down the tests that follow."""
    with Sandbox() as sandbox:
        yield sandbox


def test_examples_converge_after_every_fault_and_leave_nothing_behind(own_sandbox, tmp_path):
    sandbox = own_sandbox
    with sandbox.client() as admin, FaultProxy(sandbox) as proxy:
        token = RotatingToken(sandbox, proxy.server, tmp_path)
        workload = Workload(admin, "default")
        threads_before = set(threading.enumerate())
        client = Client.from_config(token.kubeconfig, timeout=2)
        manager = Manager(client, "image-lister", namespace="default", idle_timeout=2)
        runpy.run_path(str(EXAMPLES / "image_lister.py"))["add_image_lister"](manager)
        factory = InformerFactory(client, idle_timeout=2)
        checksummer = runpy.run_path(str(EXAMPLES / "checksummer.py"))["Checksummer"]

        def connections():
            port = int(proxy.server.rpartition(":")[2])
            return [c for c in psutil.Process().net_connections() if c.raddr[1:] == (port,)]

        def relists():
            informers = [*manager.informers.informers, *factory.informers]
            return [each.health().relists for each in informers if each.name == "ConfigMap"]

        with client, manager, factory, checksummer(client, factory):
            factory.start()
            workload.change("at-first")
            workload.converge()
            # Early, because the server goes on accepting a token that it knows for 10 s.
            token.rotate()

            proxy.blackhole()
            proxy.heal()
            workload.change("after-a-silent-drop")
            workload.converge()

            before = relists()
            proxy.refuse()
            workload.change("after-a-410")
            workload.tamper()
            sandbox.compact()
            proxy.heal()
            workload.converge()
            eventually(lambda: all(n > b for n, b in zip(relists(), before, strict=True)))

            eventually(token.old_is_refused, interval=0.3)
            proxy.drop()
            workload.change("with-a-new-token")
            workload.converge()

            sandbox.restart_apiserver()
            workload.change("after-a-restart")
            workload.converge()
            assert connections()

        assert connections() == []
        left = set(threading.enumerate()) - threads_before
        assert [thread.name for thread in left if "fault-proxy" not in thread.name] == []
