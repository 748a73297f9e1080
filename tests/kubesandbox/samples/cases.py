"""The scenario and the check of each sample operator."""

import os
import sys
from pathlib import Path

from kubesandbox import crash_test
from tests.support.waiting import eventually

FOLDER = Path(__file__).parent


def place_order(client, namespace, until=None):
    orders = client.resource("v1", "ConfigMap")
    orders.create({"metadata": {"name": "order"}}, namespace)
    if until:
        orders.wait_for("order", lambda order: until in order.get("data", {}), namespace)


def has_one_receipt(client, namespace):
    count = len(client.resource("v1", "Secret").list(namespace))
    assert count == 1, f"{count} receipts"


def crash_sample(sandbox, ledger, sample, *, corrected, **options):
    def entries(namespace):
        return [path.suffix[1:] for path in ledger.glob(f"{namespace}.*")]

    def is_charged_once(client, namespace):
        assert len(entries(namespace)) == 1, f"{len(entries(namespace))} charges"
        order = client.resource("v1", "ConfigMap").get("order", namespace)
        assert entries(namespace) == [order["data"]["id"]]

    def place_and_cancel(client, namespace):
        place_order(client, namespace)
        eventually(lambda: entries(namespace))
        client.resource("v1", "ConfigMap").delete("order", namespace)
        client.resource("v1", "ConfigMap").wait_for_deletion("order", namespace)

    def leaves_nothing(client, namespace):
        assert not entries(namespace), "still reserved"

    scenario, check = {
        "generated_name.py": (lambda *at: place_order(*at, until="receipt"), has_one_receipt),
        "outside_id.py": (lambda *at: place_order(*at, until="charged"), is_charged_once),
        "stale_count.py": (place_order, has_one_receipt),
        "finalizer.sh": (place_and_cancel, leaves_nothing),
    }[sample]
    program = "sh" if sample.endswith(".sh") else sys.executable
    command = [program, FOLDER / sample, *(["--corrected"] if corrected else [])]
    path = f"{sandbox.program('kubectl').parent}{os.pathsep}{os.environ['PATH']}"
    env = {"LEDGER": str(ledger), "PATH": path}
    return crash_test(sandbox, command, scenario, check, env=env, **options)
