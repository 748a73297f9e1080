import json
import os
import re
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from kubeclient import (
    Cancellation,
    Cancelled,
    Client,
    ConfigError,
    Unauthorized,
)
from kubeclient._config import in_cluster, source
from tests.support.scripted import ScriptedServer, answer, status, write_kubeconfig

PLUGIN_API = "client.authentication.k8s.io/v1"


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch, tmp_path):
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def server(tmp_path, tls, pki, monkeypatch):
    """Credentials go only over TLS."""
    monkeypatch.setenv("SSL_CERT_FILE", str(pki / "ca.crt"))
    monkeypatch.setenv("KUBECLIENT_STRICT_X509", "false")
    monkeypatch.chdir(tmp_path)
    with ScriptedServer(tmp_path, tls("loopback")) as server:
        yield server


def plugin(script):
    return {"exec": {"apiVersion": PLUGIN_API, "command": "sh", "args": ["-c", script]}}


def plugin_answer(**status):
    return json.dumps({"apiVersion": PLUGIN_API, "kind": "ExecCredential", "status": status})


def tokens(server):
    return [seen.headers["Authorization"].removeprefix("Bearer ") for seen in server.requests]


@pytest.fixture(params=["token", "tokenFile", "exec"])
def set_token(request, server, tmp_path):
    """Puts a token where the server's kubeconfig finds it, in each of the ways."""

    def set_token(token):
        (tmp_path / "token").write_text(token + "\n")
        (tmp_path / "answer").write_text(plugin_answer(token=token))
        users = {
            "token": {"token": token},
            "tokenFile": {"tokenFile": "token"},
            "exec": plugin("cat answer"),
        }
        write_kubeconfig(server.kubeconfig, server.url, user=users[request.param])

    return set_token


def test_rotated_token_is_picked_up_on_a_401_even_by_a_write(server, set_token):
    set_token("old")
    client = server.client()
    set_token("new")
    server.default = lambda request: (
        answer({}) if request.headers["Authorization"] == "Bearer new" else status(401)
    )(request)
    client.request("POST", "/a")
    client.request("POST", "/a")
    assert tokens(server) == ["old", "new", "new"]


def test_unchanged_token_is_not_sent_twice(server, set_token):
    set_token("old")
    server.default = status(401)
    with pytest.raises(Unauthorized):
        server.client().request("GET", "/a")
    assert tokens(server) == ["old"]


def test_kubeconfig_is_read_again_for_its_credentials_alone(server, monkeypatch):
    monkeypatch.setattr(source, "_REREAD_SECONDS", 0)
    server.default = answer({})
    client = server.client()
    write_kubeconfig(server.kubeconfig, server.url, user={"token": "new"}, namespace="elsewhere")
    client.request("GET", "/a")
    write_kubeconfig(server.kubeconfig, server.url + "/other", user={"token": "for-another"})
    client.request("GET", "/a")
    assert tokens(server) == ["new", "new"]
    assert (client.namespace, client.server) == ("home", server.url)


@pytest.mark.parametrize(("year", "runs"), [(2000, 3), (2999, 1)])
def test_plugin_runs_again_only_once_its_answer_has_expired(server, tmp_path, year, runs):
    expiry = f"{year}-01-01T00:00:00Z"
    (tmp_path / "answer").write_text(plugin_answer(token="t", expirationTimestamp=expiry))
    write_kubeconfig(server.kubeconfig, server.url, user=plugin("echo >> runs; cat answer"))
    server.default = answer({})
    client = server.client()
    client.request("GET", "/a")
    client.request("GET", "/a")
    assert (tmp_path / "runs").read_text() == "\n" * runs


def test_hung_plugin_does_not_hang_a_request(server, tmp_path):
    expired = plugin_answer(token="t", expirationTimestamp="2000-01-01T00:00:00Z")
    (tmp_path / "answer").write_text(expired)
    write_kubeconfig(server.kubeconfig, server.url, user=plugin("cat answer"))
    client = server.client(timeout=600)
    (tmp_path / "answer").unlink()
    os.mkfifo(tmp_path / "answer")
    cancel = Cancellation()
    with ThreadPoolExecutor(1) as executor:
        outcome = executor.submit(client.request, "GET", "/a", cancel=cancel)
        with (tmp_path / "answer").open("w") as pipe:  # Returns once the plugin reads it.
            cancel.cancel()
            assert isinstance(outcome.exception(60), Cancelled)
            pipe.write(expired)


