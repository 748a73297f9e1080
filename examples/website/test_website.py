import sys
from pathlib import Path

import pytest
from website import OldWebsite, Website, WebsiteSpec, build

from kubeclient import Forbidden, ObjectMeta, crd_for
from kuberuntime import find_condition
from kubesandbox import crash_test
from kubetypes.core.v1 import ConfigMap, Secret


@pytest.fixture
def websites(kube_operator, kube_client):
    kube_operator(build)
    return kube_client.resource(Website)


def website(name, namespace, **spec):
    spec = WebsiteSpec("nginx:1.29", **spec)
    return Website(metadata=ObjectMeta(name=name, namespace=namespace), spec=spec)


def test_website_is_ready_once_its_pods_are(websites, kube_namespace, kube_nodes):
    websites.create(website("shop", kube_namespace))
    site = websites.wait_for("shop", lambda s: s.status.conditions, kube_namespace, timeout=60)
    assert find_condition(site, "Ready").reason == "RollingOut"

    kube_nodes.add(1)
    websites.wait_for("shop", "Ready", kube_namespace, timeout=60)
    assert len(kube_nodes.started) == 1


def test_host_gets_a_default_and_cannot_change(websites, kube_client, kube_namespace):
    websites.create(website("shop", kube_namespace))
    old = kube_client.resource(OldWebsite).get("shop", kube_namespace)
    assert old.spec.domain == f"shop.{kube_namespace}.example.com"

    with pytest.raises(Forbidden, match="host cannot change"):
        websites.patch("shop", {"spec": {"host": "other.example.com"}}, kube_namespace)


@pytest.fixture(scope="session")
def kube_sandbox_options():
    return {"manifests": [crd_for(Website)]}


def test_deleted_website_leaves_the_directory_whatever_goes_wrong(kube_sandbox):
    def scenario(client, namespace):
        websites = client.resource(Website)
        websites.create(website("shop", namespace, host="shop.example.com", replicas=0))
        websites.wait_for("shop", "Ready", namespace)
        assert len(client.resource(Secret).list(namespace)) == 1
        websites.delete("shop", namespace)
        websites.wait_for_deletion("shop", namespace)

    def check(client, namespace):
        assert client.resource(ConfigMap).get("directory", namespace).data == {}

    run = [sys.executable, "-m", "kuberuntime", "run", "website:build"]
    command = [*run, "--no-webhooks", "--listen=127.0.0.1:0"]
    crash_test(kube_sandbox, command, scenario, check, cwd=Path(__file__).parent)
