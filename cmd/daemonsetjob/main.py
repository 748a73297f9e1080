"""The entry point of `daemonsetjob` and of `kubectl dsj`."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from daemonsetjob.commands import (
    bundles,
    change,
    controller,
    inspect,
    jobs,
    launch,
    maintenance,
    try_out,
)
from daemonsetjob.commands.group import new_app
from daemonsetjob.commands.launch_options import WithCommand
from daemonsetjob.commands.options import version

app = new_app("Run one Job on every matching node of a Kubernetes cluster.", completion=True)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"daemonsetjob {version()}")
        raise typer.Exit


@app.callback()
def _root(
    _version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


app.command(cls=WithCommand)(launch.run)
app.command(cls=WithCommand)(launch.create)
app.command("list")(inspect.list_all)
app.command("nodes")(maintenance.list_nodes)
for _command in (
    inspect.plan,
    inspect.status,
    inspect.wait,
    inspect.logs,
    inspect.history,
    change.rerun,
    change.suspend,
    change.resume,
    change.abort,
    change.delete,
    maintenance.approve,
    maintenance.skip,
    maintenance.release,
    controller.controller,
    controller.crd,
    try_out.demo,
    try_out.sandbox,
):
    app.command()(_command)
app.add_typer(bundles.app, name="bundle")
app.add_typer(jobs.app, name="job")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A locale need not know every letter.
    as_plugin = Path(sys.argv[0]).stem == "kubectl-dsj"
    app(prog_name="kubectl dsj" if as_plugin else "daemonsetjob")
