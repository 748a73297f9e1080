import pytest

from kubeclient import Client


@pytest.fixture
def client(kube_sandbox, kube_namespace):
    """A client whose default namespace is the test's."""
    kubeconfig = kube_sandbox.write_kubeconfig(namespace=kube_namespace)
    with Client.from_config(kubeconfig, qps=None) as client:
        yield client
