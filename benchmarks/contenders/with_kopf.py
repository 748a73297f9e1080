"""kopf, with peering, Events and cluster scanning off, to spare it that work."""

import asyncio
import json
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import kopf

from benchmarks.contenders.cache import Cache
from benchmarks.contenders.reconciler import Reconciler


class Informer(Cache):
    """kopf's cache is an index."""

    def __init__(self, kubeconfig: str, namespace: str) -> None:
        super().__init__()
        self._namespace = namespace

        async def pods(name: str, body: object, **_: object) -> dict[str, object]:
            self.on_add(body)
            return {name: body}

        self._registry = new_registry(kubeconfig)
        kopf.index("v1", "pods", registry=self._registry)(pods)

    def start(self) -> None:
        threading.Thread(target=self._run, name="kopf", daemon=True).start()

    def size(self) -> int:
        return self.added

    def _run(self) -> None:
        try:
            operate(self._registry, self._namespace)
        except Exception as error:
            self.on_failure(error)


class Operator(Reconciler):
    """`on.event` is kopf's cheapest handler: the others store their progress in the object."""

    def __init__(self, kubeconfig: str, namespace: str, threaded: bool) -> None:
        super().__init__()

        def handle(annotations: Mapping[str, str], **_: object) -> None:
            self.note(annotations)

        async def handle_async(annotations: Mapping[str, str], **_: object) -> None:
            self.note(annotations)

        registry = new_registry(kubeconfig)
        kopf.on.event("v1", "pods", registry=registry)(handle if threaded else handle_async)
        threading.Thread(
            target=operate, args=[registry, namespace], name="kopf", daemon=True
        ).start()


def connection(kubeconfig: str) -> Any:
    config = json.loads(Path(kubeconfig).read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    return kopf.ConnectionInfo(
        server=cluster["server"], ca_path=cluster["certificate-authority"], token=user["token"]
    )


def new_registry(kubeconfig: str) -> Any:
    async def log_in(**_: object) -> Any:
        return connection(kubeconfig)

    registry = kopf.OperatorRegistry()
    kopf.on.login(registry=registry)(log_in)
    return registry


def operate(registry: Any, namespace: str, settings: Any = None) -> None:
    settings = settings or kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    asyncio.run(
        kopf.operator(registry=registry, settings=settings, standalone=True, namespaces=[namespace])
    )
