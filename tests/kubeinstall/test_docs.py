import shlex

import pytest
import structlog
import yaml

from kubeinstall import dump_yaml
from tests.support.commands import invoke
from tests.support.docs import code_blocks
from tests.support.installing import config_map, job

PAGE = "docs/operators/installer.md"


@pytest.fixture
def project(tmp_path, monkeypatch, kube_nodes):
    """The files that the page's examples name, in the working directory."""
    kube_nodes.add(1)
    (tmp_path / "manifests").mkdir()
    (tmp_path / "manifests" / "settings.yaml").write_text(dump_yaml(config_map("settings")))
    (tmp_path / "migrate.yaml").write_text(dump_yaml(job("migrate", kube_nodes.labels)))
    monkeypatch.chdir(tmp_path)


def test_the_commands_run(project, kube_sandbox, kube_namespace):
    for line in "".join(code_blocks(PAGE, "sh")).replace("shop", kube_namespace).splitlines():
        args = shlex.split(line)[1:]
        result = invoke(*args, kubeconfig=kube_sandbox.kubeconfig)
        assert result.returncode == (5 if "diff" in args else 0), result


def test_the_library_example_runs_and_stores_the_inventory_shown(
    project, kube_sandbox, config_maps, monkeypatch, capsys
):
    structlog.reset_defaults()  # Else the nodes' debug lines can cut into the example's own.
    monkeypatch.setenv("KUBECONFIG", str(kube_sandbox.kubeconfig))
    shown = yaml.safe_load(code_blocks(PAGE, "yaml")[0])
    try:
        exec(code_blocks(PAGE, "python")[0], {})
        stored = config_maps.get(shown["metadata"]["name"], "shop")
    finally:
        kube_sandbox.delete_namespace("shop")
    assert "ConfigMap shop/settings created" in capsys.readouterr().out
    assert (stored.labels, stored["data"]) == (shown["metadata"]["labels"], shown["data"])
