"""`demo` and `sandbox`: trying it without a cluster."""

import shlex
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from daemonsetjob._errors import ExitCode, Failure
from daemonsetjob._signals import interruptible
from daemonsetjob.commands.inspect import AllRows, daemonset_jobs_among
from daemonsetjob.commands.options import Timeout
from daemonsetjob.render.output import count, note, say

_DEMO_NODES = 12
_MOST_NODES = 10_000
_SANDBOX_NODES = 3
_MOST_REAL_NODES = 250

RealNodeCount = Annotated[
    int | None,
    typer.Option(
        "--real-nodes",
        metavar="N",
        min=1,
        max=_MOST_REAL_NODES,
        help="How many nodes to start that run containers.",
    ),
]
ImageArchives = Annotated[
    list[Path] | None,
    typer.Option(
        "--image-archive",
        metavar="FILE",
        exists=True,
        dir_okay=False,
        help="Load this `docker save` archive onto the real nodes. Can be repeated.",
    ),
]


def demo(
    nodes: Annotated[
        int | None,
        typer.Option(
            "--nodes",
            metavar="N",
            min=1,
            max=_MOST_NODES,
            help=f"How many nodes to simulate, instead of {_DEMO_NODES}.",
        ),
    ] = None,
    real_nodes: RealNodeCount = None,
    archives: ImageArchives = None,
    files: Annotated[
        list[str] | None,
        typer.Option("--filename", "-f", metavar="FILE", help="Run this instead of the example."),
    ] = None,
    timeout: Timeout = None,
    whole: AllRows = False,
    kubeconfig: Annotated[
        str | None,
        typer.Option("--kubeconfig", metavar="FILE", help="Use this cluster, not a sandbox."),
    ] = None,
    context: Annotated[
        str | None, typer.Option("--context", metavar="NAME", help="A context of --kubeconfig.")
    ] = None,
) -> None:
    """Watch a paced rollout on a local control plane.

    With --kubeconfig, it runs real Pods on that cluster's nodes instead, in a namespace of its own,
    and deletes what it made.
    """
    for flag, value in (("--nodes", nodes), ("--real-nodes", real_nodes)):
        if kubeconfig is not None and value is not None:
            raise Failure(f"{flag} is for a sandbox, so not with --kubeconfig", ExitCode.USAGE)
    if nodes and real_nodes:
        raise Failure("give --nodes or --real-nodes, not both", ExitCode.USAGE)
    _check_archives(archives, real_nodes)
    if context is not None and kubeconfig is None:
        raise Failure("name the cluster's file with --kubeconfig", ExitCode.USAGE)
    with interruptible() as stop:
        from daemonsetjob.commands import demo, local
        from kubeinstall import read_manifests

        with stop.at_once():
            example = "demo-reboot.yaml" if real_nodes else "demo.yaml"
            manifests = read_manifests(files or [Path(__file__).with_name(example)])
        tasks = daemonset_jobs_among(manifests)
        if kubeconfig:
            stage = demo.on_cluster(kubeconfig, context)
        else:
            real = local.Real(real_nodes or 0, archives or ())
            nodes = 0 if real.nodes else nodes or _DEMO_NODES
            say(_starting(nodes + real.nodes))
            say(_what_is_real(nodes, real.nodes))
            stage = demo.in_sandbox(nodes, real, tasks, stop, is_example=not files)
        with stage as place:
            demo.perform(place, manifests, stop, timeout=timeout, whole=whole)


def sandbox(
    nodes: Annotated[
        int | None,
        typer.Option(
            "--nodes",
            metavar="N",
            min=0,
            max=_MOST_NODES,
            help=f"How many nodes to simulate: {_SANDBOX_NODES}, or none with --real-nodes.",
        ),
    ] = None,
    real_nodes: RealNodeCount = None,
    archives: ImageArchives = None,
    failing: Annotated[
        list[str] | None,
        typer.Option("--fail", metavar="NODE", help="Fail every Job there. Can be repeated."),
    ] = None,
    with_controller: Annotated[
        bool, typer.Option("--controller/--no-controller", help="Run the controller too.")
    ] = True,
) -> None:
    """Run a local control plane with simulated or real nodes until Ctrl-C."""
    _check_archives(archives, real_nodes)
    if nodes is None:
        nodes = 0 if real_nodes else _SANDBOX_NODES
    with interruptible() as stop:
        from daemonsetjob.commands import local

        real = local.Real(real_nodes or 0, archives or ())
        note(_starting(nodes + real.nodes))
        behaviour = local.behaviour(lambda node: node in (failing or ()))
        with ExitStack() as stack:
            cluster, names, _ = stack.enter_context(local.cluster(nodes, {}, behaviour, stop, real))
            if unknown := sorted(set(failing or ()) - set(names)):
                known = f"they are {names[0]} to {names[-1]}" if names else "there are none"
                raise Failure(f"--fail: no simulated node {unknown[0]!r}; {known}", ExitCode.USAGE)
            if with_controller:
                client = stack.enter_context(cluster.client())
                stack.enter_context(local.controller(client, None, in_sandbox=True))
            with stop.at_once():
                kubectl = local.kubectl(cluster)
            kinds = _what_is_real(nodes, real.nodes)
            say(f"Kubernetes {cluster.kubernetes} is up at {cluster.server}. {kinds}")
            running = "is running" if with_controller else "is not running"
            say(f"The CRD is installed, and the controller {running}. In another terminal:")
            say("")
            say(f"  export KUBECONFIG={shlex.quote(str(cluster.kubeconfig))}")
            say(f"  {shlex.quote(kubectl)} get nodes")
            if not with_controller:
                say("  daemonsetjob controller --listen 127.0.0.1:8080 &")
            say("  daemonsetjob create hello --image busybox:1.37 --wait -- echo hello")
            say("")
            say("Ctrl-C stops it and removes everything.")
            stop.wait()


def _check_archives(archives: list[Path] | None, real_nodes: int | None) -> None:
    if archives and not real_nodes:
        raise Failure("--image-archive needs --real-nodes", ExitCode.USAGE)


def _starting(nodes: int) -> str:
    return f"Starting Kubernetes on this machine, with {count(nodes, 'node')}."


def _what_is_real(simulated: int, real: int) -> str:
    if not real:
        return "The control plane is real. The nodes are simulated: no container is executed."
    which = "Only the nodes named real-* run" if simulated else "The nodes are real, and run"
    return f"{which} containers. They have busybox:1.37, and reach no registry."
