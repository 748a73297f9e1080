import ssl
import subprocess
import threading

import pytest

from kubeclient import Client
from kubeclient._http.call import Call
from tests.support.gadgets import install
from tests.support.scripted import ScriptedServer
from tests.support.side_by_side import SideBySide


@pytest.fixture
def server(tmp_path):
    with ScriptedServer(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    """CAs as older clusters have them, without a key usage, and certificates that they signed."""
    folder = tmp_path_factory.mktemp("pki")
    (folder / "config").write_text("[req]\ndistinguished_name = names\n[names]\n")

    def issue(name, extension, ca=None):
        command = "openssl req -config config -x509 -nodes -days 2 -newkey ec"
        command += f" -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} -addext {extension}"
        command += f" -keyout {name}.key -out {name}.crt"
        command += f" -CA {ca}.crt -CAkey {ca}.key" if ca else ""
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)

    for name in ("ca", "stranger"):
        issue(name, "basicConstraints=critical,CA:TRUE")
    for name in ("alice", "bob"):
        issue(name, "extendedKeyUsage=clientAuth", "ca")
    issue("leaf", "subjectAltName=DNS:cluster.test", "ca")
    issue("loopback", "subjectAltName=IP:127.0.0.1", "ca")
    issue("foreign", "subjectAltName=IP:127.0.0.1", "stranger")
    return folder


@pytest.fixture
def tls(pki):
    """Makes a server's side of TLS, which takes a client's certificate if there is one."""

    def tls(name):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pki / f"{name}.crt", pki / f"{name}.key")
        context.load_verify_locations(pki / "ca.crt")
        context.verify_mode = ssl.CERT_OPTIONAL
        return context

    return tls


@pytest.fixture
def both(kube_sandbox, tmp_path, pki, tls, monkeypatch):
    with ScriptedServer(tmp_path, tls("loopback")) as server:
        yield SideBySide(kube_sandbox.program("kubectl"), server, tmp_path, pki, monkeypatch)


@pytest.fixture
def pauses(monkeypatch):
    """Records this thread's waits for a retry or for the rate limit, and skips them."""
    recorded = []
    sleep, tester = Call.sleep, threading.current_thread()

    def record(call, seconds):
        if threading.current_thread() is not tester:
            return sleep(call, seconds)
        if seconds > 0:
            recorded.append(seconds)
        return call.check()

    monkeypatch.setattr(Call, "sleep", record)
    return recorded


@pytest.fixture
def client(kube_sandbox, kube_namespace):
    """A client whose context has a fresh namespace."""
    with Client.from_config(kube_sandbox.write_kubeconfig(namespace=kube_namespace)) as client:
        yield client


@pytest.fixture
def maps(client):
    return client.resource("v1", "ConfigMap")


@pytest.fixture
def gadgets(client):
    return install(client)
