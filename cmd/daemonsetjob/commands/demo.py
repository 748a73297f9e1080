"""The demo's two stages, a sandbox and the user's cluster, and its script."""

import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from api import KIND
from api.types import read
from daemonsetjob._errors import Failure
from daemonsetjob._signals import Interruption
from daemonsetjob.client import steer
from daemonsetjob.client.install import borrowed_crd
from daemonsetjob.client.logs import Wanted
from daemonsetjob.client.snapshot import observing
from daemonsetjob.commands import local
from daemonsetjob.commands.logs import print_logs
from daemonsetjob.commands.options import connect
from daemonsetjob.render.live import await_run, conclude, is_live, print_snapshot, screen
from daemonsetjob.render.output import console, say
from kubeclient import Client, KubeError, NotFound, Object, Resource, Selector, SelectorError
from kubeinstall import Manifest
from kubesandbox import RealNodes, Traffic

_START_SECONDS = 300


class Stage(NamedTuple):
    client: Client
    namespace: str
    #: Unwound when the demo ends.
    cleanup: ExitStack
    in_sandbox: bool = False
    show_logs: bool = False
    #: Where requests to the example's Services come from.
    senders: RealNodes | None = None


@contextmanager
def in_sandbox(
    nodes: int, real: local.Real, tasks: Sequence[Manifest], stop: Interruption, *, is_example: bool
) -> Iterator[Stage]:
    # The first Pod to arrive takes the lock for good, and is the one that fails.
    first, one_fails = threading.Lock(), is_example and not real.nodes
    behaviour = local.behaviour(lambda _: one_fails and first.acquire(blocking=False))
    with (
        local.cluster(nodes, _wanted_labels(tasks), behaviour, stop, real) as (sandbox, _, senders),
        sandbox.client() as client,
    ):
        if one_fails:
            say("A quarter of them run at a time. One will fail once, and be retried.")
        # Everything goes with the sandbox.
        yield Stage(
            client, "default", ExitStack(), True, real.nodes > 0, senders if is_example else None
        )


@contextmanager
def on_cluster(kubeconfig: str, context: str | None) -> Iterator[Stage]:
    with connect(kubeconfig, context, qps=100, burst=200) as client, ExitStack() as cleanup:
        cleanup.enter_context(borrowed_crd(client))
        namespaces = client.resource("v1", "Namespace")
        name = f"daemonsetjob-demo-{uuid.uuid4().hex[:6]}"
        cleanup.callback(_delete, namespaces, namespaces.create({"metadata": {"name": name}}))
        say(f"Running real Pods on {client.server}, in the new namespace {name}.")
        yield Stage(client, name, cleanup)


def perform(
    stage: Stage,
    manifests: Sequence[Manifest],
    stop: Interruption,
    *,
    timeout: float | None,
    whole: bool,
) -> None:
    """Creates the other objects, and then runs each DaemonSetJob to its end."""
    client, others = stage.client, []
    with local.controller(client, stage.namespace, in_sandbox=stage.in_sandbox):
        for manifest in sorted(manifests, key=lambda manifest: manifest.kind == KIND):
            stop.check()
            if manifest.kind == "Namespace":
                continue
            if manifest.kind != KIND:
                others.append(_create(stage, manifest))
                continue
            if stage.senders:
                _await_deployments(client, others, stop)
            obj = _create(stage, manifest)
            say("")
            if read(obj).spec.schedule:
                say(f"{obj.name} has a schedule. Running it now, without waiting for a tick.")
                obj = steer.rerun(client, obj).obj
            with observing(client, read(obj)) as observer:
                observer.wait_for_sync(stop.check)
                with _requests(stage, others) as tally, screen(footer=tally) as display:
                    last, seen = await_run(
                        client, obj, display, stop, timeout=timeout, observer=observer
                    )
                if not is_live(console()):
                    say("")
                print_snapshot(observer.snapshot(read(last), datetime.now(UTC)), whole=whole)
                if requests := tally():
                    say("")
                    say(requests)
            if stage.show_logs:
                say("")
                print_logs(client, last, Wanted(), stop)
            conclude(seen, timeout)


def _await_deployments(client: Client, objects: Sequence[Object], stop: Interruption) -> None:
    say("Starting two applications behind Services. The one named slow has a single Pod.")
    api = client.resource("apps/v1", "Deployment")
    with stop.at_once():
        for each in (each for each in objects if each.kind == "Deployment"):
            api.wait_for(each.name, _is_available, each.namespace, timeout=_START_SECONDS)


def _is_available(deployment: Object) -> bool:
    return bool(deployment["status"].get("availableReplicas") == deployment["spec"]["replicas"])


@contextmanager
def _requests(stage: Stage, objects: Sequence[Object]) -> Iterator[Callable[[], str]]:
    """Sends requests to the Services, and yields a function that counts them in a line."""
    if stage.senders is None:
        yield str
        return
    services = [each for each in objects if each.kind == "Service"]
    with Traffic(stage.client, stage.senders, services) as traffic:

        def tally() -> str:
            counts = traffic.counts.items()
            return "Requests: " + "; ".join(
                f"{name} {each.served} served, {each.failed} failed" for name, each in counts
            )

        yield tally


def _create(stage: Stage, manifest: Manifest) -> Object:
    """Whatever is namespaced goes into the demo's namespace."""
    try:
        resource = stage.client.resource(manifest.api_version, manifest.kind)
        metadata = dict(manifest.body["metadata"])
        if resource.namespaced:
            metadata["namespace"] = stage.namespace
        created = resource.create(manifest.body | {"metadata": metadata}, field_validation="Strict")
    except KubeError as error:
        raise manifest.error(str(error)) from None
    stage.cleanup.callback(_delete, resource, created)
    return created


def _delete(resource: Resource, obj: Object) -> None:
    try:
        with suppress(NotFound):
            resource.delete(obj.name, obj.namespace or None, uid=obj.uid)
    except KubeError as error:
        raise Failure(f"the {resource.kind} {obj.key} is left behind: {error}") from None


def _wanted_labels(tasks: Sequence[Manifest]) -> dict[str, str]:
    """The labels that the manifests ask for by name, so that the sandbox's nodes match."""
    labels: dict[str, str] = {}
    for task in tasks:
        for path in ("nodeSelector.matchLabels", "jobTemplate.spec.template.spec.nodeSelector"):
            found: Any = task.body.get("spec")
            for field in path.split("."):
                found = found.get(field) if isinstance(found, dict) else None
            with suppress(SelectorError):  # The controller will say what is wrong.
                Selector.from_labels(found or {})
                labels |= found or {}
    return labels
