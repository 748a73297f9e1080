from tests.support.waiting import eventually


def pod_spec(**fields):
    return {"restartPolicy": "Never", "containers": [{"name": "main", "image": "task"}], **fields}


class Pods:
    """The bare Pods of one namespace."""

    def __init__(self, client, namespace):
        self.client = client
        self.api = client.resource("v1", "Pod")
        self.namespace = namespace

    def create(self, name, node, finalizers=(), **spec):
        metadata = {"name": name, "finalizers": list(finalizers)}
        body = {"metadata": metadata, "spec": pod_spec(nodeName=node, **spec)}
        return self.api.create(body, self.namespace)

    def get(self, name):
        return self.api.get(name, self.namespace)

    def delete(self, name):
        self.api.delete(name, self.namespace)

    def release(self, name):
        self.api.patch(name, {"metadata": {"finalizers": None}}, self.namespace)

    def logs(self, name, **options):
        return self.client.pod_logs(name, self.namespace, **options)

    def wait(self, name, phase):
        def reached():
            pod = self.get(name)
            assert pod["status"]["phase"] == phase
            return pod

        return eventually(reached)

    def wait_until_gone(self, name):
        eventually(lambda: name not in [pod.name for pod in self.api.list(self.namespace)])
