"""The commands that write: `create`, `rerun`, `suspend`, `resume` and `abort`."""

import math
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from daemonsetjob._errors import ExitCode, Failure
from daemonsetjob.commands.options import (
    Context,
    Kubeconfig,
    Name,
    Namespace,
    Output,
    Timeout,
    connect,
    duration_option,
)
from daemonsetjob.render.output import Format, note, print_document, say

if TYPE_CHECKING:
    from daemonsetjob.client.steer import Edit

Wait = Annotated[bool, typer.Option("--wait", help="Then wait for the run, as `wait` does.")]

_REBOOT = "nsenter -t 1 -m -- reboot"


class Create(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """The value of `--reboot` is optional, which typer cannot express."""
        flags = args[: args.index("--")] if "--" in args else args
        completed = [
            f"{arg}={_REBOOT}" if arg == "--reboot" and following.startswith("-") else arg
            for arg, following in zip(flags, [*flags[1:], "--"], strict=False)
        ]
        return super().parse_args(ctx, completed + args[len(flags) :])


def create(
    name: Name,
    image: Annotated[str, typer.Option("--image", metavar="IMAGE", help="The image to run.")],
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND...]", help="Instead of the image's own command."),
    ] = None,
    selector: Annotated[
        str | None,
        typer.Option("--selector", "-l", metavar="SELECTOR", help="Only nodes with these labels."),
    ] = None,
    tolerate_all: Annotated[
        bool, typer.Option("--tolerate-all", help="Run on tainted nodes too.")
    ] = False,
    env: Annotated[
        list[str] | None,
        typer.Option("--env", metavar="NAME=VALUE", help="Set a variable. Can be repeated."),
    ] = None,
    max_parallel: Annotated[
        str | None, typer.Option("--max-parallel", metavar="N|N%", help="The most nodes at once.")
    ] = None,
    max_failed: Annotated[
        str | None,
        typer.Option("--max-failed", metavar="N|N%", help="Stop once more nodes than this fail."),
    ] = None,
    max_retries: Annotated[
        int | None, typer.Option("--max-retries", metavar="N", help="Retries for a failed node.")
    ] = None,
    start_interval: Annotated[
        float | None, duration_option("--start-interval", "The least time between two starts.")
    ] = None,
    deadline: Annotated[
        float | None, duration_option("--deadline", "Fail a run that takes longer than this.")
    ] = None,
    ttl: Annotated[
        float | None, duration_option("--ttl", "Delete it this long after it finished.")
    ] = None,
    schedule: Annotated[
        str | None, typer.Option("--schedule", metavar="CRON", help="Run at each tick, not now.")
    ] = None,
    time_zone: Annotated[
        str | None,
        typer.Option("--time-zone", metavar="ZONE", help="That of --schedule and --window."),
    ] = None,
    drain: Annotated[
        bool, typer.Option("--drain", help="Cordon and drain each node first.")
    ] = False,
    reboot: Annotated[
        str | None,
        typer.Option(
            "--reboot",
            metavar="[LINE]",
            help=f"Then reboot it, by default with `{_REBOOT}`. Makes the Pod privileged.",
        ),
    ] = None,
    verify: Annotated[
        str | None,
        typer.Option("--verify", metavar="LINE", help="Uncordon it only if this succeeds in sh."),
    ] = None,
    windows: Annotated[
        list[str] | None,
        typer.Option(
            "--window",
            metavar="WINDOW",
            help="Begin nodes only then, as in 'Sat,Sun 22:00-04:00'. Can be repeated.",
        ),
    ] = None,
    topology_key: Annotated[
        str | None,
        typer.Option("--topology-key", metavar="LABEL", help="One value of this label at a time."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only print the manifest. Needs no cluster.")
    ] = False,
    wait: Wait = False,
    timeout: Timeout = None,
    output: Output = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Run a command on every matching node."""
    from api.schedule import schedule_warning
    from daemonsetjob.client.compose import compose, maintenance, number_or_percentage, window
    from daemonsetjob.client.lookup import daemonset_jobs
    from daemonsetjob.client.steer import Edit
    from daemonsetjob.render.live import wait_and_conclude

    _check_waiting(wait, timeout)
    if dry_run and wait:
        raise Failure("--dry-run leaves nothing to --wait for", ExitCode.USAGE)
    try:
        steps = maintenance(drain, reboot, verify)
        if steps and max_parallel is None:
            max_parallel = "1"
        manifest = compose(
            name,
            namespace,
            image=image,
            command=command or (),
            env=env or (),
            selector=selector,
            tolerate_all=tolerate_all,
            on_the_host=reboot is not None,
            rollout={
                "maxParallel": number_or_percentage(max_parallel),
                "maxFailed": number_or_percentage(max_failed),
                "maxRetries": max_retries,
                "startIntervalSeconds": _whole(start_interval),
                "activeDeadlineSeconds": _whole(deadline),
                "ttlSecondsAfterFinished": _whole(ttl),
                "schedule": schedule,
                "timeZone": time_zone,
                "windows": [window(each) for each in windows or ()] or None,
                "topologyKey": topology_key,
                "maintenance": steps,
            },
        )
    except ValueError as error:
        raise Failure(str(error), ExitCode.USAGE) from None
    if schedule and (warning := schedule_warning(schedule, time_zone or "")):
        note(f"warning: {warning}", "yellow")
    if dry_run:
        print_document(manifest, output or Format.YAML)
        return
    with connect(kubeconfig, context) as client:
        created = daemonset_jobs(client).create(manifest, field_validation="Strict")
        if not (wait and output):
            _announce(Edit(created, True), "created", output)
        if wait:
            wait_and_conclude(client, created, timeout=timeout, output=output)


def rerun(
    name: Name,
    failed: Annotated[
        bool, typer.Option("--failed", help="Only nodes that failed or never started.")
    ] = False,
    nodes: Annotated[
        list[str] | None,
        typer.Option("--node", metavar="NODE", help="Only this node. Can be repeated."),
    ] = None,
    wait: Wait = False,
    timeout: Timeout = None,
    output: Output = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Run all nodes again, or some of them. Lifts an abort."""
    from daemonsetjob.client import steer
    from daemonsetjob.client.lookup import find
    from daemonsetjob.render.live import wait_and_conclude

    _check_waiting(wait, timeout)
    if failed and nodes:
        raise Failure("give either --failed or --node", ExitCode.USAGE)
    with connect(kubeconfig, context) as client:
        edit = steer.rerun(client, find(client, name, namespace), failed=failed, nodes=nodes or ())
        _announce(edit, "rerun requested", output, quiet=wait and output is not None)
        if wait:
            wait_and_conclude(client, edit.obj, timeout=timeout, output=output)


def suspend(
    name: Name,
    output: Output = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Start nothing new. Running Jobs finish."""
    from daemonsetjob.client import steer
    from daemonsetjob.client.lookup import find

    with connect(kubeconfig, context) as client:
        _announce(steer.suspend(client, find(client, name, namespace)), "suspended", output)


def resume(
    name: Name,
    output: Output = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Let Jobs start again, after suspend or abort."""
    from daemonsetjob.client import steer
    from daemonsetjob.client.lookup import find

    with connect(kubeconfig, context) as client:
        _announce(steer.resume(client, find(client, name, namespace)), "resumed", output)


def abort(
    name: Name,
    output: Output = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Delete the unfinished Jobs and fail the run."""
    from daemonsetjob.client import steer
    from daemonsetjob.client.lookup import find

    with connect(kubeconfig, context) as client:
        _announce(steer.abort(client, find(client, name, namespace)), "aborted", output)


def _announce(edit: "Edit", verb: str, output: Format | None, *, quiet: bool = False) -> None:
    if output is None:
        say(f"daemonsetjob.workflow.k8s.io/{edit.obj.name} {verb if edit.changed else 'unchanged'}")
    elif not quiet:
        stored = edit.obj.to_dict()
        stored["metadata"].pop("managedFields", None)
        print_document(stored, output)
    for text in edit.notes:
        note(f"note: {text}")


def _check_waiting(wait: bool, timeout: float | None) -> None:
    if timeout is not None and not wait:
        raise Failure("--timeout needs --wait", ExitCode.USAGE)


def _whole(seconds: float | None) -> int | None:
    return None if seconds is None else math.ceil(seconds)
