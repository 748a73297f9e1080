"""The flags that commands share, and the client that they describe."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any

import typer

from daemonsetjob.commands.completion import daemonset_job_names, namespace_names, node_names
from daemonsetjob.render.output import Format

if TYPE_CHECKING:
    from kubeclient import Client

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_PART = re.compile(rf"({_NUMBER})(ms|s|m|h|d)")
_LONGEST_SECONDS = 2**31 - 1

Kubeconfig = Annotated[
    str | None,
    typer.Option(
        "--kubeconfig",
        metavar="FILE",
        help="The kubeconfig to use, instead of $KUBECONFIG or ~/.kube/config.",
    ),
]
Context = Annotated[
    str | None, typer.Option("--context", metavar="NAME", help="The kubeconfig context to use.")
]
Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        metavar="NAME",
        help="The namespace, instead of the context's.",
        autocompletion=namespace_names,
    ),
]
Files = Annotated[
    list[str],
    typer.Option(
        "--filename",
        "-f",
        metavar="FILE",
        help="A file or folder of manifests, or - for standard input. Can be repeated.",
    ),
]
Output = Annotated[
    Format | None, typer.Option("--output", "-o", help="Print a document instead of text.")
]


def parse_duration(text: str | float) -> float:
    """Seconds, from `90s`, `5m`, `1h30m` or a bare number of seconds."""
    text = str(text)
    if re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif text and not _PART.sub("", text):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
    else:
        raise typer.BadParameter(f"{text!r} is not a duration such as 90s, 5m or 1h30m")
    if seconds > _LONGEST_SECONDS:
        raise typer.BadParameter(f"{text!r} is too long")
    return seconds


def duration_option(flag: str, help: str, **options: Any) -> Any:
    """For `Annotated[float, ...]`. The value is in seconds."""
    return typer.Option(flag, parser=parse_duration, metavar="DURATION", help=help, **options)


Name = Annotated[
    str,
    typer.Argument(metavar="NAME", help="The DaemonSetJob.", autocompletion=daemonset_job_names),
]
Nodes = Annotated[
    list[str] | None,
    typer.Option(
        "--node", metavar="NODE", help="Only this node. Can be repeated.", autocompletion=node_names
    ),
]
Timeout = Annotated[
    float | None,
    duration_option("--timeout", "Give up waiting after this long, such as 90s or 5m."),
]


def connect(kubeconfig: str | None, context: str | None, **options: Any) -> "Client":
    """A client for the caller to close. Its warnings and the server's go to standard error."""
    import structlog

    from daemonsetjob.render.logs import log_warnings_by_default
    from kubeclient import Client

    log_warnings_by_default()
    client = Client.from_config(
        kubeconfig, context, user_agent=f"daemonsetjob/{version()}", **options
    )
    # Each text once and as the whole message, as kubectl shows it. The controller's stay JSON.
    client.add_warning_handler(lru_cache(maxsize=1024)(structlog.get_logger().warning))
    return client


def version() -> str:
    from importlib import metadata

    return metadata.version("daemonsetjob")
