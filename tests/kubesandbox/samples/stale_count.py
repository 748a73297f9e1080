"""Gives each order a receipt if it has none. The bug is to take the cache's word for that."""

from loop import CORRECTED, cached_receipts, receipts, run


def reconcile(order):
    if cached_receipts.list() or (CORRECTED and receipts.list(order.namespace)):
        return
    receipts.create({"metadata": {"generateName": "receipt-"}})


run(reconcile)
