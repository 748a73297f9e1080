"""The tutorial's last step: its one file, as an image on real nodes, with no YAML of ours."""

import os
import runpy
import sys
from pathlib import Path

import pytest

from kubeclient import ApiError, Forbidden, ObjectMeta
from kubesandbox import RealNodes, Sandbox
from kubetypes.coordination.v1 import Lease
from kubetypes.core.v1 import ConfigMap, Pod, Secret
from tests.support.docs import ROOT, code_blocks, tutorial_files
from tests.support.image import build_image, output_of
from tests.support.waiting import eventually

IMAGE = "registry.example.com/websites:1"


def test_two_replicas_elect_a_leader_reconcile_deny_and_convert(tmp_path):
    folder = tmp_path / "websites"
    folder.mkdir()
    for name, text in tutorial_files().items():
        (folder / name).write_text(text)
    wheel = ["wheel", "--no-deps", "--no-build-isolation", f"--wheel-dir={folder}"]
    output_of(sys.executable, "-m", "pip", *wheel, ROOT / "packaging/library")
    image = build_image(tmp_path, IMAGE, folder)
    module = runpy.run_path(str(folder / "website.py"))

    with Sandbox(real_nodes=True) as sandbox, sandbox.client() as client:
        nodes = RealNodes(sandbox)
        nodes.load_image(image)
        nodes.add(2)
        path = [sandbox.program("kubectl").parent, Path(sys.executable).parent, os.environ["PATH"]]
        env = [
            f"PATH={':'.join(map(str, path))}",
            f"KUBECONFIG={sandbox.kubeconfig}",
            f"IMAGE={IMAGE}",
        ]
        commands = code_blocks("docs/authors/tutorial.md", "sh")[-1]
        output_of(
            "env", "-C", folder, *env, f"HOME={tmp_path}", "bash", "-eo", "pipefail", "-c", commands
        )

        pods = client.resource(Pod).list("websites")
        leader = client.resource(Lease).wait_for(
            "websites", lambda lease: lease.spec.holder_identity, "websites"
        )
        assert len(pods) == 2
        assert sum(leader.spec.holder_identity.startswith(pod.name) for pod in pods) == 1

        websites, old = (client.resource(module[name]) for name in ("Website", "OldWebsite"))
        site = module["OldWebsite"](
            metadata=ObjectMeta(name="shop", namespace="default"), spec=module["OldSpec"]("none", 0)
        )

        def is_admitted():  # The Service learns of a ready Pod a moment late.
            try:
                return old.create(site, dry_run=True)
            except ApiError as error:
                raise AssertionError(error) from None

        eventually(is_admitted)
        old.create(site)
        ready = websites.wait_for("shop", "Ready", "default", timeout=120)
        assert (ready.spec.replicas, ready.spec.host) == (0, "shop.default.example.com")
        assert old.get("shop", "default").spec.domain == ready.spec.host
        assert client.resource(Secret).get("shop", "default").data["ADMIN_PASSWORD"]
        with pytest.raises(Forbidden, match="host cannot change"):
            old.patch("shop", {"spec": {"domain": "other"}}, "default")

        sandbox.kubectl("delete", "website/shop", "--timeout=60s")
        assert client.resource(ConfigMap).get("directory", "default").data == {}
        for pod in client.resource(Pod).list("websites"):
            assert pod.status.container_statuses[0].restart_count == 0
            assert "forbidden" not in "".join(client.pod_logs(pod.name, "websites"))
