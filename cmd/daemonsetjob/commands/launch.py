"""The commands that make a DaemonSetJob of their flags: `run` and `create`."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from daemonsetjob._errors import ExitCode, Failure
from daemonsetjob.commands import launch_options as flags
from daemonsetjob.commands.change import Wait, announce, check_waiting
from daemonsetjob.commands.options import (
    Context,
    Kubeconfig,
    Namespace,
    Nodes,
    Output,
    Timeout,
    connect,
    duration_option,
)
from daemonsetjob.render.output import Format, note, print_document

# Only for a client that was killed. One that lives has read the answers long before.
_RUN_TTL_SECONDS = 3600
_MAX_FAILED_HELP = "Stop once more nodes than this fail."


def run(
    command: flags.Command = None,
    script: flags.Script = None,
    host: flags.Host = False,
    image: flags.Image = None,
    env: flags.Env = None,
    selector: flags.NodeSelector = None,
    nodes: Nodes = None,
    tolerate_all: flags.TolerateAll = False,
    max_parallel: flags.MaxParallel = None,
    max_failed: Annotated[
        str, typer.Option("--max-failed", metavar="N|N%", help=_MAX_FAILED_HELP)
    ] = "100%",
    start_interval: flags.StartInterval = None,
    deadline: flags.Deadline = None,
    gang: flags.Gang = False,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Instead of a random name.")
    ] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Leave the DaemonSetJob.")] = False,
    no_group: Annotated[
        bool, typer.Option("--no-group", help="Print each line behind its node's name.")
    ] = False,
    folder: Annotated[
        Path | None,
        typer.Option("--output-dir", metavar="DIR", help="Write each node's output to DIR/NODE."),
    ] = None,
    limit_bytes: Annotated[
        int, typer.Option("--limit-bytes", metavar="N", min=1, help="Cut each node's output here.")
    ] = 64 * 1024,
    dry_run: flags.DryRun = False,
    timeout: Timeout = None,
    output: Output = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Run a command on every matching node, print the answers, and clean up.

    Exits with 0 if it succeeded on every node, and with 3 if a node failed, was skipped or was
    lost, or if none matched.
    """
    from daemonsetjob.client.compose import compose, limits
    from daemonsetjob.client.pod import pod_template
    from daemonsetjob.client.script import read_script
    from daemonsetjob.commands.run import Options, run_everywhere

    if script is None and not command:
        raise Failure("give a command after --, or --script", ExitCode.USAGE)
    with _usage_errors():
        template = pod_template(
            image=flags.DEFAULT_IMAGE if image is None else image,
            command=command or (),
            script=None if script is None else read_script(script),
            env=env or (),
            nodes=nodes or (),
            tolerate_all=tolerate_all,
            host=host,
        )
        rollout = limits(max_parallel, max_failed, start_interval, deadline, gang=gang) | {
            "newNodes": "Ignore",
            "ttlSecondsAfterFinished": None if keep else _RUN_TTL_SECONDS,
            "historyLimit": None if keep else 0,
        }
        name = f"run-{secrets.token_hex(4)}" if name is None else name
        manifest = compose(name, namespace, template=template, selector=selector, rollout=rollout)
    if dry_run:
        print_document(manifest, output or Format.YAML)
        return
    options = Options(nodes or (), keep, timeout, limit_bytes, not no_group, output, folder)
    # The reads bound their own concurrency, and a rate limit would make them lag behind the run.
    with connect(kubeconfig, context, qps=None) as client:
        run_everywhere(client, manifest, options)


