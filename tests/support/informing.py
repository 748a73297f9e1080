"""What the tests of the client and the informers share."""

import os
import re
import threading

import psutil

from workqueue import SystemClock


class HurriedClock(SystemClock):
    """Real time, except that a backoff is recorded and cut short."""

    def __init__(self):
        self.waits = []

    def wait(self, waitable, timeout):
        self.waits.append(timeout)
        return waitable.wait(0.02)


class Recorder:
    """A handler that notes (event, name, data) for ConfigMaps."""

    def __init__(self, informer, **options):
        self.events = []
        self.registration = informer.add_handler(
            on_add=lambda new: self._note("add", new),
            on_update=lambda old, new: self._note("resync" if old is new else "update", new),
            on_delete=lambda last: self._note("delete", last),
            **options,
        )

    def _note(self, event, obj):
        self.events.append((event, obj.name, obj.get("data", {}).get("v")))


class ConfigMaps:
    """ConfigMaps in one namespace, with a label that tells them from Kubernetes' own."""

    def __init__(self, client, namespace):
        self.resource = client.resource("v1", "ConfigMap")
        self.namespace = namespace
        self.scope = {"namespace": namespace, "label_selector": "mine"}

    def put(self, name, value="1", **labels):
        metadata = {"name": name, "labels": {"mine": "yes", **labels}}
        body = {"metadata": metadata, "data": {"v": value}}
        return self.resource.apply(body, self.namespace, field_manager="test")

    def delete(self, name):
        self.resource.delete(name, self.namespace)

    def key(self, name):
        return f"{self.namespace}/{name}"

    def informer(self, factory, **options):
        return factory.informer("v1", "ConfigMap", **{**self.scope, **options})


def informer_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("informer-")}


def sockets_to(server):
    """This process's sockets, in any state, to the port of a loopback URL."""
    port = int(server.rpartition(":")[2])
    connections = psutil.Process().net_connections()
    return {each.laddr for each in connections if each.raddr and each.raddr.port == port}


def new_crd():
    """A schemaless Widget in a group of its own."""
    group = f"g{os.urandom(4).hex()}.example.com"
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
    }
    return f"{group}/v1", {
        "metadata": {"name": f"widgets.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [version],
        },
    }


def check_example(code):
    """Runs an example from the docs, in which each `print` has its output as a comment."""
    printed = []
    exec(code, {"__name__": __name__, "print": lambda *x: printed.append(" ".join(map(str, x)))})
    assert printed == re.findall(r"print\(.*\)  # (.*)", code)
