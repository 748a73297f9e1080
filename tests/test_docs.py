"""The README and the pages that no one package owns."""

import os
import re
import shlex
import sys

import pytest

from tests.support.commands import controller_process, invoke
from tests.support.docs import ROOT, code_blocks
from tests.support.runtime import deployment, running
from tests.support.waiting import eventually

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_readme_or_the_manuals_index_lists_every_page():
    index = ROOT / "docs/index.md"
    listed = {page.parent / path for page in (ROOT / "README.md", index) for path, _ in links(page)}
    assert set(PAGES[1:]) - listed - {index} == set()


def test_readme_walk_through_reruns_only_the_failed_node(fleet):
    good, bad = fleet.nodes.add(2)
    fleet.fail_on(bad)
    kubeconfig = fleet.sandbox.write_kubeconfig(namespace=fleet.namespace)
    _, serve, ask, drive = code_blocks("README.md", "sh")
    create, status, logs, rerun, history = (shlex.split(line)[1:] for line in drive.splitlines())
    with controller_process(kubeconfig, *shlex.split(serve)[2:], "--namespace", fleet.namespace):
        assert invoke(*create, kubeconfig=kubeconfig).returncode == 3
        assert bad in invoke(*status, kubeconfig=kubeconfig).stdout
        assert invoke(*logs, kubeconfig=kubeconfig).returncode == 0
        fleet.fail_on()
        assert invoke(*rerun, kubeconfig=kubeconfig).returncode == 0
        fleet.wait("patch", phase="Complete")
        eventually(lambda: "Complete" in invoke(*history, kubeconfig=kubeconfig).stdout)
        assert fleet.nodes.run_counts() == {good: 1, bad: 2}
        assert invoke(*shlex.split(ask)[1:], kubeconfig=kubeconfig).stdout.startswith("2 nodes: ")


def test_readme_controller_reports_and_stops(kube_sandbox, kube_client, kube_namespace, tmp_path):
    [program] = code_blocks("README.md", "python")
    kube_client.resource("apps/v1", "Deployment").create(deployment("web", "web:1"), kube_namespace)
    kubeconfig = kube_sandbox.write_kubeconfig(namespace=kube_namespace)
    output, environment = tmp_path / "output", os.environ | {"KUBECONFIG": str(kubeconfig)}
    with running([sys.executable, "-c", program], output, env=environment) as process:
        eventually(lambda: f"{kube_namespace}/web wants 0 replicas" in output.read_text())
        process.terminate()
        assert process.wait(60) == 0


def test_guides_first_manifest_runs(fleet):
    fleet.nodes.add(1)
    fleet.start_controller()
    fleet.kubectl("apply", "-f", "-", input=code_blocks("docs/operators/running.md", "yaml")[0])
    fleet.wait("raise-map-count", phase="Complete", succeeded=1)
