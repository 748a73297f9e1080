"""Exec plugins and the OIDC auth provider, with kubectl as the judge."""

import base64
import json
import os
import pty
import subprocess
import sys
import tempfile
from urllib.parse import parse_qsl

import pytest
import yaml

from kubeclient import Client, ConfigError
from tests.support.scripted import ScriptedServer, answer, hang_up
from tests.support.side_by_side import REFUSED, bearer

API = "client.authentication.k8s.io/v1"
SCRIPT = """#!/bin/sh
test -t 0 && terminal=true || terminal=false
printf '["%s", "%s", "%s", %s, %s],' "$(pwd)" "$1" "$EXTRA" $terminal "$KUBERNETES_EXEC_INFO" \\
    >> "$HOME/runs"
echo Please sign in >&2
cat "$HOME/answer"
"""


@pytest.fixture
def plugin(both, tmp_path):
    """Makes a user whose plugin lies beside the kubeconfig."""

    def plugin(status=None, api=API, **options):
        (both.home / "plugin").write_text(SCRIPT)
        (both.home / "plugin").chmod(0o700)
        status = {"token": "plugged"} if status is None else status
        credential = {"apiVersion": api, "kind": "ExecCredential", "status": status}
        (tmp_path / "answer").write_text(json.dumps(credential))
        defaults = {"apiVersion": API, "command": "./plugin", "interactiveMode": "IfAvailable"}
        return {"exec": defaults | options}

    return plugin


def runs(folder):
    return json.loads(f"[{(folder / 'runs').read_text().removesuffix(',')}]")


@pytest.mark.parametrize("provide", [False, True])
def test_plugin_is_told_what_kubectl_tells_it(both, plugin, tmp_path, capfd, provide):
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"a": [1], "b": None}}
    user = plugin(provideClusterInfo=provide, args=["é"], env=[{"name": "EXTRA", "value": "x"}])
    both.write(user, {"extensions": [extension], "tls-server-name": "127.0.0.1"})
    assert both.agree() == bearer("plugged")
    ours, kubectls = runs(tmp_path)
    assert ours == kubectls
    assert ours[:3] == [str(tmp_path), "é", "x"]
    assert ("cluster" in ours[-1]["spec"]) == provide
    assert capfd.readouterr().err.count("Please sign in") == 2


@pytest.mark.parametrize("mode", ["Never", "IfAvailable", "Always"])
def test_plugin_gets_the_terminal_as_its_mode_says(both, plugin, tmp_path, mode):
    both.write(plugin(interactiveMode=mode))
    ours = [sys.executable, "-c", "import kubeclient; kubeclient.Client.from_config()"]
    outer, terminal = pty.openpty()
    with os.fdopen(outer), os.fdopen(terminal):
        for command in (ours, both.command):
            subprocess.run(command, stdin=terminal, capture_output=True, check=True)
    seen = [
        (has_terminal, info["spec"]["interactive"]) for *_, has_terminal, info in runs(tmp_path)
    ]
    assert seen == [(mode != "Never",) * 2] * 2


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"interactiveMode": "Always"}, "not a terminal"),
        ({"interactiveMode": "Sometimes"}, "interactiveMode"),
        ({"command": "./absent", "installHint": "Get it\nhere"}, "Get it here"),
        ({"command": "plugin"}, "cannot run"),
        ({"api": f"{API}beta1"}, "answered in"),
        ({"status": {}}, "no token"),
        ({"status": {"token": "t", "clientKeyData": "k"}}, "only one of"),
        ({"status": {"token": "t", "expirationTimestamp": "soon"}}, "expirationTimestamp"),
    ],
)
def test_plugin_that_kubectl_refuses_is_refused(both, plugin, monkeypatch, options, problem):
    monkeypatch.setattr(os, "isatty", lambda _: False)  # Also under `pytest -s`.
    both.write(plugin(**options))
    assert both.agree() == REFUSED
    assert problem in both.error


