import pytest

from informers import InformerFactory
from kubeclient import Client
from tests.support.informing import ConfigMaps, HurriedClock


@pytest.fixture
def maps(kube_client, kube_namespace):
    return ConfigMaps(kube_client, kube_namespace)


@pytest.fixture
def factory(kube_client):
    with InformerFactory(kube_client, clock=HurriedClock()) as factory:
        yield factory


@pytest.fixture
def proxied(kube_proxy):
    """A factory that suffers the faults of `kube_proxy`."""
    with (
        Client.from_config(kube_proxy.kubeconfig, qps=None) as client,
        InformerFactory(client, clock=HurriedClock()) as factory,
    ):
        yield factory
