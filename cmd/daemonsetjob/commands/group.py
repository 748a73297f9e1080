"""What all commands have in common: where the connection flags may stand, and how they fail."""

from typing import Any

import typer
from typer.core import TyperGroup

from daemonsetjob._errors import ExitCode, Failure, as_failure
from daemonsetjob.commands.values import CheckedCommand
from daemonsetjob.render.output import note

_CONNECTION_FLAGS = ("-n", "--namespace", "--context", "--kubeconfig")


class Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Moves connection flags that come before the command, as kubectl allows, behind it."""
        early: list[str] = []
        rest = list(args)
        while rest and rest[0].partition("=")[0] in _CONNECTION_FLAGS:
            width = 1 if "=" in rest[0] else 2
            early, rest = early + rest[:width], rest[width:]
        return super().parse_args(ctx, rest[:1] + early + rest[1:] if rest else args)

    def invoke(self, ctx: Any) -> Any:
        try:
            _require_unicode(ctx.args)
            return super().invoke(ctx)
        except Exception as error:
            if (failure := as_failure(error)) is None:
                raise
            note(f"error: {failure}", "red")
            raise typer.Exit(int(failure.code)) from None


class _App(typer.Typer):
    """An app whose commands all check their values."""

    def command(self, name: str | None = None, **options: Any) -> Any:
        options.setdefault("cls", CheckedCommand)
        return super().command(name, **options)


def new_app(help: str, *, completion: bool = False) -> typer.Typer:
    return _App(
        cls=Commands,
        help=help,
        no_args_is_help=True,
        add_completion=completion,
        rich_markup_mode=None,
        # Its tracebacks can show local variables, and those can hold credentials.
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )


def _require_unicode(args: list[str]) -> None:
    for arg in args:
        try:
            arg.encode()
        except UnicodeEncodeError:
            raise Failure(f"the argument {arg!a} is not UTF-8", ExitCode.USAGE) from None
