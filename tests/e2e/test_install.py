"""The wheel, installed away from the checkout with its declared dependencies and no extra."""

import re
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from tests.support.commands import controller_process, run
from tests.support.docs import ROOT


def link_dependencies(distribution, site):
    """Links what pip would install from this environment, which needs no network."""
    for requirement in map(Requirement, distribution.requires or ()):
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        needed = metadata.distribution(requirement.name)
        tops = {file.parts[0] for file in needed.files} - {"..", "__pycache__"}
        if missing := [top for top in tops if not (site / top).exists()]:
            for top in missing:
                (site / top).symlink_to(needed.locate_file(top))
            link_dependencies(needed, site)


def install(folder):
    def python(*args):
        subprocess.run([sys.executable, "-m", *args], cwd=ROOT, check=True, timeout=240)

    python("hatchling", "build", "--target=wheel", f"--directory={folder}")
    [wheel] = folder.glob("*.whl")
    home = folder / "venv"
    venv.create(home, symlinks=True)
    python("pip", f"--python={home}/bin/python", "install", "--no-deps", "--no-index", wheel)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    [ours] = metadata.distributions(path=[str(site)])
    link_dependencies(ours, site)
    return home / "bin"


def test_installed_wheel_runs_the_controller_and_the_demo(fleet, tmp_path):
    scripts = install(tmp_path)
    away = {"cwd": tmp_path, "env": {"PYTHONPATH": None}}
    probe = "import importlib.util as u; print(u.find_spec('api').origin, u.find_spec('rattler'))"
    origin, extra = run("-c", probe, command=scripts / "python", **away).stdout.split()
    assert Path(origin).is_relative_to(tmp_path)
    assert extra == "None"
    assert run("--help", command=scripts / "kubectl-dsj", **away).returncode == 0

    away["command"] = scripts / "daemonsetjob"
    fleet.nodes.add(1)
    fleet.create()
    with controller_process(fleet.sandbox.kubeconfig, "-n", fleet.namespace, **away) as controller:
        fleet.wait(phase="Complete", succeeded=1)
        assert controller.stop() == 0

    # The session's sandbox has fetched the programs, and only fetching needs the extra.
    demo = run("demo", "--nodes=2", **away)
    assert demo.returncode == 0, demo.stderr
    assert "no container is executed" in demo.stdout
    assert "2/2 succeeded, 1 retry" in demo.stdout
    assert sorted(re.findall(r"^node-\d+ +Succeeded +(\d)", demo.stdout, re.MULTILINE)) == [
        "1",
        "2",
    ]
