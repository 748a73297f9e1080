"""What the Python samples share. An order is a ConfigMap, and its receipts are Secrets."""

import sys
import traceback

from informers import InformerFactory
from kubeclient import Client, KubeError
from workqueue import RateLimitingQueue

CORRECTED = "--corrected" in sys.argv

client = Client.from_config()
orders, receipts = client.resource("v1", "ConfigMap"), client.resource("v1", "Secret")
_factory = InformerFactory(client)
cached_orders = _factory.informer("v1", "ConfigMap", namespace=client.namespace)
cached_receipts = _factory.informer("v1", "Secret", namespace=client.namespace)


def run(reconcile):
    queue = RateLimitingQueue()
    cached_orders.add_handler(
        on_add=lambda new: queue.add(new.key), on_update=lambda _, new: queue.add(new.key)
    )
    _factory.start()
    _factory.wait_for_sync(timeout=60)
    while True:
        with queue.processing() as key:
            try:
                if order := cached_orders.get(key):
                    reconcile(order)
                queue.forget(key)
            except KubeError:
                traceback.print_exc(limit=0)
                queue.add_rate_limited(key)
