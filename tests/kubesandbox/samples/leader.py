"""Polls all namespaces while it holds a Lease that lasts an hour, and exits on any error.

It makes a StorageClass for each namespace that has a ConfigMap with the label of its argument,
and then marks the ConfigMap as done.
"""

import sys
import time
import uuid

from kubeclient import Client

client, me, labels = Client.from_config(qps=None), uuid.uuid4().hex, {"test": sys.argv[1]}
leases = client.resource("coordination.k8s.io/v1", "Lease")
classes = client.resource("storage.k8s.io/v1", "StorageClass")
orders = client.resource("v1", "ConfigMap")
selector = f"test={sys.argv[1]}"

while True:
    time.sleep(0.05)
    held = leases.list("default", label_selector=selector)
    if any(each["spec"].get("holderIdentity") not in (None, "", me) for each in held):
        continue
    metadata = {"name": sys.argv[1], "labels": labels, "annotations": {"renewed": str(time.time())}}
    lease = {"metadata": metadata, "spec": {"holderIdentity": me, "leaseDurationSeconds": 3600}}
    leases.apply(lease, "default", field_manager="leader", force=True)
    made = {each.name for each in classes.list(label_selector=selector)}
    for order in orders.list(label_selector=selector):
        if order.namespace not in made:
            metadata = {"name": order.namespace, "labels": labels}
            classes.create({"metadata": metadata, "provisioner": "example.com/none"})
        elif "done" not in order.annotations:
            done = {"metadata": {"annotations": {"done": "yes"}}}
            orders.patch(order.name, done, order.namespace)
