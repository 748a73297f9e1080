"""Refuses what an unset shell variable leaves of a value, in every command.

A missing flag often means "all" or "no limit". An empty one must never be read as a missing one.
"""

import os
from collections.abc import Collection
from typing import Any

from typer.core import TyperCommand, TyperOption

from daemonsetjob._errors import ExitCode, Failure

_HINT = "is a shell variable unset?"


class CheckedCommand(TyperCommand):
    """A command that takes neither a blank value nor one of its own flags for a value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            given, _, _ = self.make_parser(ctx).parse_args(args=list(args))
            if "help" not in given:
                self._check_values(ctx, given)
        return super().parse_args(ctx, args)

    def _check_values(self, ctx: Any, given: dict[str, Any]) -> None:
        options = [each for each in self.get_params(ctx) if isinstance(each, TyperOption)]
        flags = {"--", *(flag for each in options for flag in each.opts + each.secondary_opts)}
        for param in self.params:
            value = given.get(param.name or "")
            if not isinstance(param, TyperOption):
                if param.required:  # The words of a node's command are optional, and may be blank.
                    _check((param.metavar or "an argument").rstrip("."), value, flags=())
            elif value is not None:
                _check(param.opts[0], value, flags)
            elif isinstance(param.envvar, str) and not param.multiple:  # A list may be empty.
                _check(f"${param.envvar}", os.environ.get(param.envvar), flags=())


def _check(name: str, value: object, flags: Collection[str]) -> None:
    for text in value if isinstance(value, list | tuple) else [value]:
        if not isinstance(text, str):
            continue
        if not text.replace(",", "").strip():
            raise Failure(f"{name} is empty; {_HINT}", ExitCode.USAGE)
        if text.partition("=")[0] in flags:
            raise Failure(f"{name} has no value before {text!r}; {_HINT}", ExitCode.USAGE)
