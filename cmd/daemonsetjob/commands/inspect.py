"""The commands that only read: `list`, `plan`, `status`, `wait`, `logs` and `history`."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from daemonsetjob._errors import ExitCode, Failure
from daemonsetjob._signals import interruptible
from daemonsetjob.commands.options import (
    Context,
    Files,
    Kubeconfig,
    Name,
    Namespace,
    Nodes,
    Output,
    Timeout,
    connect,
)
from daemonsetjob.render.output import note, print_document, print_lines, say
from daemonsetjob.render.unattended import warn_unattended

if TYPE_CHECKING:
    from kubeinstall import Manifest

AllRows = Annotated[bool, typer.Option("--all", help="List every node, however many there are.")]


def list_all(
    everywhere: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="Those of every namespace.")
    ] = False,
    output: Output = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """List the DaemonSetJobs, with their progress."""
    from msgspec.structs import replace

    from daemonsetjob.client.lookup import daemonset_jobs
    from daemonsetjob.client.presence import Presence
    from daemonsetjob.client.progress import stored_progress
    from daemonsetjob.render.live import document
    from daemonsetjob.render.views import list_table

    with connect(kubeconfig, context) as client:
        home = None if everywhere else namespace or client.namespace
        objects = daemonset_jobs(client).list(home)
        presence = Presence(client)
        absences = {obj.key: presence.absence(obj) for obj in objects}
    items = [
        (
            replace(stored_progress(obj), no_controller=absences[obj.key]),
            datetime.fromisoformat(obj["metadata"]["creationTimestamp"]),
        )
        for obj in objects
    ]
    if output:
        print_document({"items": [document(seen) for seen, _ in items]}, output)
    elif items:
        print_lines(list_table(items, namespaces=everywhere))
    else:
        note(f"no DaemonSetJobs in the namespace {home!r}" if home else "no DaemonSetJobs")
    warn_unattended(absences, "a status may be out of date")


def plan(
    files: Files,
    whole: AllRows = False,
    output: Output = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show which nodes would get a Job, and why others would not.

    Changes nothing. Exits with 1 if the manifest is invalid, and with 5 if no node is eligible or
    a drain would be blocked.
    """
    import msgspec

    from api.schedule import schedule_warning
    from daemonsetjob.client.lookup import CommandError
    from daemonsetjob.client.preview import DONE, RUN, list_nodes, preview
    from daemonsetjob.render.views import preview_lines
    from kubeinstall import read_manifests

    manifests = daemonset_jobs_among(read_manifests(files))
    previews = []
    with connect(kubeconfig, context) as client:
        nodes = list_nodes(client)
        for manifest in manifests:
            if namespace and manifest.namespace not in ("", namespace):
                raise manifest.error(f"its namespace is {manifest.namespace!r}, not {namespace!r}")
            home = manifest.namespace or namespace or client.namespace
            try:
                previews.append(preview(client, manifest.body, home, nodes, datetime.now(UTC)))
            except CommandError as error:
                raise manifest.error(str(error)) from None
            schedule, zone = (manifest.body["spec"].get(key) for key in ("schedule", "timeZone"))
            if schedule and (warning := schedule_warning(schedule, zone or "")):
                previews[-1].warnings.append(warning)
    for each in previews:
        for warning in each.warnings:
            note(f"warning: {warning}", "yellow")
        if not output:
            if each is not previews[0]:
                say("")
            print_lines(preview_lines(each, whole=whole))
    if output:
        print_document({"items": msgspec.to_builtins(previews)}, output)
    if not all(any(row.action in (RUN, DONE) for row in each.nodes) for each in previews):
        raise typer.Exit(int(ExitCode.NO))
    if any(each.has_blocked_drain for each in previews):
        raise typer.Exit(int(ExitCode.NO))


def daemonset_jobs_among(manifests: "list[Manifest]") -> "list[Manifest]":
    from api import API_VERSION, KIND

    found = [manifest for manifest in manifests if manifest.kind == KIND]
    if not found:
        sources = dict.fromkeys(manifest.source for manifest in manifests)
        raise Failure(f"{', '.join(sources)}: no {KIND} found")
    for manifest in found:
        if manifest.api_version != API_VERSION:
            raise manifest.error(f"apiVersion must be {API_VERSION}")
    return found


