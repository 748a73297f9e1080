"""kopf's cache is an index. Peering, Events and cluster scanning are off, to spare it that work."""

import asyncio
import json
import threading
from pathlib import Path
from typing import Any

import kopf

from benchmarks.contenders.cache import Cache


class Informer(Cache):
    def __init__(self, kubeconfig: str, namespace: str) -> None:
        super().__init__()
        self._namespace = namespace
        config = json.loads(Path(kubeconfig).read_text())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]

        async def log_in(**_: object) -> Any:
            return kopf.ConnectionInfo(
                server=cluster["server"],
                ca_path=cluster["certificate-authority"],
                token=user["token"],
            )

        async def pods(name: str, body: object, **_: object) -> dict[str, object]:
            self.on_add(body)
            return {name: body}

        self._registry = kopf.OperatorRegistry()
        kopf.on.login(registry=self._registry)(log_in)
        kopf.index("v1", "pods", registry=self._registry)(pods)

    def start(self) -> None:
        threading.Thread(target=self._run, name="kopf", daemon=True).start()

    def size(self) -> int:
        return self.added

    def _run(self) -> None:
        settings = kopf.OperatorSettings()
        settings.posting.enabled = False
        settings.scanning.disabled = True
        operator = kopf.operator(
            registry=self._registry,
            settings=settings,
            standalone=True,
            namespaces=[self._namespace],
        )
        try:
            asyncio.run(operator)
        except Exception as error:
            self.on_failure(error)
