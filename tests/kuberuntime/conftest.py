from contextlib import ExitStack

import pytest

from kubeclient import Client
from kuberuntime import Manager
from tests.support.apps import App, as_coroutine
from tests.support.gadgets import install


@pytest.fixture
def client(kube_sandbox, kube_namespace):
    """A client whose default namespace is the test's."""
    kubeconfig = kube_sandbox.write_kubeconfig(namespace=kube_namespace)
    with Client.from_config(kubeconfig, qps=None) as client:
        yield client


@pytest.fixture
def config_maps(client):
    return client.resource("v1", "ConfigMap")


@pytest.fixture
def apps(client):
    resource = install(client, App)
    yield resource
    for obj in resource.untyped.list(client.namespace):
        if obj["metadata"].get("finalizers"):
            resource.untyped.patch(obj.name, {"metadata": {"finalizers": None}})


@pytest.fixture
def proxy(kube_request_proxy):
    return kube_request_proxy


@pytest.fixture
def new_manager(apps, kube_sandbox, kube_namespace, proxy):
    """Makes managers whose requests pass the proxy, and stops them at the end."""
    kubeconfig = kube_sandbox.write_kubeconfig(server=proxy.server, namespace=kube_namespace)
    with ExitStack() as stack:

        def new_manager(**options):
            client = stack.enter_context(Client.from_config(kubeconfig, qps=None))
            manager = Manager(client, "apps", namespace=kube_namespace, **options)
            stack.callback(manager.stop)
            return manager

        yield new_manager


@pytest.fixture(params=["def", "async def"])
def flavour(request):
    """Wraps a reconcile function."""
    return as_coroutine if request.param == "async def" else lambda function: function
