import json

from tests.support.commands import run
from tests.support.waiting import eventually


def test_plan_shows_each_pod_security_warning_once(dsj):
    fleet = dsj.fleet
    labels = {"pod-security.kubernetes.io/warn": "restricted"}
    fleet.client.resource("v1", "Namespace").patch(
        fleet.namespace, {"metadata": {"labels": labels}}
    )
    manifests = [fleet.manifest(), fleet.manifest()]
    manifests[1]["metadata"]["name"] = "second"
    bundle = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})

    def plan():
        return run("plan", "-f", "-", "-o", "json", input=bundle, kubeconfig=dsj.kubeconfig)

    # Admission learns of the label through its own cache.
    result = eventually(lambda: (result := plan()).stderr and result)
    [line] = result.stderr.splitlines()
    assert line.startswith('warning: would violate PodSecurity "restricted:latest": ')
    assert len(json.loads(result.stdout)["items"]) == 2
