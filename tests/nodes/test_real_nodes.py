import re
import tarfile
import urllib.request

import pytest

from kubesandbox import RealNodes, SandboxError
from tests.support.commands import background
from tests.support.real_pods import busybox_named, on_the_node, script
from tests.support.waiting import eventually

BOOT_ID = "/proc/sys/kernel/random/boot_id"


def boot_id(fleet, node):
    return fleet.node_api.get(node)["status"]["nodeInfo"]["bootID"]


def readiness(fleet, node):
    conditions = fleet.node_api.get(node)["status"]["conditions"]
    return next(each["status"] for each in conditions if each["type"] == "Ready")


def test_logs_exec_and_port_forward_reach_a_pod_and_so_does_a_pod_on_another_node(fleet, pods):
    here, there = fleet.nodes.add(2)
    serve = "echo served > /tmp/index.html; httpd -p 8000 -h /tmp; echo listening; sleep 600"
    pods.create("server", here, containers=[script(serve)])
    address = pods.wait("server", "Running")["status"]["podIP"]
    eventually(lambda: fleet.kubectl("logs", "server").stdout == "listening\n")
    assert fleet.kubectl("exec", "-i", "server", "--", "rev", input="abc\n").stdout == "cba\n"

    forward = ["port-forward", "-n", fleet.namespace, "--address=127.0.0.1", "server", ":8000"]
    kubectl = fleet.sandbox.program("kubectl")
    with background(*forward, command=kubectl, kubeconfig=fleet.sandbox.kubeconfig) as forwarding:
        port = forwarding.until(lambda: re.search(r":(\d+) ->", forwarding.stdout))[1]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{port}", timeout=60) as response:
            assert response.read() == b"served\n"

    pods.create("client", there, containers=[script(f"wget -qO- {address}:8000")])
    pods.wait("client", "Succeeded")
    assert fleet.kubectl("logs", "client").stdout == "served\n"


def test_reboot_keeps_the_disk_and_changes_the_boot_id_that_containers_see(fleet, pods):
    [node] = fleet.nodes.add(1)
    before = boot_id(fleet, node)
    write = f"cat {BOOT_ID} | tee /node/etc/seen /node/run/seen; ln -s /etc/seen /node/link"
    pods.create("write", node, **on_the_node(write))
    pods.wait("write", "Succeeded")
    assert fleet.nodes.read_file(node, "/run/seen") == f"{before}\n".encode()

    fleet.nodes.reboot(node)
    assert boot_id(fleet, node) != before
    assert fleet.nodes.read_file(node, "/link") == f"{before}\n".encode()
    with pytest.raises(FileNotFoundError, match=f"{node}:/run/seen"):
        fleet.nodes.read_file(node, "/run/seen")
    pods.create("read", node, containers=[script(f"cat {BOOT_ID}")])
    pods.wait("read", "Succeeded")
    assert fleet.kubectl("logs", "read").stdout.strip() == boot_id(fleet, node)


def test_pod_reboots_its_own_node_alone(fleet, pods):
    node, bystander = fleet.nodes.add(2)
    before = {name: boot_id(fleet, name) for name in fleet.nodes.names}
    once = f"grep -q {before[node]} {BOOT_ID} && nsenter -t 1 -m reboot -f"
    pods.create("reboot", node, **on_the_node(once))
    eventually(lambda: boot_id(fleet, node) != before[node])
    assert fleet.nodes.read_file(bystander, BOOT_ID).decode().strip() == before[bystander]


def test_node_that_a_pod_powers_off_stays_down_while_simulated_ones_live_on(
    fleet, pods, kube_nodes, tmp_path
):
    [simulated] = kube_nodes.add(1)
    [node] = fleet.nodes.add(1)
    once = "test -e /node/etc/last || { echo words > /node/etc/last; poweroff -f; }"
    pods.create("off", node, **on_the_node(once))
    eventually(lambda: readiness(fleet, node) == "Unknown")
    assert readiness(fleet, simulated) == "True"
    assert fleet.nodes.read_file(node, "/etc/last") == b"words\n"

    fleet.nodes.load_image(busybox_named("localhost/late:1", tmp_path / "late.tar"))
    fleet.nodes.power_on(node)
    assert readiness(fleet, node) == "True"
    pods.create("late", node, containers=[script("true", image="localhost/late:1")])
    pods.wait("late", "Succeeded")


def test_loaded_image_runs_on_present_and_later_nodes(fleet, pods, tmp_path):
    fleet.nodes.add(1)
    fleet.nodes.load_image(busybox_named("localhost/own:1", tmp_path / "own.tar"))
    fleet.nodes.add(1)
    for node in fleet.nodes.names:
        pods.create(node, node, containers=[script("true", image="localhost/own:1")])
        pods.wait(node, "Succeeded")


def test_what_is_no_image_archive_is_refused_and_harms_no_later_node(fleet, tmp_path):
    fleet.nodes.add(1)
    (tmp_path / "manifest.json").write_text("[")
    with tarfile.open(tmp_path / "broken.tar", "w") as archive:
        archive.add(tmp_path / "manifest.json", "manifest.json")
    for name, words in {
        "absent.tar": "No such file",
        "manifest.json": "not an uncompressed image archive",
        "broken.tar": "cannot import",
    }.items():
        with pytest.raises(SandboxError, match=words):
            fleet.nodes.load_image(tmp_path / name)
    fleet.nodes.add(1)


def test_closing_removes_the_nodes_and_their_pods(fleet, pods):
    taint = {"key": "dedicated", "effect": "NoSchedule"}
    with RealNodes(fleet.sandbox, labels={"a": "1"}) as nodes:
        nodes.add("named.example.com", labels={"b": "2"}, taints=[taint])
        node = fleet.node_api.get("named.example.com")
        assert node.labels.items() >= {"a": "1", "b": "2"}.items()
        assert node["spec"]["taints"] == [taint]
        pods.create("left", node.name, containers=[script("sleep 600")])
        with pytest.raises(SandboxError, match="'other' is not one of these"):
            nodes.reboot("other")
    assert not fleet.node_api.list(field_selector=f"metadata.name={node.name}")
    assert not fleet.pods()
