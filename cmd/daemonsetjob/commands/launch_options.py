"""The flags that `create` and `run` share, and how their command is told from those flags."""

from typing import Annotated, Any

import typer
from typer.core import TyperOption

from daemonsetjob._errors import ExitCode, Failure
from daemonsetjob.commands.options import duration_option
from daemonsetjob.commands.values import CheckedCommand

DEFAULT_IMAGE = "busybox:1.37"
DEFAULT_REBOOT = "nsenter -t 1 -m -- reboot"
_ORDER = "put the flags first, then --, then the command"

Command = Annotated[
    list[str] | None,
    typer.Argument(metavar="[-- COMMAND...]", help="What to run, or the arguments of --script."),
]
Script = Annotated[
    str | None,
    typer.Option("--script", metavar="FILE", help="Run this script; - is standard input."),
]
Host = Annotated[
    bool, typer.Option("--host", help="Run as root in the node's own namespaces, with its files.")
]
Image = Annotated[
    str | None,
    typer.Option("--image", metavar="IMAGE", help=f"The image, instead of {DEFAULT_IMAGE}."),
]
Env = Annotated[
    list[str] | None,
    typer.Option("--env", metavar="NAME=VALUE", help="Set a variable. Can be repeated."),
]
NodeSelector = Annotated[
    str | None,
    typer.Option("--selector", "-l", metavar="SELECTOR", help="Only nodes with these labels."),
]
TolerateAll = Annotated[bool, typer.Option("--tolerate-all", help="Run on tainted nodes too.")]
MaxParallel = Annotated[
    str | None, typer.Option("--max-parallel", metavar="N|N%", help="The most nodes at once.")
]
StartInterval = Annotated[
    float | None, duration_option("--start-interval", "The least time between two starts.")
]
Deadline = Annotated[
    float | None, duration_option("--deadline", "Fail a run that takes longer than this.")
]
Gang = Annotated[
    bool, typer.Option("--gang", help="Start all nodes together, and stop them if one fails.")
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Only print the manifest. Needs no cluster.")
]


class WithCommand(CheckedCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """The value of `--reboot` is optional, which typer cannot express."""
        flags = args[: args.index("--")] if "--" in args else args
        completed = [
            f"{arg}={DEFAULT_REBOOT}" if arg == "--reboot" and following.startswith("-") else arg
            for arg, following in zip(flags, [*flags[1:], "--"], strict=False)
        ] + args[len(flags) :]
        if not ctx.resilient_parsing:
            self._check_words(completed)
        return super().parse_args(ctx, completed)

    def _check_words(self, args: list[str]) -> None:
        """Without `--`, the `-l` of `ls -l /tmp` would be read as our selector."""
        options = [param for param in self.params if isinstance(param, TyperOption)]
        with_value = {flag for option in options if not option.is_flag for flag in option.opts}
        names_left = len(self.params) - len(options) - 1  # The arguments before the command.
        position = 0
        while position < len(args) and (word := args[position]) != "--":
            if _is_flag(word):
                position += 2 if word in with_value else 1
            elif names_left:
                position, names_left = position + 1, names_left - 1
            else:
                rest = args[position:]
                rest = rest[: rest.index("--") + 1] if "--" in rest else rest
                doubtful = [each for each in rest if _is_flag(each)]
                if position >= 2 and args[position - 2] == "--reboot":
                    doubtful.insert(0, args[position - 1])
                if doubtful:
                    message = f"cannot tell whether {doubtful[0]!r} is part of the command"
                    raise Failure(f"{message}; {_ORDER}", ExitCode.USAGE)
                return
        if names_left and position + 1 < len(args):  # The command's first word would be the name.
            raise Failure("give NAME before --, and the command after it", ExitCode.USAGE)


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word != "-"
