"""The manifests in examples/, as far as a node in a user namespace can go."""

import json
import re
from pathlib import Path

import pytest
import yaml

from informers import InformerFactory
from tests.support import maintained
from tests.support.commands import invoke
from tests.support.docs import ROOT, code_blocks
from tests.support.real_pods import busybox_named, on_the_node
from tests.support.waiting import eventually


@pytest.fixture
def node(fleet):
    maintained.start(fleet)
    return fleet.nodes.add(1)[0]


def example(name):
    return yaml.safe_load((ROOT / f"examples/{name}.yaml").read_text())


def command(fleet, *args):
    return invoke(*args, "-n", fleet.namespace, kubeconfig=fleet.sandbox.kubeconfig).stdout


def test_every_example_has_a_test_here():
    names = {path.stem for path in ROOT.glob("examples/*.yaml")}
    assert names == {
        "nightly-cleanup",
        "pre-pull",
        "sysctl",
        "kernel-patch",
        "reboot-when-required",
        "upgrade-packages",
        "control-plane-first",
        "node-bootstrap",
        "mesh-test",
    }


def test_nightly_cleanup_deletes_the_old_dump_alone(fleet, node, pods):
    dumps = "mkdir /node/var/crash; cd /node/var/crash; touch new; touch -d 2020-01-01 old"
    pods.create("crash", node, **on_the_node(dumps))
    pods.wait("crash", "Succeeded")
    manifest = example("nightly-cleanup")
    manifest["spec"]["schedule"] = "0 3 29 2 *"  # A tick must not fall into the test.
    fleet.api.create(manifest, fleet.namespace)
    fleet.wait("nightly-cleanup")
    command(fleet, "rerun", "nightly-cleanup")
    fleet.wait("nightly-cleanup", succeeded=1)

    assert command(fleet, "logs", "nightly-cleanup") == f"[{node}] /crash/old\n"
    assert fleet.nodes.read_file(node, "/var/crash/new") == b""
    with pytest.raises(FileNotFoundError):
        fleet.nodes.read_file(node, "/var/crash/old")


def test_pre_pull_succeeds_where_the_image_is(fleet, node, tmp_path):
    fleet.nodes.load_image(busybox_named("docker.io/library/python:3.13", tmp_path / "python.tar"))
    fleet.api.create(example("pre-pull"), fleet.namespace)
    fleet.wait("pre-pull", phase="Complete", succeeded=1)


