"""Gives each order a receipt. With a generated name, it cannot tell that it has made one."""

from contextlib import suppress

from loop import CORRECTED, orders, receipts, run

from kubeclient import AlreadyExists


def reconcile(order):
    if "receipt" in order.get("data", {}):
        return
    if CORRECTED:
        name = f"receipt-{order.uid}"
        with suppress(AlreadyExists):
            receipts.create({"metadata": {"name": name}})
    else:
        name = receipts.create({"metadata": {"generateName": "receipt-"}}).name
    orders.patch(order.name, {"data": {"receipt": name}})


run(reconcile)
