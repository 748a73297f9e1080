"""What an unset shell variable leaves of a command line."""

import pytest
import typer
from typer.core import TyperOption

from daemonsetjob._errors import Failure
from daemonsetjob.main import app
from tests.support.commands import invoke


def commands_of(group):
    for command in group.commands.values():
        yield from commands_of(command) if hasattr(command, "commands") else [command]


def refusal(*args, **options):
    result = invoke(*args, **options)
    assert (result.returncode, result.stdout) == (2, ""), args
    [line] = result.stderr.splitlines()
    return line


def test_no_flag_of_any_command_takes_an_empty_value():
    for command in commands_of(typer.main.get_command(app)):
        for param in command.params:
            if isinstance(param, TyperOption) and not param.is_flag:
                with pytest.raises(Failure, match=f"^{param.opts[0]} is empty"):
                    command.make_context(command.name, [param.opts[0], ""])


@pytest.mark.parametrize("selector", ["", " \t", ",", " , ,", "pool!=", "a=b,pool notin ()"])
def test_selector_that_lost_its_value_creates_nothing(dsj, selector):
    for command in (["run"], ["create", "task"]):
        error = dsj.error(*command, "-l", selector, "--", "true", code=2)
        assert error.endswith("is a shell variable unset?")
    assert not dsj.fleet.api.list(dsj.fleet.namespace)


def test_selector_may_ask_for_a_label_with_an_empty_value():
    assert invoke("run", "--dry-run", "-l", "example.com/role=", "true").returncode == 0


@pytest.mark.parametrize(
    ("args", "error"),
    [
        (["--context", "", "delete", "task"], "--context is empty"),
        (["-n", "", "bundle", "purge", "--owner=a=b"], "--namespace is empty"),
        (["release", "task", "--node=a", "--node="], "--node is empty"),
        (["delete", "task", ""], "NAME is empty"),
        (["create", "a", "--verify", "--drain", "true"], "--verify has no value before '--drain'"),
        (["run", "--image", "--max-parallel=1", "true"], "--image has no value before"),
        (["run", "--output-dir", "--", "true"], "--output-dir has no value before '--'"),
    ],
)
def test_error_names_what_has_no_value(args, error):
    assert refusal(*args).startswith(f"error: {error}")


@pytest.mark.parametrize("name", ["NAMESPACE", "SELECTOR", "CONTEXT", "LEADER_ELECT"])
def test_empty_variable_does_not_widen_the_controller(name):
    variable = f"DAEMONSETJOB_{name}"
    assert refusal("controller", env={variable: ""}).startswith(f"error: ${variable} is empty")


def test_controllers_variable_may_be_empty_under_its_flag_or_as_a_list():
    env = {"DAEMONSETJOB_NAMESPACE": "", "DAEMONSETJOB_MAINTENANCE_NAMESPACE": ""}
    assert "kubeconfig" in invoke("controller", "-n", "ops", env=env).stderr
