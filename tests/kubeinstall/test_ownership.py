"""Updates that a server-side apply cannot make alone."""

import pytest

from kubeinstall import Hooks, ObjectError, dump_yaml
from tests.support.installing import actions, config_map, crd, job, manifest, workload


@pytest.fixture
def kubectl(kube_sandbox, kube_namespace):
    def run(command, *bodies):
        text = "---\n".join(map(dump_yaml, bodies))
        kube_sandbox.kubectl(*command.split(), "-n", kube_namespace, "-f", "-", input=text)

    return run


def changes(outcome):
    lines = outcome.diff.splitlines()[2:]
    return [" ".join(line.split()) for line in lines if line[0] in "+-"]


@pytest.mark.parametrize("command", ["apply", "apply --server-side", "create"])
def test_a_field_removed_after_adoption_from_kubectl_goes(bundle, live, kubectl, command):
    kubectl(command, config_map("ours", a="1", b="2"), config_map("theirs", a="1", b="2"))
    for data in ({"a": "1", "b": "2"}, {"a": "1"}):
        bundle.apply([config_map("ours", **data)], on_exists="update")
        kubectl("apply", config_map("theirs", **data))
        assert live("ours")["data"] == live("theirs")["data"] == data
    assert actions(bundle.apply([config_map("ours", a="1")])) == {"ours": "unchanged"}


@pytest.mark.parametrize("command", ["apply", "create"])
def test_an_adopted_workload_loses_a_probe_with_its_defaults(bundle, live, kubectl, command):
    old, new = workload("Deployment", "a"), workload("Deployment", "a")
    probe = {"livenessProbe": {"httpGet": {"port": 80}}, "env": [{"name": "A", "value": "1"}]}
    old["spec"]["template"]["spec"]["containers"][0] |= probe
    kubectl(command, old)
    for body in (old, new):
        bundle.apply([body], on_exists="update", wait=False)
    (container,) = live("a", "Deployment", "apps/v1")["spec"]["template"]["spec"]["containers"]
    assert not container.keys() & probe.keys()


def test_adoption_keeps_what_the_server_filled_in(bundle, live, kubectl):
    service = manifest("v1", "Service", "a", spec={"type": "NodePort", "ports": [{"port": 80}]})
    given = [service, workload("Deployment", "b"), workload("StatefulSet", "c")]
    given.append(job("d", metadata={"labels": {"own": "1"}}))
    kubectl("apply", *given)

    def specs():
        return [live(e["metadata"]["name"], e["kind"], e["apiVersion"])["spec"] for e in given]

    before = specs()
    preview = bundle.diff(given, on_exists="update")
    assert [line for each in preview for line in changes(each) if line[0] == "-"] == []
    bundle.apply(given, on_exists="update", wait=False)
    assert specs() == before
    assert set(actions(bundle.apply(given, wait=False)).values()) == {"unchanged"}


@pytest.mark.parametrize("first", ["kubectl", "another set"])
def test_adoption_removes_what_only_the_earlier_manifest_had_and_diff_says_so(
    bundle, new_bundle, live, kubectl, kube_sandbox, kube_namespace, first
):
    old = config_map("a", kept="1", removed="2")
    if first == "kubectl":
        kubectl("apply", old)
    else:
        new_bundle(owner={"app": "other"}).apply([old])
    kube_sandbox.kubectl("-n", kube_namespace, "patch", "cm/a", "-p", '{"data":{"patched":"3"}}')
    before = live("a")

    (preview,) = bundle.diff([config_map("a", kept="1")], on_exists="update")
    assert '- removed: "2"' in changes(preview)
    assert '- patched: "3"' not in changes(preview)
    assert live("a") == before
    bundle.apply([config_map("a", kept="1")], on_exists="update")

    assert live("a")["data"] == {"kept": "1", "patched": "3"}
    assert live("a").annotations == {}


