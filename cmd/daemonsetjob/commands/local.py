"""A sandbox with nodes, and a controller in this process."""

import shutil
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from api.crd import definitions
from api.labels import BOOT_ID_VARIABLE
from controller import register
from daemonsetjob._signals import Interruption
from daemonsetjob.client.heartbeat import keep_own_lease
from daemonsetjob.client.presence import Scope
from daemonsetjob.render.logs import log_warnings_by_default
from daemonsetjob.render.output import note
from kubeclient import Client, Object
from kuberuntime import Manager
from kubesandbox import Outcome, RealNodes, Sandbox, SandboxError, SimulatedNodes

# A signal is heeded between two batches.
_NODES_AT_A_TIME = 50


class Real(NamedTuple):
    nodes: int
    image_archives: Sequence[Path]


def behaviour(fails: Callable[[str], bool]) -> Callable[[Object], Outcome]:
    """A Job's Pod takes a second or two, and fails if `fails(node)`. Other Pods keep running."""

    def outcome(pod: Object) -> Outcome:
        spec = pod["spec"]
        node = spec["nodeName"]
        logs = f"simulated on {node}: no container was executed\n"
        if spec.get("restartPolicy") == "Always":
            return Outcome(seconds=None, logs=logs)
        seconds = 1 + zlib.crc32(node.encode()) % 100 / 100
        if fails(node):
            return Outcome(exit_code=1, seconds=seconds, logs=f"{logs}a simulated failure\n")
        return Outcome(seconds=seconds, logs=logs)

    return outcome


@contextmanager
def cluster(
    nodes: int,
    labels: Mapping[str, str],
    outcome: Callable[[Object], Outcome],
    stop: Interruption,
    real: Real,
) -> Iterator[tuple[Sandbox, list[str], RealNodes | None]]:
    """The sandbox has the CRD. Yields it with its simulated nodes' names and its real nodes."""
    log_warnings_by_default()
    with ExitStack() as stack:
        sandbox = Sandbox(manifests=definitions(), real_nodes=real.nodes > 0)
        stack.callback(sandbox.stop)
        real_nodes = None
        with stop.at_once():  # The first start downloads the programs.
            sandbox.start()
            if real.nodes:
                real_nodes = RealNodes(sandbox, labels=labels)  # They stop with the sandbox.
                real_nodes.add(real.nodes)
                for archive in real.image_archives:
                    real_nodes.load_image(archive)

        def rebooting(pod: Object) -> Outcome:
            variables = pod["spec"]["containers"][0].get("env", ())
            if any(each["name"] == BOOT_ID_VARIABLE for each in variables):
                simulated.reboot(pod["spec"]["nodeName"])
            return outcome(pod)

        simulated = SimulatedNodes(sandbox, labels=labels, behaviour=rebooting)
        stack.callback(simulated.close, remove=False)
        for added in range(0, nodes, _NODES_AT_A_TIME):
            stop.check()
            simulated.add(min(_NODES_AT_A_TIME, nodes - added))
        yield sandbox, simulated.names, real_nodes


def controller(client: Client, namespace: str | None, *, in_sandbox: bool) -> Manager:
    """Only a sandbox's nodes may be drained and rebooted, from its default namespace."""
    manager = Manager(client, "daemonsetjob", namespace=namespace)
    register(manager, maintenance_namespaces=["default"] if in_sandbox else [])
    keep_own_lease(manager, Scope(namespace or ""), namespace or client.namespace)
    return manager


def kubectl(sandbox: Sandbox) -> str:
    """How to run kubectl: the user's own, or else one that is fetched."""
    if shutil.which("kubectl") is None:
        try:
            return str(sandbox.program("kubectl"))
        except SandboxError as error:
            note(f"warning: {error}", "yellow")
    return "kubectl"
