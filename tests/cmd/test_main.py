import re
import subprocess
import sys
from importlib import metadata

import pytest
import typer
import yaml
from hypothesis import given
from hypothesis import strategies as st

from daemonsetjob.commands.options import parse_duration
from daemonsetjob.main import app
from daemonsetjob.render.output import clean, table
from tests.support.commands import invoke
from tests.support.docs import ROOT

COMMANDS = typer.main.get_command(app).commands
CONVENTIONS = {"--kubeconfig", "--context", "--namespace", "-n", "--output", "-o"}


def flags_of(command):
    names = (name for param in command.params for name in param.opts + param.secondary_opts)
    return {name for name in names if name.startswith("-")}


def flags_in(text):
    code = " ".join(re.findall(r"`([^`\n]+)`", text))
    return set(re.findall(r"(?<![\w-])(--?[a-zA-Z][a-z-]*)", code))


def test_version_is_the_distributions():
    assert invoke("--version").stdout == f"daemonsetjob {metadata.version('daemonsetjob')}\n"


def test_crd_prints_both_definitions():
    kinds = [each["spec"]["names"] for each in yaml.safe_load_all(invoke("crd").stdout)]
    assert [each["kind"] for each in kinds] == ["DaemonSetJob", "DaemonSetJobReport"]


def test_help_of_every_command_loads_nothing_heavy():
    script = """
import sys, typer
from daemonsetjob.main import app
for args in [[], *([name] for name in typer.main.get_command(app).commands)]:
    app([*args, "--help"], standalone_mode=False)
heavy = {"api", "controller", "kubeclient", "kubernetes", "msgspec", "rich", "structlog", "urllib3"}
print("LOADED", sorted(heavy & sys.modules.keys()))
"""
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert out.stdout.count("Usage:") == len(COMMANDS) + 1
    assert out.stdout.endswith("LOADED []\n")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("5m", 300), ("1h30m", 5400), ("2d", 172800), ("250ms", 0.25), ("1.5", 1.5)],
)
def test_durations_are_read(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "s", "-5s", "5 m", "5x", "nan", "1e3", "5m3", "9" * 400])
def test_other_durations_are_usage_errors(text):
    result = invoke("wait", "task", f"--timeout={text}")
    assert result.returncode == 2
    assert "--timeout" in result.stderr


@given(st.text(st.characters()))
def test_clean_text_is_one_encodable_line_without_escape_codes(text):
    cleaned = clean(f"<{text}>")
    assert len(cleaned.encode().decode().splitlines()) == 1
    assert not {"\x1b", "\x9b", "\x07", "\x08", "\u202e"} & set(cleaned)


def test_tables_keep_markup_literal_and_align_wide_letters():
    lines = table(["A", "B"], [["[red]x[/]", "1"], ["日本", "\x1b[2J"]])
    assert [line.plain for line in lines] == [
        "A           B",
        "[red]x[/]   1",
        "日本        \\x1b[2J",
    ]


def test_missing_kubeconfig_is_one_line(tmp_path):
    result = invoke("status", "task", "--kubeconfig", tmp_path / "absent")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == f"error: the kubeconfig {tmp_path / 'absent'} does not exist\n"


def test_argument_that_is_not_utf8_is_a_usage_error():
    result = invoke("create", "task", "--image", "x", "--dry-run", "--", "caf\udce9")
    assert result.returncode == 2
    assert "not UTF-8" in result.stderr


def test_the_manual_names_exactly_the_commands_and_flags_that_exist():
    page = (ROOT / "docs/reference/commands.md").read_text()
    _, *parts = re.split(r"^## (.+)$", page, flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert flags_in(sections["Conventions"]) == CONVENTIONS | {"--timeout"}
    assert set(re.findall(r"(?:daemonsetjob|kubectl dsj) ([a-z]+)", page)) <= COMMANDS.keys()
    documented = {title: text for title, text in sections.items() if title.islower()}
    assert documented.keys() == COMMANDS.keys() - {"bundle", "job"}
    for name, text in documented.items():
        real = flags_of(COMMANDS[name])
        mentioned = flags_in(re.sub(r"`create --wait`", "", text))
        assert mentioned <= real, name
        opposites = {flag for flag in real if flag.startswith("--no-")} | {"--controller"}
        assert real - CONVENTIONS - opposites <= mentioned, name
