from pathlib import Path

import pytest
from website import Website, WebsiteSpec, make_manager

from kubeclient import Client, Forbidden, ObjectMeta, crd_for
from kuberuntime import WebhookServer, find_condition


@pytest.fixture(scope="session")
def kube_sandbox_options():
    return {"manifests": [crd_for(Website)]}


@pytest.fixture(autouse=True)
def operator(kube_sandbox, kube_namespace):
    """Runs the operator with no rights but those of rbac.yaml."""
    kube_sandbox.kubectl("apply", "-n", kube_namespace, "-f", Path(__file__).with_name("rbac.yaml"))
    token = kube_sandbox.service_account_token(kube_namespace, "websites")
    kubeconfig = kube_sandbox.write_kubeconfig(token=token, namespace=kube_namespace)
    server = WebhookServer(listen="127.0.0.1:0", cert_dir=kube_sandbox.cert_dir)
    with (
        Client.from_config(kubeconfig) as client,
        make_manager(client, server) as manager,
        kube_sandbox.webhooks(manager),
    ):
        yield


@pytest.fixture
def websites(kube_client):
    return kube_client.resource(Website)


def website(name, namespace, image="nginx:1.29"):
    return Website(metadata=ObjectMeta(name=name, namespace=namespace), spec=WebsiteSpec(image))


def test_website_is_ready_once_its_pods_are(websites, kube_namespace, kube_nodes):
    websites.create(website("shop", kube_namespace))
    site = websites.wait_for("shop", lambda site: site.status, kube_namespace, timeout=60)
    assert find_condition(site, "Ready").reason == "RollingOut"

    kube_nodes.add(1)
    websites.wait_for("shop", "Ready", kube_namespace, timeout=60)
    assert len(kube_nodes.started) == 1


def test_deleted_website_leaves_the_directory(websites, kube_sandbox, kube_client, kube_namespace):
    for name in ("shop", "blog"):
        websites.create(website(name, kube_namespace))
        websites.wait_for(name, lambda site: site.status, kube_namespace, timeout=60)

    kube_sandbox.kubectl("delete", "-n", kube_namespace, "website/shop")

    directory = kube_client.resource("v1", "ConfigMap").get("directory", kube_namespace)
    assert directory["data"] == {"blog": f"blog.{kube_namespace}.example.com"}


def test_host_gets_a_default_and_cannot_change(websites, kube_namespace):
    site = websites.create(website("shop", kube_namespace))
    assert site.spec.host == f"shop.{kube_namespace}.example.com"

    with pytest.raises(Forbidden, match="host cannot change"):
        websites.patch("shop", {"spec": {"host": "other.example.com"}}, kube_namespace)


def test_latest_tag_gets_a_warning(websites, kube_client, kube_namespace):
    warnings = []
    kube_client.add_warning_handler(warnings.append)
    websites.create(website("shop", kube_namespace, image="nginx:latest"))
    assert warnings == ["spec.image: with :latest, replicas may run different builds"]