def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The new DaemonSetJob.")],
    command: flags.Command = None,
    script: flags.Script = None,
    host: flags.Host = False,
    image: flags.Image = None,
    env: flags.Env = None,
    selector: flags.NodeSelector = None,
    nodes: Nodes = None,
    tolerate_all: flags.TolerateAll = False,
    max_parallel: flags.MaxParallel = None,
    max_failed: Annotated[
        str | None,
        typer.Option(
            "--max-failed",
            metavar="N|N%",
            help=f"{_MAX_FAILED_HELP} It is 0 by default with --drain and the other steps. "
            "Otherwise a run stops after 10 failures with no success between them.",
        ),
    ] = None,
    start_interval: flags.StartInterval = None,
    deadline: flags.Deadline = None,
    gang: flags.Gang = False,
    max_retries: Annotated[
        int | None, typer.Option("--max-retries", metavar="N", help="Retries for a failed node.")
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
    needed: Annotated[
        str | None,
        typer.Option("--needed", metavar="LINE", help="Pass over a node where this exits with 1."),
    ] = None,
    drain: Annotated[
        bool, typer.Option("--drain", help="Cordon and drain each node first.")
    ] = False,
    delete_empty_dir_data: Annotated[
        bool, typer.Option("--delete-emptydir-data", help="Also evict Pods with an emptyDir.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Also evict Pods that nothing would run again.")
    ] = False,
    reboot: Annotated[
        str | None,
        typer.Option(
            "--reboot",
            metavar="[LINE]",
            help=f"Then reboot it, by default with `{flags.DEFAULT_REBOOT}`. "
            "Makes the Pod privileged.",
        ),
    ] = None,
    reboot_if: Annotated[
        str | None,
        typer.Option("--reboot-if", metavar="LINE", help="Reboot only if this succeeds in sh."),
    ] = None,
    verify: Annotated[
        str | None,
        typer.Option("--verify", metavar="LINE", help="Uncordon it only if this succeeds in sh."),
    ] = None,
    settle: Annotated[
        float | None, duration_option("--settle", "Then wait until it has been Ready this long.")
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
    dry_run: flags.DryRun = False,
    wait: Wait = False,
    timeout: Timeout = None,
    output: Output = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Create a DaemonSetJob that runs a command on every matching node."""
    from api.schedule import schedule_warning
    from daemonsetjob.client import submit
    from daemonsetjob.client.compose import compose, limits, maintenance, whole_seconds, window
    from daemonsetjob.client.lookup import daemonset_jobs
    from daemonsetjob.client.pod import pod_template
    from daemonsetjob.client.script import read_script
    from daemonsetjob.client.steer import Edit
    from daemonsetjob.render.live import wait_and_conclude

    check_waiting(wait, timeout)
    if dry_run and wait:
        raise Failure("--dry-run leaves nothing to --wait for", ExitCode.USAGE)
    if image is None and script is None and not command:
        raise Failure("give --image, a command after --, or --script", ExitCode.USAGE)
    with _usage_errors():
        steps = maintenance(
            needed=needed,
            drain=drain,
            delete_empty_dir_data=delete_empty_dir_data,
            force=force,
            reboot=reboot,
            reboot_if=reboot_if,
            verify=verify,
            settle=settle,
            host=host,
        )
        if steps and max_parallel is None:
            max_parallel = "1"
        template = pod_template(
            image=flags.DEFAULT_IMAGE if image is None else image,
            command=command or (),
            script=None if script is None else read_script(script),
            env=env or (),
            nodes=nodes or (),
            tolerate_all=tolerate_all,
            host=host,
            privileged=reboot is not None,
        )
        rollout = limits(max_parallel, max_failed, start_interval, deadline, gang=gang) | {
            "maxRetries": max_retries,
            "ttlSecondsAfterFinished": whole_seconds(ttl),
            "schedule": schedule,
            "timeZone": time_zone,
            "windows": [window(each) for each in windows or ()] or None,
            "topologyKey": topology_key,
            "maintenance": steps,
        }
        manifest = compose(name, namespace, template=template, selector=selector, rollout=rollout)
    if schedule and (warning := schedule_warning(schedule, time_zone or "")):
        note(f"warning: {warning}", "yellow")
    if dry_run:
        print_document(manifest, output or Format.YAML)
        return
    with connect(kubeconfig, context) as client:
        submit.select_nodes(client, manifest, nodes or ())
        if host:
            submit.check_pod_security(client, manifest, namespace or client.namespace)
        created = daemonset_jobs(client).create(manifest, field_validation="Strict")
        announce(client, Edit(created, True), "created", output, waits=wait)
        if wait:
            wait_and_conclude(client, created, timeout=timeout, output=output)


@contextmanager
def _usage_errors() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise Failure(str(error), ExitCode.USAGE) from None
