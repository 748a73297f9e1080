import subprocess
import sys

PROGRAM = """
import sys
import informers, kubeclient
print("yaml" in sys.modules)

with kubeclient.Client.from_config(sys.argv[1]) as client:
    client.resource("v1", "Namespace").get("default")
heavy = {"asyncio", "kubernetes", "prometheus_client", "structlog", "subprocess", "tenacity"}
print(sorted(heavy & sys.modules.keys()))

import kuberuntime
print("kubernetes" in sys.modules)
"""


def test_heavy_packages_are_not_loaded_until_they_are_needed(kube_sandbox):
    command = [sys.executable, "-c", PROGRAM, kube_sandbox.kubeconfig]
    assert subprocess.check_output(command, text=True).splitlines() == ["False", "[]", "False"]