def test_in_a_pod_the_service_account_is_used_and_followed(
    kube_sandbox, kube_namespace, tmp_path, monkeypatch
):
    token = tmp_path / "token"
    token.write_text("expired")
    (tmp_path / "namespace").write_text(kube_namespace)
    (tmp_path / "ca.crt").symlink_to(kube_sandbox.ca_file)
    monkeypatch.setattr(in_cluster, "FOLDER", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", kube_sandbox.server.rpartition(":")[2])
    with Client.from_config() as client:
        token.write_text(kube_sandbox.token)
        assert client.resource("v1", "ServiceAccount").get("default").namespace == kube_namespace


@pytest.fixture
def mounted(tmp_path, monkeypatch, pki):
    (tmp_path / "token").write_text("token")
    (tmp_path / "ca.crt").write_bytes((pki / "ca.crt").read_bytes())
    monkeypatch.setattr(in_cluster, "FOLDER", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")
    return tmp_path


def test_in_a_pod_the_server_may_have_an_ipv6_address(mounted):
    with Client.from_config() as client:
        assert (client.server, client.namespace) == ("https://[::1]:1", "default")


@pytest.mark.parametrize("file", ["token", "ca.crt"])
def test_empty_file_of_the_service_account_is_refused(mounted, file):
    (mounted / file).write_text("")
    with pytest.raises(ConfigError, match=f"service account: .*{file}.* is empty"):
        Client.from_config()


def test_pod_with_no_token_uses_the_default_kubeconfig_if_it_has_one(server, tmp_path, monkeypatch):
    monkeypatch.setattr(in_cluster, "FOLDER", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")
    with pytest.raises(ConfigError, match=r"service account: .*token file does not exist"):
        Client.from_config()
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube" / "config").symlink_to(server.kubeconfig)
    with Client.from_config() as client:
        assert client.namespace == "home"


def test_first_of_several_kubeconfigs_chooses_the_context(server, tmp_path, monkeypatch):
    other = tmp_path / "other"
    context = {"name": "b", "context": {"cluster": "test", "user": "test", "namespace": "away"}}
    other.write_text(json.dumps({"current-context": "b", "contexts": [context]}))
    paths = [server.kubeconfig, tmp_path / "missing", other]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))
    with Client.from_config() as current, Client.from_config(context="b") as named:
        assert (current.namespace, named.namespace) == ("home", "away")


def test_missing_kubeconfig_or_context_is_named(server, tmp_path):
    with pytest.raises(ConfigError, match=r"no kubeconfig: .*\.kube/config does not exist"):
        Client.from_config()
    with pytest.raises(ConfigError, match="absent does not exist"):
        Client.from_config(tmp_path / "absent")
    with pytest.raises(ConfigError, match="no context named 'absent'"):
        Client.from_config(server.kubeconfig, "absent")


def kubeconfig(server="https://127.0.0.1:1", **options):
    return partial(write_kubeconfig, server=server, **options)


@pytest.mark.parametrize(
    ("write", "problem"),
    [
        (lambda path: path.write_text('users:\n- token: "s3cret\n'), "not valid YAML"),
        (lambda path: path.write_text("s3cret"), "form of a kubeconfig"),
        (lambda path: path.write_text(""), "empty"),
        (kubeconfig(user={"token": "s3cret\nHeader: x"}), "line break"),
        (kubeconfig(user={"tokenFile": "absent"}), "absent"),
        (kubeconfig(user={"token": ["s3cret"]}), r"Expected `str`.*users\[0\].user.token"),
        (kubeconfig(user={"auth-provider": {"name": "azure"}}), "use an exec plugin"),
        (kubeconfig(user={"client-certificate-data": "s3cret"}), "not base64"),
        (kubeconfig(user=plugin("echo s3cret; exit 3")), "'sh' failed with exit code 3"),
        (kubeconfig(user=plugin("echo s3cret")), "'sh' failed"),
        (kubeconfig(user=plugin(f"echo '{plugin_answer()}'")), "gave no token"),
        (kubeconfig(user={"exec": {"apiVersion": PLUGIN_API, "command": "./no"}}), "cannot run"),
        (kubeconfig("127.0.0.1:1", user={"token": "s3cret"}), "not an http or https address"),
        (kubeconfig("https://127.0.0.1:port"), "not an http or https address"),
        (kubeconfig(cluster={"certificate-authority-data": "AAAA"}), "cannot load the cert"),
        (kubeconfig(cluster={"proxy-url": "socks5://127.0.0.1:1"}), "socks5 proxy"),
        (kubeconfig(cluster={"proxy-url": "http://jo:s3cret@127.0.0.1:port"}), "proxy"),
    ],
)
def test_unusable_kubeconfig_gives_one_line_without_credentials(tmp_path, write, problem):
    write(tmp_path / "config")
    with pytest.raises(ConfigError) as raised:
        Client.from_config(tmp_path / "config")
    message = str(raised.value).replace(str(tmp_path), "")
    assert re.search(problem, message)
    assert "\n" not in message
    assert "s3cret" not in "".join(traceback.format_exception(raised.value))
