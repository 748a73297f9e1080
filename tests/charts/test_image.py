"""The Dockerfile's build stage, step by step in a temporary folder. No image is built."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from api import crd_yaml
from tests.support.chart import CHART
from tests.support.commands import controller_process, environment, run
from tests.support.docs import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
VENV = "/opt/venv"


def stages():
    """Each stage's instructions, as pairs of a keyword and the rest."""
    _, *texts = re.split(r"^FROM .*$", (ROOT / "Dockerfile").read_text(), flags=re.MULTILINE)
    return [re.findall(r"^([A-Z]+) (.*)$", text, re.MULTILINE) for text in texts]


def pins():
    lines = (ROOT / "requirements-image.txt").read_text().splitlines()
    pairs = [re.fullmatch(r"([\w.-]+)==([\w.]+)", line).groups() for line in lines]
    return {canonicalize_name(name): version for name, version in pairs}


def copy_context(source, folder):
    """.dockerignore excludes everything, and then names what to keep."""
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    kept = [rule.removeprefix("!") for rule in rules if rule.startswith("!")]
    assert "*" in rules
    assert source in (".", *kept)
    for name in kept if source == "." else [source]:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=lambda *_: ["__pycache__"])
        else:
            shutil.copy(ROOT / name, folder)


def output_of(argv, folder):
    result = subprocess.run(
        argv, cwd=folder, env=environment(), capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_pins_satisfy_the_project_and_hold_no_extra():
    pinned = pins()
    for wanted in map(Requirement, PROJECT["dependencies"]):
        assert pinned[canonicalize_name(wanted.name)] in wanted.specifier
    extras = [text for extra in PROJECT["optional-dependencies"].values() for text in extra]
    assert not {canonicalize_name(Requirement(text).name) for text in extras} & pinned.keys()


def test_final_stage_runs_the_build_stages_command_as_the_charts_user():
    final = dict(stages()[-1])
    user = yaml.safe_load((CHART / "values.yaml").read_text())["podSecurityContext"]
    assert final["USER"] == f"{user['runAsUser']}:{user['runAsGroup']}" != "0:0"
    assert final["COPY"] == f"--from=build {VENV} {VENV}"
    assert final["ENV"].startswith(f"PATH={VENV}/bin:")


def test_build_steps_install_only_the_pins_and_give_a_working_controller(fleet, tmp_path):
    build, final = stages()
    source, venv = tmp_path / "src", tmp_path / "venv"
    source.mkdir()
    for keyword, rest in build:
        words = [word.replace(VENV, str(venv)) for word in shlex.split(rest)]
        if keyword == "COPY":
            copy_context(words[0], source)
        elif keyword == "RUN":
            assert words[0] == "python"
            quicker = ["--no-compile"] if "install" in words else []
            output_of([sys.executable, *words[1:], *quicker], source)
        else:
            assert keyword == "WORKDIR"
    shutil.rmtree(source)

    found = (path.stem.split("-") for path in venv.glob("lib/*/site-packages/*.dist-info"))
    installed = {canonicalize_name(name): version for name, version in found}
    assert installed == pins() | {PROJECT["name"]: PROJECT["version"]}

    [entrypoint] = json.loads(dict(final)["ENTRYPOINT"])
    options = {"command": venv / "bin" / entrypoint, "cwd": tmp_path, "env": {"PYTHONPATH": None}}
    assert run("crd", **options).stdout == crd_yaml()
    fleet.nodes.add(1)
    fleet.create()
    with controller_process(fleet.sandbox.kubeconfig, "--namespace", fleet.namespace, **options):
        fleet.wait(phase="Complete", succeeded=1)
