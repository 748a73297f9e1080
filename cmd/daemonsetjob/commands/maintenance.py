"""`approve` and `release`."""

from typing import Annotated

import typer

from daemonsetjob.commands.options import Context, Kubeconfig, Name, Namespace, Nodes, connect
from daemonsetjob.render.output import note, say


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

    with connect(kubeconfig, context) as client:
        obj = find(client, name, namespace)
        run = steer.approve(client, obj, stage)
    say(f"daemonsetjob.workflow.k8s.io/{obj.name} stage {stage} approved for run {run}")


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
            if node.claim and node.claim.before.unschedulable:
                note(f"note: {node.name} was cordoned before it was claimed, and stays so")
            anything = True
    if not anything:
        note(f"{namespace}/{name} has claimed no node")
