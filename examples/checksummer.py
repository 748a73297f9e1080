"""Annotates each ConfigMap that has the label `checksum=true` with a checksum of its data.

It is wired by hand from an informer and a workqueue, to show what a Manager does for you.
"""

import hashlib
import json
import sys
import threading
import time

from informers import InformerFactory
from kubeclient import Client, NotFound
from kubetypes.core.v1 import ConfigMap
from workqueue import RateLimitingQueue, ShutDown, on_stop_signal

ANNOTATION = "example.com/checksum"


class Checksummer:
    def __init__(self, client: Client, factory: InformerFactory, workers: int = 2) -> None:
        self.client = client
        self.queue: RateLimitingQueue[str] = RateLimitingQueue(name="checksums")
        self.cache = factory.informer(
            ConfigMap, namespace=client.namespace, label_selector="checksum=true"
        )
        # Handlers only note the key. The worker reads the latest state when its turn comes.
        self.cache.add_handler(
            on_add=lambda obj: self.queue.add(obj.key),
            on_update=lambda old, new: self.queue.add(new.key),
        )
        self.workers = [
            threading.Thread(target=self.work, name=f"checksums-{n}") for n in range(workers)
        ]

    def __enter__(self) -> "Checksummer":
        for worker in self.workers:
            worker.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.queue.shut_down()
        for worker in self.workers:
            worker.join()  # Bounded: every request has a timeout.

    def work(self) -> None:
        while True:
            try:
                key = self.queue.get()
            except ShutDown:
                return
            try:
                self.sync(key)
                self.queue.forget(key)
            except NotFound:
                self.queue.forget(key)
            except Exception as error:
                print(f"{key}: {error}; retrying", file=sys.stderr)
                self.queue.add_rate_limited(key)
            finally:
                self.queue.done(key)

    def sync(self, key: str) -> None:
        # One cache, read by key. With several, call factory.wait_for_sync before any work.
        if (obj := self.cache.get(key)) is None:
            return
        data = json.dumps(obj.data, sort_keys=True)
        checksum = hashlib.sha256(data.encode()).hexdigest()
        if obj.annotations.get(ANNOTATION) != checksum:
            # With the version, the server refuses a checksum of data that has changed since.
            change = {
                "resourceVersion": obj.resource_version,
                "annotations": {ANNOTATION: checksum},
            }
            config_maps = self.client.resource(ConfigMap)
            config_maps.patch(obj.name, {"metadata": change}, obj.namespace)


def main() -> None:
    # A signal handler must take no lock, so it leaves a note for the loop below.
    signals: list[int] = []
    with (
        on_stop_signal(signals.append),
        Client.from_config() as client,
        InformerFactory(client) as factory,
        Checksummer(client, factory),
    ):
        factory.start()
        while not signals:
            time.sleep(0.1)


if __name__ == "__main__":
    main()