def test_sysctl_runs_but_the_hosts_kernel_refuses_it(fleet, node):
    manifest = example("sysctl")
    [container] = manifest["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    # The value that the host has, so that this could do no harm if it got through.
    setting = container["command"].pop().partition("=")[0]
    present = Path("/proc/sys", *setting.split(".")).read_text().strip()
    container["command"].append(f"{setting}={present}")
    fleet.api.create(manifest, fleet.namespace)
    fleet.wait("sysctl", failed=1)
    assert "Permission denied" in command(fleet, "logs", "sysctl")


# A sandbox node has no package manager, no init system and no kernel of its own.
STAND_INS = {
    "apt-get": 'echo "$*" >> /stand-ins/installed',
    "kubeadm": 'echo "kubeadm $*" >> /stand-ins/installed',
    "kubelet": 'grep -q kubelet= /stand-ins/installed && echo "Kubernetes v$VERSION"',
    "systemctl": '[ "$1" != reboot ] || { touch /stand-ins/rebooted; exec reboot -f; }',
    "uname": '[ -e /stand-ins/installed -a -e /stand-ins/rebooted ] && echo "$KERNEL"',
}


def run_with_stand_ins(fleet, pods, node, name, prepare="true"):
    """At any time of the week, and without the time to settle."""
    write = [f"cat > {name} <<'END'\n#!/bin/sh\n{text}\nEND" for name, text in STAND_INS.items()]
    folder = "mkdir /node/stand-ins; cd /node/stand-ins"
    pods.create("prepare", node, **on_the_node("\n".join([folder, *write, "chmod +x *", prepare])))
    pods.wait("prepare", "Succeeded")
    # Busybox's shell prefers its own uname, whatever the PATH.
    manifest = json.loads(json.dumps(example(name)).replace("$(uname", "$(/stand-ins/uname"))
    spec = manifest["spec"]
    spec.pop("windows", None)
    spec["maintenance"] |= {"lock": fleet.namespace, "settleSeconds": 0}
    pod = spec["jobTemplate"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    path = "/stand-ins:/opt/kubernetes/bin/applets:/bin:/usr/bin"
    container["env"] = [*container.get("env", ()), {"name": "PATH", "value": path}]
    container["volumeMounts"] = [{"name": "stand-ins", "mountPath": "/stand-ins"}]
    pod["volumes"] = [{"name": "stand-ins", "hostPath": {"path": "/stand-ins"}}]
    if "schedule" in spec:
        spec["schedule"] = "0 3 29 2 *"
    fleet.api.create(manifest, fleet.namespace)
    fleet.wait(name)


def test_kernel_patch_installs_reboots_and_labels_as_the_manual_says(fleet, node, pods):
    run_with_stand_ins(fleet, pods, node, "kernel-patch")
    fleet.wait("kernel-patch", phase="Complete", succeeded=1)
    assert b"install --yes linux-image-6.12" in fleet.nodes.read_file(node, "/stand-ins/installed")
    assert fleet.node_api.get(node).labels["example.com/kernel"] == "6.12"
    shown, *_ = map(yaml.safe_load, code_blocks("docs/operators/maintenance.md", "yaml"))
    assert shown["spec"].items() <= example("kernel-patch")["spec"].items()


def test_reboot_when_required_reboots_only_then(fleet, node, pods):
    name = "reboot-when-required"
    run_with_stand_ins(fleet, pods, node, name, prepare="touch /node/run/reboot-required")
    for run, steps in enumerate([["Check", "Reboot", "Run"], ["Check"]], 1):
        command(fleet, "rerun", name)
        fleet.wait(name, phase="Complete", run=run)
        taken = {step for _, step in maintained.steps_taken(fleet)}
        assert taken | {"Reboot"} == {*steps, "Reboot"}  # A reboot can leave its Job unfinished.
    assert fleet.nodes.read_file(node, "/stand-ins/rebooted") == b""


def test_upgrade_packages_fetches_first_and_reboots_only_if_required(fleet, node, pods):
    name = "upgrade-packages"
    run_with_stand_ins(fleet, pods, node, name)
    fleet.wait(name, phase="Complete")
    installed = fleet.nodes.read_file(node, "/stand-ins/installed")
    assert re.fullmatch(rb"update\n.*--download-only\n.*upgrade.*\nclean\n", installed)
    assert [step for _, step in maintained.steps_taken(fleet)] == [
        "Cleanup",
        "Prepare",
        "RebootCheck",
        "Run",
    ]


def test_control_plane_first_upgrades_kubeadm_and_then_the_kubelet(fleet, node, pods):
    run_with_stand_ins(fleet, pods, node, "control-plane-first")
    fleet.wait("control-plane-first", phase="Complete", succeeded=1)
    assert re.search(
        rb"(?s)kubeadm=.*upgrade node.*kubelet=",
        fleet.nodes.read_file(node, "/stand-ins/installed"),
    )


def test_node_bootstrap_prepares_a_new_node_and_takes_its_taint_off(fleet):
    maintained.start(fleet)
    fleet.api.create(example("node-bootstrap"), fleet.namespace)
    fleet.wait("node-bootstrap", phase="Complete")
    [node] = fleet.nodes.add(1, taints=[{"key": "example.com/unprepared", "effect": "NoSchedule"}])
    eventually(lambda: not fleet.node_api.get(node)["spec"].get("taints"))
    assert fleet.nodes.read_file(node, "/var/scratch/prepared") == b""


def test_mesh_test_reaches_every_peer_after_one_restart_of_the_whole_gang(fleet):
    nodes, manifest = fleet.nodes.add(3), example("mesh-test")
    pod = manifest["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    # Rank 1 fails the first time, when told to. Until then the others cannot finish.
    once = "[ $DSJ_RANK != 1 ] || [ -e /node/failed ] && exit; "
    once += "until [ -e /tmp/go ]; do sleep 0.1; done; touch /node/failed; exit 1"
    hindrance = on_the_node(once)
    pod |= {"initContainers": hindrance["containers"], "volumes": hindrance["volumes"]}
    pod["initContainers"][0]["name"] = "once"

    present, together = {}, set()

    def on_add(pod):
        present[pod.uid] = pod["spec"]["subdomain"]
        together.add(frozenset(present.values()))

    factory = fleet.enter_context(InformerFactory(fleet.client))
    watch = factory.informer("v1", "Pod", namespace=fleet.namespace)
    watch.add_handler(on_add=on_add, on_delete=lambda pod: present.pop(pod.uid))
    factory.start()
    fleet.start_controller()
    fleet.api.create(manifest, fleet.namespace)
    first, _ = fleet.running_pods(2)

    def published():
        slices = fleet.client.resource("discovery.k8s.io/v1", "EndpointSlice").list(fleet.namespace)
        return {
            f"{endpoint['hostname']}.{each.labels['kubernetes.io/service-name']}"
            f".{fleet.namespace}.svc {endpoint['nodeName']} {endpoint['addresses'][0]}"
            for each in slices
            for endpoint in each.get("endpoints") or ()
        }

    peers = fleet.kubectl("exec", first.name, "--", "cat", "/etc/daemonsetjob/peers").stdout
    assert [line.split()[1] for line in peers.splitlines()] == nodes
    eventually(lambda: published() == set(peers.splitlines()))
    [waiting] = (each for each in fleet.pods() if each["spec"]["nodeName"] == nodes[1])
    eventually(lambda: fleet.kubectl("exec", waiting.name, "-c", "once", "--", "touch", "/tmp/go"))

    fleet.wait("mesh-test", phase="Complete", succeeded=3, retries=1)
    lines = sorted(command(fleet, "logs", "mesh-test").splitlines())
    assert lines == [f"[{node}/mesh] reached {peer}" for node in nodes for peer in nodes]
    assert sorted(map(len, together)) == [1, 1], "two attempts, whose Pods never met"
