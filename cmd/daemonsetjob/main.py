"""The entry point of `daemonsetjob` and of `kubectl dsj`."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from daemonsetjob import _controller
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
    _controller.controller,
    _controller.crd,
):
    app.command()(_command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A locale need not know every letter.
    as_plugin = Path(sys.argv[0]).stem == "kubectl-dsj"
    app(prog_name="kubectl dsj" if as_plugin else "daemonsetjob")
