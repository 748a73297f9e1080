"""The floor for a controller: one thread that handles each event as it reads it."""

import threading

from benchmarks.contenders.reconciler import Reconciler
from kubeclient import Client


class WatchLoop(Reconciler):
    def __init__(self, kubeconfig: str, namespace: str) -> None:
        super().__init__()
        self._pods = Client.from_config(kubeconfig).resource("v1", "Pod")
        threading.Thread(target=self._run, args=[namespace], name="watch", daemon=True).start()

    def _run(self, namespace: str) -> None:
        listed = self._pods.list(namespace)
        for pod in listed:
            self.note(pod.annotations)
        version = listed.resource_version
        while True:
            for kind, pod in self._pods.watch(namespace, resource_version=version):
                version = pod.resource_version
                if kind != "BOOKMARK":
                    self.note(pod.annotations)
