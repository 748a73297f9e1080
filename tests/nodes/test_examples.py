"""The manifests in examples/, as far as a node in a user namespace can go."""

from pathlib import Path

import pytest
import yaml

from tests.support.commands import invoke
from tests.support.docs import ROOT
from tests.support.real_pods import busybox_named, on_the_node


@pytest.fixture
def node(fleet):
    fleet.start_controller()
    return fleet.nodes.add(1)[0]


def example(name):
    return yaml.safe_load((ROOT / f"examples/{name}.yaml").read_text())


def command(fleet, *args):
    return invoke(*args, "-n", fleet.namespace, kubeconfig=fleet.sandbox.kubeconfig).stdout


def test_every_example_has_a_test_here():
    names = {path.stem for path in ROOT.glob("examples/*.yaml")}
    assert names == {"nightly-cleanup", "pre-pull", "sysctl"}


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
