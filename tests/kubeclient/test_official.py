import kubernetes
import pytest
from kubernetes import client as models

from kubeclient import Client, ConfigError, Forbidden
from tests.support.scripted import ScriptedServer, answer


@pytest.fixture
def api_client(kube_sandbox):
    with kubernetes.config.new_client_from_config(str(kube_sandbox.kubeconfig)) as api_client:
        yield api_client


def test_writes_take_models_whole_or_inside_a_dict(maps):
    metadata = models.V1ObjectMeta(name="a", labels={"app": "web"})
    created = maps.create(models.V1ConfigMap(metadata=metadata, binary_data={"key": "AA=="}))
    assert created["binaryData"] == {"key": "AA=="}
    model = created.to_model()
    model.data = {"by": "update"}
    assert maps.update(model, field_validation="Strict")["data"] == {"by": "update"}
    assert maps.patch("a", models.V1ConfigMap(data={"by": "patch"}))["data"] == {"by": "patch"}
    applied = maps.apply({"metadata": metadata, "immutable": True}, field_manager="tests")
    assert (applied["immutable"], applied.labels) == (True, {"app": "web"})
    with pytest.raises(TypeError, match="a str cannot be sent"):
        maps.create("kind: ConfigMap")


def test_both_clients_work_side_by_side(api_client, kube_namespace):
    with Client.from_api_client(api_client, namespace=kube_namespace) as client:
        created = client.resource("v1", "ConfigMap").create({"metadata": {"name": "a"}})
    read = models.CoreV1Api(api_client).read_namespaced_config_map("a", kube_namespace)
    assert read.metadata.uid == created.uid


def test_token_that_the_official_package_renews_is_taken_up(api_client):
    configuration = api_client.configuration
    tokens = iter(["Bearer expired", configuration.api_key["BearerToken"]])
    configuration.refresh_api_key_hook = lambda it: it.api_key.update(BearerToken=next(tokens))
    with Client.from_api_client(api_client) as client:
        assert client.resource("v1", "Namespace").get("default").name == "default"


def test_impersonation_holds_for_requests_and_for_exec(api_client):
    api_client.set_default_header("Impersonate-User", "nobody")
    with Client.from_api_client(api_client) as client:
        with pytest.raises(Forbidden, match='"nobody" cannot get'):
            client.resource("v1", "Namespace").get("default")
        with pytest.raises(Forbidden, match=r'"nobody" cannot .*pods/exec'):
            client.pod_exec("any", ["true"])


def test_certificates_are_used_and_the_server_is_verified(tmp_path, pki, tls):
    with ScriptedServer(tmp_path, tls("loopback")) as server:

        def connect(ca):
            configuration = models.Configuration(
                server.url,
                ca_cert_data=(pki / ca).read_text(),
                cert_file=str(pki / "alice.crt"),
                key_file=str(pki / "alice.key"),
                proxy="",
            )
            return Client.from_api_client(models.ApiClient(configuration), strict_x509=False)

        server.default = lambda request: answer(request.connection.getpeercert())(request)
        with connect("ca.crt") as client:
            assert b"alice" in client.request("GET", "/whoami")
        with connect("stranger.crt") as client, pytest.raises(ConfigError, match="cannot trust"):
            client.request("GET", "/whoami")


def test_unusable_api_client_is_refused_with_its_cause(api_client, tmp_path):
    with pytest.raises(TypeError, match="got a CoreV1Api"):
        Client.from_api_client(models.CoreV1Api(api_client))
    api_client.configuration.refresh_api_key_hook = None
    api_client.configuration.ssl_ca_cert = str(tmp_path / "absent.crt")
    with pytest.raises(ConfigError, match=r"absent\.crt: No such file"):
        Client.from_api_client(api_client)
