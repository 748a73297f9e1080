"""CRDs with the fields of the two schedulers' PodGroups. Neither scheduler runs."""

from kubeinstall import wait_for_crd

_QUANTITIES = {"type": "object", "additionalProperties": {"x-kubernetes-int-or-string": True}}
_SHARED = {"minMember": {"type": "integer", "minimum": 1}, "minResources": _QUANTITIES}
_FIELDS = {
    "scheduling.volcano.sh/v1beta1": {
        "queue": {"type": "string", "default": "default"},
        "priorityClassName": {"type": "string"},
    },
    "scheduling.x-k8s.io/v1alpha1": {"scheduleTimeoutSeconds": {"type": "integer"}},
}
VOLCANO, COSCHEDULING = _FIELDS


def install_pod_groups(client, api_version):
    """Returns the resource."""
    group, version = api_version.split("/")
    spec = {"type": "object", "properties": _SHARED | _FIELDS[api_version]}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    approval = {"api-approved.kubernetes.io": "unapproved, for tests"}
    crd = {
        "metadata": {"name": f"podgroups.{group}", "annotations": approval},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }
    crds = client.resource("apiextensions.k8s.io/v1", "CustomResourceDefinition")
    wait_for_crd(client, crds.apply(crd, field_manager="tests"))
    return client.resource(api_version, "PodGroup")
