"""The informer of the official client, with its defaults."""

from kubernetes import client, config
from kubernetes.informer import SharedInformer

from benchmarks.contenders.cache import Cache


class Informer(Cache):
    def __init__(self, kubeconfig: str, namespace: str) -> None:
        super().__init__()
        api = client.CoreV1Api(config.new_client_from_config(kubeconfig))
        api.list_namespaced_pod(namespace, limit=1)
        self._informer = SharedInformer(api.list_namespaced_pod, namespace=namespace)
        self._informer.add_event_handler("ADDED", self.on_add)
        self._informer.add_event_handler("MODIFIED", self.on_update)
        self._informer.add_event_handler("ERROR", self.on_failure)

    def start(self) -> None:
        self._informer.start()

    def size(self) -> int:
        return len(self._informer.cache.list_keys())
