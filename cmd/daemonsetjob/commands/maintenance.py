"""The commands of maintenance: `approve`, `skip`, `nodes` and `release`."""

from typing import Annotated

import typer

from daemonsetjob.commands.change import UNTIL_ONE_IS_BACK
from daemonsetjob.commands.completion import namespace_names
from daemonsetjob.commands.options import (
    Context,
    Kubeconfig,
    Name,
    Namespace,
    Nodes,
    Output,
    connect,
)
from daemonsetjob.render.output import note, say
from daemonsetjob.render.unattended import warn_unattended


def approve(
    name: Name,
    stage: Annotated[str, typer.Argument(metavar="STAGE", help="A stage that needs approval.")],
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Let a stage of the present run begin."""
    from daemonsetjob.client import steer
    from daemonsetjob.client.lookup import find
    from daemonsetjob.client.presence import Presence

    with connect(kubeconfig, context) as client:
        obj = find(client, name, namespace)
        run = steer.approve(client, obj, stage)
        say(f"daemonsetjob.workflow.k8s.io/{obj.name} stage {stage} approved for run {run}")
        warn_unattended({obj.key: Presence(client).absence(obj)}, UNTIL_ONE_IS_BACK)


def skip(
    name: Name,
    node: Annotated[str, typer.Argument(metavar="NODE", help="A node that has not begun.")],
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Leave a node out of the present run."""
    from daemonsetjob.client import steer
    from daemonsetjob.client.lookup import find
    from daemonsetjob.client.presence import Presence

    with connect(kubeconfig, context) as client:
        obj = find(client, name, namespace)
        run = steer.skip(client, obj, node)
        say(f"daemonsetjob.workflow.k8s.io/{obj.name} node {node} skipped in run {run}")
        warn_unattended({obj.key: Presence(client).absence(obj)}, UNTIL_ONE_IS_BACK)


def list_nodes(
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            metavar="NAME",
            help="Only the claims of this namespace's DaemonSetJobs, instead of all.",
            autocompletion=namespace_names,
        ),
    ] = None,
    output: Output = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """List the nodes that are claimed for maintenance, with their owner, step and reason."""
    from daemonsetjob.commands.claimed_nodes import show_claimed_nodes

    with connect(kubeconfig, context) as client:
        show_claimed_nodes(client, namespace, output)


def release(
    name: Name,
    nodes: Nodes = None,
    force: Annotated[
        bool, typer.Option("--force", help="Even while a step runs or a reboot is awaited.")
    ] = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Uncordon the nodes that it has left out of service. It need not exist any more."""
    from daemonsetjob.client import claims
    from daemonsetjob.client.lookup import bare_name

    name, anything = bare_name(name), False
    with connect(kubeconfig, context) as client:
        namespace = namespace or client.namespace
        for node in claims.release(client, namespace, name, nodes or (), force=force):
            say(f"node/{node.name} released")
            if node.unschedulable:
                note(f"note: someone else has cordoned {node.name}, so it stays cordoned")
            anything = True
    if not anything:
        note(f"{namespace}/{name} has claimed no node")
