"""The commands that change a DaemonSetJob: `rerun`, `suspend`, `resume`, `abort` and `delete`."""

from typing import TYPE_CHECKING, Annotated

import typer

from daemonsetjob._errors import ExitCode, Failure
from daemonsetjob.commands.completion import daemonset_job_names
from daemonsetjob.commands.options import (
    Context,
    Kubeconfig,
    Name,
    Namespace,
    Nodes,
    Output,
    Timeout,
    connect,
)
from daemonsetjob.render.output import Format, note, print_document, say
from daemonsetjob.render.unattended import warn_unattended

if TYPE_CHECKING:
    from daemonsetjob.client.steer import Edit
    from kubeclient import Client

UNTIL_ONE_IS_BACK = "until one is back, no Job is started or stopped"

Wait = Annotated[bool, typer.Option("--wait", help="Then wait for the run, as `wait` does.")]


def rerun(
    name: Name,
    failed: Annotated[
        bool, typer.Option("--failed", help="Only nodes that failed or never started.")
    ] = False,
    nodes: Nodes = None,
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

    check_waiting(wait, timeout)
    if failed and nodes:
        raise Failure("give either --failed or --node", ExitCode.USAGE)
    with connect(kubeconfig, context) as client:
        edit = steer.rerun(client, find(client, name, namespace), failed=failed, nodes=nodes or ())
        announce(client, edit, "rerun requested", output, waits=wait)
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
        edit = steer.suspend(client, find(client, name, namespace))
        announce(client, edit, "suspended", output, unattended="suspension requested")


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
        edit = steer.resume(client, find(client, name, namespace))
        announce(client, edit, "resumed", output, unattended="resumption requested")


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
        edit = steer.abort(client, find(client, name, namespace))
        announce(client, edit, "aborted", output, unattended="abort requested")


def delete(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME...", help="The DaemonSetJobs.", autocompletion=daemonset_job_names
        ),
    ],
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Delete DaemonSetJobs, with their Jobs, Pods and reports. Names the nodes left cordoned."""
    from daemonsetjob.client.lookup import daemonset_jobs, find
    from daemonsetjob.client.presence import Presence
    from daemonsetjob.commands.claimed_nodes import report_nodes_left

    with connect(kubeconfig, context) as client:
        # A misspelt name stops it before anything is deleted.
        found = {obj.uid: obj for obj in (find(client, name, namespace) for name in names)}
        presence, deleted = Presence(client), []
        try:
            for obj in found.values():
                daemonset_jobs(client).delete(obj.name, obj.namespace, uid=obj.uid)
                deleted.append(obj)
                say(f"daemonsetjob.workflow.k8s.io/{obj.name} deleted")
        finally:  # An error for one must not hide what the others leave.
            if deleted:
                absences = {obj.key: presence.absence(obj) for obj in deleted}
                warn_unattended(absences)
                report_nodes_left(client, deleted, {key for key in absences if not absences[key]})


def announce(
    client: "Client",
    edit: "Edit",
    verb: str,
    output: Format | None,
    *,
    unattended: str = "",
    waits: bool = False,
) -> None:
    """Prints what an edit did. `unattended` replaces a verb that only a controller makes true.

    A command that `waits` leaves its document, and the word on the controller, to that wait.
    """
    from daemonsetjob.client.presence import Presence

    absence = "" if waits else Presence(client).absence(edit.obj)
    if output is None:
        verb = unattended if absence and unattended else verb
        say(f"daemonsetjob.workflow.k8s.io/{edit.obj.name} {verb if edit.changed else 'unchanged'}")
    elif not waits:
        stored = edit.obj.to_dict()
        stored["metadata"].pop("managedFields", None)
        print_document(stored, output)
    for text in edit.notes:
        note(f"note: {text}")
    warn_unattended({edit.obj.key: absence}, UNTIL_ONE_IS_BACK)


def check_waiting(wait: bool, timeout: float | None) -> None:
    if timeout is not None and not wait:
        raise Failure("--timeout needs --wait", ExitCode.USAGE)
