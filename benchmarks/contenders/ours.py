"""This project's informer."""

import random
import time
from functools import partial
from importlib import import_module
from statistics import median
from typing import Any, Literal

from msgspec import Struct

from benchmarks.contenders.cache import Cache
from informers import InformerFactory
from kubeclient import Client, Object

_LOOKUP_ROUNDS = 15


class _Spec(Struct, rename="camel"):
    node_name: str = ""


class _Pod(Struct):
    spec: _Spec


def node_of(pod: Object) -> list[str]:
    return [pod.view(_Pod).spec.node_name]


def _owners_of(pod: Object) -> list[str]:
    return [owner.name for owner in pod.owner_references]


def _pod_class() -> Any:
    """Imported here, so that only the sides that use it pay for it."""
    from kubetypes.core.v1 import Pod

    return Pod


class Informer(Cache):
    def __init__(
        self,
        kubeconfig: str,
        namespace: str,
        *,
        index: bool = False,
        decode: Literal["typed", "structs", "dicts"] | None = None,
        managed_fields: bool = False,
        gather: float | None = None,
    ) -> None:
        super().__init__()
        import_module("structlog")  # Otherwise `start` would, and it would count toward the list.
        client = Client.from_config(kubeconfig)
        next(client.resource("v1", "Pod").pages(namespace, page_size=1))
        self._factory = (
            InformerFactory(client) if gather is None else InformerFactory(client, gather=gather)
        )
        informer: Any = partial(
            self._factory.informer, namespace=namespace, managed_fields=managed_fields
        )
        match decode:
            case None:
                self._pods = informer("v1", "Pod")
            case "typed":
                self._pods = informer(_pod_class())
            case "structs":
                shape = _pod_class()
                self._pods = informer("v1", "Pod", transform=lambda pod: pod.view(shape))
            case "dicts":
                self._pods = informer("v1", "Pod", transform=Object.to_dict)
        if index:
            self._pods.add_index("node", node_of)
        self._handler = self._pods.add_handler(on_add=self.on_add, on_update=self.on_update)

    def sync(self, pods: int) -> None:
        self.start()
        self._factory.wait_for_sync()
        if self.added != pods:
            raise RuntimeError(f"the handler saw {self.added} of {pods} Pods")

    def start(self) -> None:
        self._factory.start()

    def size(self) -> int:
        return len(self._pods)

    def await_updates(self, count: int) -> tuple[int, float]:
        if self._pods.health().relists:
            raise RuntimeError("the informer listed again, so it did not get each event")
        return super().await_updates(count)


class Lister:
    def __init__(self, kubeconfig: str, namespace: str) -> None:
        self._pods = Client.from_config(kubeconfig).resource("v1", "Pod")
        self._namespace = namespace

    def measure(self, pods: int) -> tuple[float, float]:
        """Returns the wall time and the CPU of one list."""
        began, cpu = time.monotonic(), time.process_time()
        if (count := sum(map(len, self._pods.pages(self._namespace)))) != pods:
            raise RuntimeError(f"listed {count} of {pods} Pods")
        return time.monotonic() - began, time.process_time() - cpu


class Lookups:
    """Asks a cache of all the Pods, and a cache of a sample, for the Pods of that sample."""

    def __init__(self, kubeconfig: str, namespace: str, sample: str) -> None:
        with InformerFactory(Client.from_config(kubeconfig)) as factory:
            self._caches = [
                factory.informer("v1", "Pod", namespace=namespace, label_selector=selector)
                for selector in (sample, None)
            ]
            for cache in self._caches:
                cache.add_index("owner", _owners_of)
            factory.start()
            factory.wait_for_sync()

    def measure(self) -> list[dict[str, float]]:
        pods = self._caches[0].list()
        random.Random(0).shuffle(pods)
        keys = [f"{pod.namespace}/{pod.name}" for pod in pods]
        owners = [_owners_of(pod)[0] for pod in pods]
        times: list[tuple[list[int], list[int]]] = [([], []) for _ in self._caches]
        for _ in range(_LOOKUP_ROUNDS):
            for cache, (gets, by_indexes) in zip(self._caches, times, strict=True):
                began = time.perf_counter_ns()
                found = all(cache.get(key) is not None for key in keys)
                between = time.perf_counter_ns()
                found &= all(cache.by_index("owner", owner) for owner in owners)
                by_indexes.append(time.perf_counter_ns() - between)
                gets.append(between - began)
                if not found:
                    raise RuntimeError("a lookup found nothing")
        return [
            {
                "objects": len(cache),
                "get_ns": median(gets) / len(pods),
                "by_index_ns": median(by_indexes) / len(pods),
            }
            for cache, (gets, by_indexes) in zip(self._caches, times, strict=True)
        ]