@pytest.mark.parametrize(
    ("static", "expected"),
    [
        ({"client-certificate": "bob.crt", "client-key": "bob.key"}, {"certificate": "bob"}),
        ({"token": "t"}, bearer("t")),
        ({"username": "jo", "password": "p"}, {"authorization": ["Basic am86cA=="]}),
    ],
)
def test_static_credentials_keep_the_plugin_from_running(both, plugin, tmp_path, static, expected):
    both.write(plugin() | static)
    assert both.agree() == expected
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("inline", [False, True])
def test_private_key_is_left_in_no_file(both, plugin, tmp_path, monkeypatch, inline):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    certificate, key = ((both.home / f"alice.{end}").read_text() for end in ("crt", "key"))
    user = plugin({"clientCertificateData": certificate, "clientKeyData": key})
    if inline:
        user = {"client-certificate": "alice.crt", "client-key-data": both.data("alice.key")}
    both.write(user)
    with Client.from_config():
        assert list(temporary.iterdir()) == []
    assert both.agree() == {"certificate": "alice"}


def test_gcp_provider_is_refused_with_the_name_of_its_plugin(both):
    both.write({"auth-provider": {"name": "gcp", "config": {"access-token": "old"}}})
    assert both.kubectl() == REFUSED
    with pytest.raises(ConfigError, match="use the exec plugin gke-gcloud-auth-plugin"):
        Client.from_config(both.path)


def jwt(expiry):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": expiry}).encode()).rstrip(b"=")
    return f"e30.{claims.decode()}.s3cret"


EXPIRED, FRESH = jwt(1), jwt(2**32)
RENEWAL = {"access_token": "a", "id_token": FRESH, "refresh_token": "next"}
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def provider(both, tmp_path, tls):
    def serve(request):
        if request.command == "GET":
            return answer({"token_endpoint": f"{provider.url}/token"})(request)
        form = dict(parse_qsl(request.body.decode()))
        provider.grants.append((request.headers["Authorization"], form))
        return provider.grant(request)

    def sign_in(**changes):
        config = {
            "idp-issuer-url": f"{provider.url}/",
            "idp-certificate-authority-data": both.data("stranger.crt"),
            "client-id": "the cli",
            "client-secret": "s3cret/",
            "id-token": EXPIRED,
            "refresh-token": "s3cret",
        }
        config = {key: value for key, value in (config | changes).items() if value}
        both.write({"auth-provider": {"name": "oidc", "config": config}})

    with ScriptedServer(tmp_path, tls("foreign")) as provider:
        provider.default, provider.sign_in, provider.grants = serve, sign_in, []
        provider.grant = answer(RENEWAL, headers=JSON)
        yield provider


def refuse_basic(request):
    refusal = answer({"error": "invalid_client"}, 401, JSON)
    (refusal if request.headers["Authorization"] else answer(RENEWAL, headers=JSON))(request)


@pytest.mark.parametrize(
    ("changes", "grant"),
    [
        ({}, None),
        ({"client-id": "n", "client-secret": "1e3"}, refuse_basic),
        ({"id-token": None, "client-secret": None}, refuse_basic),
        ({}, answer({"access_token": "a", "id_token": FRESH}, headers=JSON)),
    ],
)
def test_id_token_is_renewed_and_saved_as_kubectl_does_it(both, provider, changes, grant):
    provider.grant = grant or provider.grant
    outcomes = []
    for ask in (both.client, both.kubectl):
        provider.sign_in(**changes)
        provider.grants = []
        assert ask() == bearer(FRESH)
        assert both.agree() == bearer(FRESH)
        outcomes.append((provider.grants, yaml.safe_load(both.path.read_bytes())["users"]))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("ca", [None, "ca.crt"])
def test_provider_that_cannot_be_verified_gets_no_request(both, provider, ca):
    provider.sign_in(**{"idp-certificate-authority-data": ca and both.data(ca)})
    assert both.agree() == REFUSED
    assert "certificate verify failed" in both.error
    assert provider.requests == []


@pytest.mark.parametrize(
    ("step", "fault", "problem"),
    [
        ("default", hang_up, "closed connection"),
        ("default", answer(b"<html>", 503), "503"),
        ("grant", hang_up, "closed connection"),
        ("grant", answer({"error": "invalid_grant"}, 400, JSON), "400 with invalid_grant"),
        ("grant", answer({"access_token": "s3cret"}, headers=JSON), "no id_token"),
    ],
)
def test_failing_provider_is_named_in_one_line(both, provider, step, fault, problem):
    setattr(provider, step, fault)
    provider.sign_in()
    before = both.path.read_bytes()
    assert both.agree() == REFUSED
    assert f"the OIDC provider {provider.url} did not renew" in both.error
    assert problem in both.error
    assert "s3cret" not in both.error
    assert both.path.read_bytes() == before
