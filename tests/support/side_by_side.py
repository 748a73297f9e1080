"""Gives kubectl and the client the same kubeconfig, and compares whom a server takes them for."""

import base64
import json
import os
import shutil
import subprocess

from kubeclient import Client, ConfigError, TransportError
from tests.support.scripted import answer, write_kubeconfig

REFUSED = "refused"


def who(request):
    """Answers with all that identifies the caller."""
    seen = {}
    for name, value in request.headers.items():
        if name.lower().startswith(("authorization", "impersonate-")):
            seen.setdefault(name.lower(), []).append(value.encode("latin-1").decode())
    if certificate := getattr(request.connection, "getpeercert", dict)():
        seen["certificate"] = certificate["subject"][0][0][1]
    answer(seen)(request)


def bearer(token):
    return {"authorization": [f"Bearer {token}"]}


class SideBySide:
    """`home` holds the kubeconfig and the certificates. The working folder is another one."""

    def __init__(self, kubectl, server, folder, pki, monkeypatch):
        self.command, self.server = [kubectl, "get", "--raw", "/who"], server
        server.default = who
        self.home = shutil.copytree(pki, folder / "home")
        self.path = self.home / "kubeconfig"
        for name in list(os.environ):
            if name.upper().endswith("_PROXY") or name.startswith("KUBERNETES_"):
                monkeypatch.delenv(name)
        monkeypatch.chdir(folder)
        monkeypatch.setenv("HOME", str(folder))
        monkeypatch.setenv("KUBECONFIG", str(self.path))
        monkeypatch.setenv("KUBECLIENT_STRICT_X509", "false")
        # Where kubectl turns when a kubeconfig names no server.
        monkeypatch.setenv("KUBERNETES_MASTER", server.url)

    def data(self, name):
        return base64.b64encode((self.home / name).read_bytes()).decode()

    def write(self, user=None, cluster=None):
        cluster = {"certificate-authority": "ca.crt", **(cluster or {})}
        return write_kubeconfig(self.path, self.server.url, user=user, cluster=cluster)

    def kubectl(self):
        process = subprocess.run(self.command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        return REFUSED if process.returncode else json.loads(process.stdout)

    def client(self):
        try:
            with Client.from_config() as client:
                return json.loads(client.request("GET", "/who"))
        except (ConfigError, TransportError) as error:
            self.error = str(error)
            return REFUSED

    def agree(self):
        """What both get."""
        ours = self.client()
        assert ours == self.kubectl(), getattr(self, "error", "")
        return ours
