"""The operator of `three_children` in kopf, with each of kopf's two kinds of handler."""

import asyncio
import ssl
import threading
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import aiohttp
import kopf

from benchmarks.contenders import with_kopf

_WORKERS = 8
_APPLY = "application/apply-patch+yaml"
_POLL_SECONDS = 0.1


class _Operator:
    def __init__(self, kubeconfig: str, namespace: str, handler: Callable[..., Any]) -> None:
        self._handled: set[str] = set()
        registry = with_kopf.new_registry(kubeconfig)
        for on in (kopf.on.create, kopf.on.update, kopf.on.resume):
            on("benchmarks.example.com/v1", "parents", registry=registry)(handler)
        # Not `worker_limit`: an object's worker holds its place for seconds after its last event.
        settings = kopf.OperatorSettings()
        settings.execution.max_workers = _WORKERS
        # In an annotation, as by default, the record would need a write of its own.
        settings.persistence.diffbase_storage = kopf.StatusDiffBaseStorage(field="status.handled")
        arguments = [registry, namespace, settings]
        threading.Thread(target=with_kopf.operate, args=arguments, name="kopf", daemon=True).start()

    def await_handled(self, objects: int) -> None:
        while len(self._handled) < objects:
            time.sleep(_POLL_SECONDS)

    def _finish(self, body: Any, patch: Any) -> None:
        if body.status.get("round") != body.spec["round"]:
            patch.status["round"] = body.spec["round"]
        self._handled.add(body.meta.name)


class Threaded(_Operator):
    def __init__(self, kubeconfig: str, namespace: str) -> None:
        import kubernetes  # Here, so that the other contender does not pay for it.

        api = kubernetes.client.CoreV1Api(kubernetes.config.new_client_from_config(kubeconfig))
        self._patches = {
            "configmaps": api.patch_namespaced_config_map,
            "secrets": api.patch_namespaced_secret,
            "serviceaccounts": api.patch_namespaced_service_account,
        }
        super().__init__(kubeconfig, namespace, self._handle)

    def _handle(self, name: str, namespace: str, body: Any, patch: Any, **_: object) -> None:
        for plural, child in _children(body).items():
            self._patches[plural](
                name, namespace, child, field_manager="parents", force=True, _content_type=_APPLY
            )
        self._finish(body, patch)


class Async(_Operator):
    def __init__(self, kubeconfig: str, namespace: str) -> None:
        self._connection = with_kopf.connection(kubeconfig)
        self._workers = asyncio.Semaphore(_WORKERS)
        super().__init__(kubeconfig, namespace, self._handle)

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """Made on first use, since it needs kopf's event loop."""
        info = self._connection
        return aiohttp.ClientSession(
            info.server,
            connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=info.ca_path)),
            headers={"Authorization": f"Bearer {info.token}", "Content-Type": _APPLY},
            raise_for_status=True,
        )

    async def _handle(self, name: str, namespace: str, body: Any, patch: Any, **_: object) -> None:
        options = {"fieldManager": "parents", "force": "true"}
        async with self._workers:
            for plural, child in _children(body).items():
                path = f"/api/v1/namespaces/{namespace}/{plural}/{name}"
                async with self._session.patch(path, params=options, json=child) as response:
                    await response.read()
        self._finish(body, patch)


def _children(parent: Any) -> dict[str, dict[str, Any]]:
    name, data = parent.meta.name, {"round": str(parent.spec["round"])}
    children: dict[str, dict[str, Any]] = {
        "configmaps": {"kind": "ConfigMap", "metadata": {"name": name}, "data": data},
        "secrets": {"kind": "Secret", "metadata": {"name": name}, "stringData": data},
        "serviceaccounts": {"kind": "ServiceAccount", "metadata": {"name": name, "labels": data}},
    }
    for child in children.values():
        child["apiVersion"] = "v1"
        kopf.adopt(child)
    return children
