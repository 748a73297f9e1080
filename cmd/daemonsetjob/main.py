"""The entry point of `daemonsetjob` and of `kubectl dsj`."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from daemonsetjob import _bundles, _change, _controller, _inspect, _jobs, _try
from daemonsetjob._group import new_app
from daemonsetjob._options import version

app = new_app("Run one Job on every matching node of a Kubernetes cluster.")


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


for _command in (
    _change.create,
    _inspect.plan,
    _inspect.status,
    _inspect.wait,
    _inspect.logs,
    _change.rerun,
    _change.suspend,
    _change.resume,
    _change.abort,
    _controller.controller,
    _controller.crd,
    _try.demo,
    _try.sandbox,
):
    app.command()(_command)
app.add_typer(_bundles.app, name="bundle")
app.add_typer(_jobs.app, name="job")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A locale need not know every letter.
    as_plugin = Path(sys.argv[0]).stem == "kubectl-dsj"
    app(prog_name="kubectl dsj" if as_plugin else "daemonsetjob")
