import re
import threading
from contextlib import contextmanager

import pytest

from kubeclient import Forbidden
from kuberuntime import LeaderElection, Manager, WebhookServer
from tests.support.docs import ROOT, code_blocks
from tests.support.runtime import config_map, deployment
from tests.support.waiting import eventually

PAGE = "docs/authors/writing-a-controller.md"
IMAGE_LISTER, REGISTRAR = code_blocks(PAGE, "python")


@pytest.fixture
def example(kube_sandbox, kube_namespace, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(kube_sandbox.write_kubeconfig(namespace=kube_namespace)))

    @contextmanager
    def run(code):
        names = {}
        thread = threading.Thread(target=exec, args=(code, names), daemon=True)
        thread.start()
        eventually(lambda: "manager" in names)
        try:
            yield names
        finally:
            names["manager"].stop()
            thread.join(60)
            names["client"].close()
        assert not thread.is_alive()

    return run


def by_name(resource, namespace):
    return {obj.name: obj for obj in resource.list(namespace)}


def test_first_example_lists_images(example, client, config_maps):
    with example(IMAGE_LISTER):
        client.resource("apps/v1", "Deployment").create(deployment("web", "nginx"))
        listing = eventually(lambda: by_name(config_maps, client.namespace).get("web-images"))
    assert listing["data"] == {"main": "nginx"}


@pytest.mark.parametrize("unlabel", [False, True])
def test_second_example_waits_for_its_secret_and_cleans_up(example, client, config_maps, unlabel):
    def reasons():
        return {event["reason"] for event in client.resource("v1", "Event").list(client.namespace)}

    with example(REGISTRAR):
        config_maps.create(config_map("shop", labels={"register": "yes"}))
        eventually(lambda: reasons() == {"NoCredentials"})
        client.resource("v1", "Secret").create({"metadata": {"name": "shop"}})
        eventually(lambda: "Registered" in reasons())
        if unlabel:
            config_maps.patch("shop", {"metadata": {"labels": None}})
        config_maps.delete("shop")
        eventually(lambda: "Unregistered" in reasons())
        eventually(lambda: "shop" not in by_name(config_maps, client.namespace))


def test_managers_example_reports_from_its_task(example, config_maps, capsys):
    config_maps.create(config_map("a"))
    with example(*code_blocks("docs/authors/manager.md", "python")) as names:
        assert eventually(lambda: names.get("reported")).wait(60)
    assert "1 ConfigMaps" in capsys.readouterr().out


def test_asyncio_example_greets(example, config_maps):
    with example(*code_blocks("docs/authors/asyncio.md", "python")):
        config_maps.create(config_map("a", labels={"greet": ""}))
        eventually(lambda: config_maps.get("a").get("data") == {"greeting": "hello"})


def test_webhooks_example_sets_and_keeps_the_team(example, kube_sandbox, client, config_maps):
    [code] = code_blocks("docs/authors/webhooks.md", "python")
    code = code.replace(":9443", "127.0.0.1:0").replace("/certs", str(kube_sandbox.cert_dir))
    warnings = []
    client.add_warning_handler(warnings.append)
    with example(code) as names:
        eventually(lambda: names["manager"].webhook_port)
        with kube_sandbox.webhooks(names["manager"]):
            assert config_maps.create(config_map("a")).labels["team"] == "unknown"
            config_maps.patch("a", {"metadata": {"labels": {"team": "shop"}}})
            with pytest.raises(Forbidden, match="team cannot change"):
                config_maps.patch("a", {"metadata": {"labels": {"team": "blog"}}})
    assert warnings == ["please set the label team"]


def test_manual_lists_exactly_the_metrics_that_exist(kube_client):
    election, webhooks = LeaderElection("default", "lock"), WebhookServer(cert_dir="unread")
    manager = Manager(kube_client, leader_election=election, webhooks=webhooks)
    exported = {
        family.name + "_total" * (family.type == "counter")
        for family in manager.registry.collect()
        if not family.name.startswith("process_")
    }
    page = (ROOT / "docs/reference/library-metrics.md").read_text()
    first_cells = " ".join(re.findall(r"^\|([^|]+)", page, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == exported
