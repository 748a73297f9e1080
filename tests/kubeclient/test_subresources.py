import pytest

from kubeclient import NotFound, Selector, TooManyRequests, field_equals
from tests.support.runtime import deployment

POD = {
    "metadata": {"name": "web", "labels": {"app": "web"}},
    "spec": {"containers": [{"name": "main", "image": "web"}]},
}


@pytest.fixture
def pods(client):
    return client.resource("v1", "Pod")


def test_scale_is_read_and_written_without_naming_its_kind(client):
    deployments = client.resource("apps/v1", "Deployment")
    deployments.create(deployment("web", "web:1"))
    assert deployments.get("web", subresource="scale").kind == "Scale"

    def scale(replicas):
        return {"metadata": {"name": "web"}, "spec": {"replicas": replicas}}

    assert deployments.update(scale(2), subresource="scale", dry_run=True)["spec"]["replicas"] == 2
    deployments.apply(scale(1), subresource="scale", field_manager="scaler", force=True)
    assert deployments.get("web")["spec"]["replicas"] == 1


def test_eviction_honours_a_disruption_budget(client, pods):
    budgets = client.resource("policy/v1", "PodDisruptionBudget")
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    budgets.create({"metadata": {"name": "web"}, "spec": spec})
    pods.create(POD)
    pods.patch_status("web", {"phase": "Running"})
    with pytest.raises(TooManyRequests, match="disruption budget"):
        pods.create({"metadata": {"name": "web"}}, subresource="eviction", timeout=5)
    budgets.delete("web")
    pods.create({"metadata": {"name": "web"}}, subresource="eviction")
    with pytest.raises(NotFound):
        pods.get("web")


def test_ephemeral_container_is_added(pods):
    pods.create(POD)
    patch = {"spec": {"ephemeralContainers": [{"name": "debug", "image": "busybox"}]}}
    pods.patch("web", patch, strategy="strategic", subresource="ephemeralcontainers")
    assert pods.get("web")["spec"]["ephemeralContainers"][0]["name"] == "debug"


def test_two_managers_apply_their_own_conditions(gadgets):
    gadgets.untyped.create({"metadata": {"name": "g"}, "spec": {}})
    for name in ("Fed", "Watered"):
        status = {"conditions": [{"type": name, "status": "True"}]}
        body = {"metadata": {"name": "g"}, "status": status}
        gadgets.untyped.apply(body, field_manager=name, subresource="status")
    assert [each.type for each in gadgets.get("g").status.conditions] == ["Fed", "Watered"]


def test_delete_by_selector_spares_the_rest(client, maps):
    for name, app in [("a", "web"), ("b", "web"), ("c", "db"), ("d", "db")]:
        maps.create({"metadata": {"name": name, "labels": {"app": app}}})

    def names():
        return "".join(each.name for each in maps.list(client.namespace))

    maps.delete_collection(label_selector="app=db", dry_run=True)
    maps.delete_collection(label_selector=Selector.from_labels({"app": "web"}))
    assert names() == "cd"
    maps.delete_collection(field_selector=field_equals("metadata.name", "c"))
    for empty in (None, " ", ",", Selector.from_labels({})):
        with pytest.raises(ValueError, match="everything=True"):
            maps.delete_collection(label_selector=empty, field_selector=empty)
    assert names() == "d"
    maps.delete_collection(everything=True)
    assert names() == ""
