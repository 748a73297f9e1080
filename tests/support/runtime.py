"""Shared by the tests of the controller runtime and of its examples."""

import http.client
import queue
import subprocess
import sys
from contextlib import closing, contextmanager

from prometheus_client.parser import text_string_to_metric_families

OURS = "runtime-test"


def config_map(name, data=None, **metadata):
    """It has a label that tells it from the ConfigMap that Kubernetes puts in each namespace."""
    metadata = {"name": name, "labels": {OURS: "true"}, **metadata}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data or {}}


def deployment(name, image):
    pod = {
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [{"name": "main", "image": image}]},
    }
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": pod}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


class Calls:
    """A callback that remembers its arguments for the test to take one by one."""

    def __init__(self):
        self._calls = queue.SimpleQueue()

    def __call__(self, argument):
        self._calls.put(argument)

    def next(self):
        return self._calls.get(timeout=60)

    def none_waiting(self):
        return self._calls.empty()


def fetch(manager, path):
    with closing(http.client.HTTPConnection("127.0.0.1", manager.port, timeout=60)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def scrape(manager):
    """Maps (name, *label values) to the sample's value, with the labels in order of their names.

    It leaves out `host`, and a value that repeats, as a queue's `name` repeats its `controller`.
    """

    def values(labels):
        return dict.fromkeys(value for name, value in sorted(labels.items()) if name != "host")

    return {
        (sample.name, *values(sample.labels)): sample.value
        for family in text_string_to_metric_families(fetch(manager, "/metrics")[1])
        for sample in family.samples
    }


@contextmanager
def running(command, output, **options):
    """Runs a program whose output goes to the file `output`, and kills it at the end."""
    with (
        output.open("w") as sink,
        subprocess.Popen(command, stdout=sink, stderr=subprocess.STDOUT, **options) as process,
    ):
        try:
            yield process
        finally:
            process.kill()
            process.wait()
            print(output.read_text()[-5000:], file=sys.stderr)
