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

if TYPE_CHECKING:
    from daemonsetjob.client.steer import Edit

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
        announce(edit, "rerun requested", output, quiet=wait and output is not None)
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
        announce(steer.suspend(client, find(client, name, namespace)), "suspended", output)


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
        announce(steer.resume(client, find(client, name, namespace)), "resumed", output)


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
        announce(steer.abort(client, find(client, name, namespace)), "aborted", output)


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
    """Delete DaemonSetJobs, with their Jobs, Pods and reports."""
    from daemonsetjob.client.lookup import daemonset_jobs, find

    with connect(kubeconfig, context) as client:
        # A misspelt name stops it before anything is deleted.
        found = {obj.uid: obj for obj in (find(client, name, namespace) for name in names)}
        for obj in found.values():
            daemonset_jobs(client).delete(obj.name, obj.namespace, uid=obj.uid)
            say(f"daemonsetjob.workflow.k8s.io/{obj.name} deleted")
            if obj.get("spec", {}).get("maintenance") is not None:
                note(f"note: a node that it left cordoned needs: daemonsetjob release {obj.name}")


def announce(edit: "Edit", verb: str, output: Format | None, *, quiet: bool = False) -> None:
    if output is None:
        say(f"daemonsetjob.workflow.k8s.io/{edit.obj.name} {verb if edit.changed else 'unchanged'}")
    elif not quiet:
        stored = edit.obj.to_dict()
        stored["metadata"].pop("managedFields", None)
        print_document(stored, output)
    for text in edit.notes:
        note(f"note: {text}")


def check_waiting(wait: bool, timeout: float | None) -> None:
    if timeout is not None and not wait:
        raise Failure("--timeout needs --wait", ExitCode.USAGE)