def test_adoption_leaves_what_kubectl_create_alone_has_set(bundle, live, kubectl):
    kubectl("create", config_map("a", ours="1", theirs="2"))
    for value in "12":
        bundle.apply([config_map("a", ours=value)], on_exists="update")
    assert live("a")["data"] == {"ours": "2", "theirs": "2"}


def test_a_write_just_before_the_adoption_is_kept(
    new_bundle, live, kubectl, config_maps, kube_namespace
):
    kubectl("apply", config_map("a", kept="1", removed="2"))
    hooks = Hooks(
        before_update=lambda _: config_maps.patch("a", {"data": {"late": "3"}}, kube_namespace)
    )
    new_bundle(hooks=hooks).apply([config_map("a", kept="1")], on_exists="update")
    assert live("a")["data"] == {"kept": "1", "late": "3"}


@pytest.mark.parametrize(
    ("kind", "field", "strategy"),
    [("Deployment", "strategy", "Recreate"), ("StatefulSet", "updateStrategy", "OnDelete")],
)
def test_a_workload_moves_from_its_default_strategy_and_back(bundle, kind, field, strategy):
    default = workload(kind, "a")
    changed = workload(kind, "a", image="app:2", **{field: {"type": strategy}})
    first = bundle.apply([default], wait=False)[0].object
    (preview,) = bundle.diff([changed])
    assert {"- rollingUpdate:", f"+ type: {strategy}"} <= set(changes(preview))

    second = bundle.apply([changed], wait=False)[0].object

    assert (second.uid, second["spec"]) == (first.uid, preview.object["spec"])
    assert second["spec"][field] == {"type": strategy}
    assert actions(bundle.apply([changed], wait=False)) == {"a": "unchanged"}
    assert bundle.apply([default], wait=False)[0].object["spec"] == first["spec"]


def test_a_strategy_that_contradicts_itself_is_refused(bundle, live):
    bundle.apply([workload("Deployment", "a")], wait=False)
    both = {"type": "Recreate", "rollingUpdate": {"maxSurge": 1}}
    with pytest.raises(ObjectError, match="may not be specified"):
        bundle.apply([workload("Deployment", "a", strategy=both)], wait=False)
    assert live("a", "Deployment", "apps/v1")["spec"]["strategy"]["type"] == "RollingUpdate"


def test_a_custom_resource_moves_to_a_version_with_a_new_defaulted_field(
    bundle, kube_client, kube_namespace, group
):
    def version(name, **fields):
        fields |= {key: {"type": "integer"} for key in ("size", "removed", "theirs")}
        spec = {"type": "object", "properties": fields}
        schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
        return {"name": name, "served": True, "storage": name == "v2", "schema": schema}

    def widget(version, **spec):
        return [definition, manifest(f"{group}/{version}", "Widget", "w", spec=spec)]

    definition, colour = crd(group), {"type": "string", "default": "red"}
    definition["spec"]["versions"] = [version("v1"), version("v2", colour=colour)]
    bundle.apply(widget("v1", size=1, removed=1))
    old = kube_client.resource(f"{group}/v1", "Widget")
    old.patch("w", {"spec": {"theirs": 1}}, kube_namespace, field_manager="operator")

    with pytest.raises(ObjectError, match="szie"):
        bundle.diff(widget("v2", szie=2))
    assert changes(bundle.diff(widget("v2", size=2))[1]) == [
        "- removed: 1",
        "- size: 1",
        "+ size: 2",
    ]
    moved = bundle.apply(widget("v2", size=2))[1]

    assert moved.object["spec"] == {"size": 2, "colour": "red", "theirs": 1}
    # An operator that still writes the old version brings the fault back.
    old.patch("w", {"spec": {"theirs": 2}}, kube_namespace, field_manager="operator")
    assert bundle.apply(widget("v2", size=3))[1].object["spec"]["size"] == 3
    assert actions(bundle.apply(widget("v2", size=3)))["w"] == "unchanged"
