"""lightkube has no informer. This is the least that does the work: a list, a watch and a dict."""

import threading

from lightkube import Client, KubeConfig
from lightkube.resources.core_v1 import Pod

from benchmarks.contenders.cache import Cache


class Informer(Cache):
    def __init__(self, kubeconfig: str, namespace: str) -> None:
        super().__init__()
        self._client = Client(KubeConfig.from_file(kubeconfig), namespace=namespace, timeout=600)
        self._pods: dict[str, object] = {}
        _ = next(iter(self._client.list(Pod, chunk_size=1))).metadata.name

    def start(self) -> None:
        threading.Thread(target=self._run, name="lightkube", daemon=True).start()

    def size(self) -> int:
        return len(self._pods)

    def _run(self) -> None:
        try:
            listing = self._client.list(Pod, chunk_size=500)
            for pod in listing:
                self._pods[pod.metadata.name] = pod
                self.on_add(pod)
            for _, pod in self._client.watch(Pod, resource_version=listing.resourceVersion):
                self._pods[pod.metadata.name] = pod
                self.on_update(pod)
        except Exception as error:
            self.on_failure(error)