def status(
    name: Name,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep it up to date until Ctrl-C.")
    ] = False,
    whole: AllRows = False,
    output: Output = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show the progress and each node's state, failures first."""
    from daemonsetjob.client.lookup import find
    from daemonsetjob.commands.status import show_status

    with connect(kubeconfig, context) as client:
        obj = find(client, name, namespace)
        with interruptible() as stop:
            show_status(client, obj, stop, output=output, whole=whole, watch=watch)


def wait(
    name: Name,
    timeout: Timeout = None,
    next_run: Annotated[
        bool, typer.Option("--next", help="Wait for a run that has not begun yet.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail too if a node was skipped or lost.")
    ] = False,
    output: Output = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Wait until the run has finished.

    Exits with 0 if it is complete, 3 if it failed or no node matched, 4 on a timeout, and 1 if it
    was deleted.
    """
    from daemonsetjob.client.lookup import find
    from daemonsetjob.render.live import wait_and_conclude

    with connect(kubeconfig, context) as client:
        obj = find(client, name, namespace)
        wait_and_conclude(
            client, obj, timeout=timeout, output=output, next_run=next_run, strict=strict
        )


def logs(
    name: Name,
    nodes: Nodes = None,
    failed: Annotated[bool, typer.Option("--failed", help="Only the Jobs that failed.")] = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Stream new lines and Pods until the run ends.")
    ] = False,
    container: Annotated[
        str | None, typer.Option("--container", "-c", metavar="NAME", help="Only this container.")
    ] = None,
    tail: Annotated[
        int | None, typer.Option("--tail", metavar="N", min=0, help="The last N lines of each log.")
    ] = None,
    most_streams: Annotated[
        int,
        typer.Option(
            "--max-log-requests", metavar="N", min=1, help="How many logs to follow at once."
        ),
    ] = 50,
    output: Output = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print the Pods' logs, each line behind its node's name."""
    from daemonsetjob.client.logs import Wanted
    from daemonsetjob.client.lookup import find
    from daemonsetjob.client.presence import Presence
    from daemonsetjob.commands.logs import print_logs

    if follow and output:
        raise Failure("a document has an end, so give either --follow or --output", ExitCode.USAGE)
    wanted = Wanted(nodes or (), failed, container, tail, follow, most_streams)
    # The reader bounds its own concurrency, and a rate limit would take minutes over a large fleet.
    with connect(kubeconfig, context, qps=None) as client:
        obj = find(client, name, namespace)
        if follow:
            warn_unattended({obj.key: Presence(client).absence(obj)}, "no new Pod will come")
        with interruptible() as stop, stop.at_once():
            print_logs(client, obj, wanted, stop, output)


def history(
    name: Name,
    run: Annotated[
        int | None, typer.Option("--run", metavar="N", min=1, help="Show the nodes of this run.")
    ] = None,
    nodes: Nodes = None,
    whole: AllRows = False,
    output: Output = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """List the runs that have reports, or show what one run or one node did."""
    import msgspec

    from api.types import read
    from daemonsetjob.client.history import read_history
    from daemonsetjob.client.lookup import find
    from daemonsetjob.render import history as render
    from daemonsetjob.render.live import terminal_width

    with connect(kubeconfig, context) as client:
        owner = read(find(client, name, namespace))
        runs, warnings = read_history(client, owner, run, nodes or ())
    for warning in warnings:
        note(f"warning: {warning}", "yellow")
    if output:
        identity = {"name": owner.name, "namespace": owner.namespace}
        print_document(identity | {"runs": msgspec.to_builtins(runs)}, output)
    elif not runs:
        note(f"{owner.key} has not run yet")
    elif nodes:
        print_lines(render.of_nodes(runs, width=terminal_width()))
    elif run:
        print_lines(render.of_run(owner.key, runs[0], whole=whole, width=terminal_width()))
    else:
        print_lines(render.of_runs(runs))
