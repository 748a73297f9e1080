"""The work of `run`: create a DaemonSetJob, gather the answers, delete it, and print them."""

import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from api.status import NodeStatus, Phase
from api.types import read
from daemonsetjob._errors import ExitCode, Failure
from daemonsetjob._signals import Interruption, interruptible
from daemonsetjob.client import steer, submit
from daemonsetjob.client.answers import Answer, Answers, Output
from daemonsetjob.client.lookup import daemonset_jobs
from daemonsetjob.client.progress import Progress, progress
from daemonsetjob.client.snapshot import Observer, Snapshot, observing
from daemonsetjob.render import answers as render
from daemonsetjob.render.live import Screen, await_run, conclude, document, screen
from daemonsetjob.render.output import Format, count, note, print_document, print_lines
from kubeclient import Client, Conflict, KubeError, NotFound, Object, TransportError

#: Longer than a standby takes to replace a leader that has crashed.
CONTROLLER_SECONDS = 30.0

_DAEMONSET_JOBS = "daemonsetjobs.workflow.k8s.io"
_WATCHED = (_DAEMONSET_JOBS, "jobs.batch", "pods", "nodes")


class Options(NamedTuple):
    nodes: Sequence[str]
    keep: bool
    timeout: float | None
    limit_bytes: int
    group: bool
    output: Format | None
    folder: Path | None


class _Gatherer(Screen):
    """Hands each snapshot to the answers, on its way to the display."""

    def __init__(self, obj: Object, answers: Answers) -> None:
        self.seen = progress(read(obj))
        self.answers = answers
        self.display = Screen()
        self._give_up = time.monotonic() + CONTROLLER_SECONDS

    def show(self, snapshot: Snapshot) -> None:
        self.seen = seen = snapshot.progress
        if seen.run:
            self.answers.observe(snapshot.nodes)
        elif not seen.current and time.monotonic() > self._give_up:
            # Left there, it would run whenever a controller is next started.
            raise Failure(
                f"no controller has seen {seen.namespace}/{seen.name}; install the chart, "
                "or run: daemonsetjob controller"
            )
        self.display.show(snapshot)


def run_everywhere(client: Client, manifest: dict[str, Any], options: Options) -> None:
    api, namespace = daemonset_jobs(client), manifest["metadata"].get("namespace", client.namespace)
    _check(client, manifest, namespace, options)
    with (
        interruptible() as stop,
        Answers(client, namespace, options.nodes, options.limit_bytes) as answers,
        ExitStack() as watches,
    ):
        try:
            obj = api.create(manifest, field_validation="Strict")
        except TransportError as error:
            doubt = f"; {manifest['metadata']['name']} may have been created, and be running"
            raise Failure(f"{error}{doubt * error.sent}") from None
        gatherer = _Gatherer(obj, answers)
        try:
            observer = watches.enter_context(observing(client, read(obj)))
            _gather(client, obj, observer, gatherer, stop, options.timeout)
        finally:
            # Cleaning up comes first: a second Ctrl-C may follow, and a pipe can block or close.
            seen, by_node = gatherer.seen, answers.by_node()
            _clean_up(client, obj, keep=options.keep, finished=seen.finished)
            if seen.run:
                _print(seen, by_node, options)
        stop.check()
    if seen.phase == Phase.COMPLETE:
        _require_every_answer(seen, by_node)
    conclude(seen, options.timeout)


def _check(client: Client, manifest: dict[str, Any], namespace: str, options: Options) -> None:
    """Once the command has run, it is too late to find that its answers cannot be had."""
    rights = [(verb, resource) for resource in _WATCHED for verb in ("list", "watch")]
    rights += [("get", "pods/log"), ("patch" if options.keep else "delete", _DAEMONSET_JOBS)]
    submit.require(client, rights, namespace)
    submit.select_nodes(client, manifest, options.nodes)
    submit.check_pod_security(client, manifest, namespace)
    if options.folder:
        options.folder.mkdir(parents=True, exist_ok=True)
        if not os.access(options.folder, os.W_OK | os.X_OK):
            raise Failure(f"cannot write to {options.folder}")


def _gather(
    client: Client,
    obj: Object,
    observer: Observer,
    gatherer: _Gatherer,
    stop: Interruption,
    timeout: float | None,
) -> None:
    observer.wait_for_sync(stop.check)
    with screen(stderr=True) as gatherer.display:
        last, seen = await_run(client, obj, gatherer, stop, timeout=timeout, observer=observer)
        snapshot = observer.snapshot(read(last), datetime.now(UTC))
        if seen.finished and _lags(snapshot, seen):
            observer.catch_up(stop.check)
            snapshot = observer.snapshot(read(last), datetime.now(UTC))
        gatherer.show(snapshot)
        if seen.finished:
            gatherer.answers.finish(stop.check)


def _lags(snapshot: Snapshot, seen: Progress) -> bool:
    """Whether the status may be ahead of the watches of Nodes and Pods."""
    with_pod = sum(bool(row.pod) for row in snapshot.nodes)
    return (with_pod, snapshot.progress.skipped) != (seen.succeeded + seen.failed, seen.skipped)


def _clean_up(client: Client, obj: Object, *, keep: bool, finished: bool) -> None:
    try:
        with suppress(NotFound, Conflict):  # Someone else has deleted it.
            if not keep:
                daemonset_jobs(client).delete(obj.name, obj.namespace, uid=obj.uid)
                return
            if not finished:
                steer.abort(client, obj)
            note(f"note: {obj.key} is kept{'' if finished else ', and aborted'}")
    except KubeError as error:
        state = "is left behind" if finished else "may still be running"
        note(f"warning: {obj.key} {state}: {error}", "yellow")


def _print(seen: Progress, answers: Mapping[str, Answer], options: Options) -> None:
    if options.folder:
        render.write_files(answers, options.folder)
    if options.output:
        print_document(document(seen) | {"nodes": render.documents(answers)}, options.output)
        return
    if options.folder:  # What is left to tell is the outcomes.
        answers = {n: a._replace(output=Output(error=a.output.error)) for n, a in answers.items()}
    if options.group:
        print_lines(render.grouped(answers))
    else:
        render.print_ungrouped(answers)


def _require_every_answer(seen: Progress, answers: Mapping[str, Answer]) -> None:
    """A run is `Complete` although it skipped nodes, lost some, or had none."""
    if not answers:
        raise Failure("no node matches", ExitCode.FAILED)
    others = Counter(each.state for each in answers.values() if each.state != NodeStatus.SUCCEEDED)
    if others or seen.lost:
        why = ", ".join(f"{number} {state.lower()}" for state, number in others.items())
        hint = (
            "; leave nodes out with -l, or add --tolerate-all"
            if NodeStatus.SKIPPED in others
            else ""
        )
        raise Failure(f"not every node answered: {why or seen.message}{hint}", ExitCode.FAILED)
    if unread := sum(bool(each.output.error) for each in answers.values()):
        raise Failure(f"it succeeded, but the output of {count(unread, 'node')} could not be read")
