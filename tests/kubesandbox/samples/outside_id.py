"""Charges each order, as a file in LEDGER. The bug is to charge before the id is stored."""

import os
import uuid
from pathlib import Path

from loop import CORRECTED, client, orders, run


def charge(charge_id):
    Path(os.environ["LEDGER"], f"{client.namespace}.{charge_id}").touch()


def reconcile(order):
    data = order.get("data", {})
    if "charged" in data:
        return
    if not CORRECTED:
        charge(charge_id := uuid.uuid4().hex)
        orders.patch(order.name, {"data": {"id": charge_id, "charged": "yes"}})
    elif "id" in data:
        charge(data["id"])
        orders.patch(order.name, {"data": {"charged": "yes"}})
    else:
        unchanged = {"resourceVersion": order.resource_version}
        orders.patch(order.name, {"metadata": unchanged, "data": {"id": uuid.uuid4().hex}})


run(reconcile)
