"""`daemonsetjob bundle`: sets of manifests. Also what `daemonsetjob job` shares with it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from daemonsetjob._errors import ExitCode, Failure
from daemonsetjob._signals import interruptible
from daemonsetjob.commands.group import new_app
from daemonsetjob.commands.options import (
    Context,
    Files,
    Kubeconfig,
    Namespace,
    Output,
    connect,
    duration_option,
)
from daemonsetjob.render.output import Format, note, print_document, print_table, say

if TYPE_CHECKING:
    from kubeclient import Client
    from kubeinstall import Bundle, Outcome, Ref, Status

app = new_app("Apply, compare, list and purge sets of manifests.")

_STYLES = {
    "created": "green",
    "updated": "cyan",
    "replaced": "cyan",
    "deleted": "red",
    "kept": "yellow",
    "released": "yellow",
    "ready": "green",
    "failed": "red",
    "gone": "red",
}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class _OnExists(StrEnum):
    ERROR = "error"
    IGNORE = "ignore"
    UPDATE = "update"
    REPLACE = "replace"


_OWNER = typer.Option(
    "--owner", metavar="KEY=VALUE", help="A label that names the set. Can be repeated."
)
Owner = Annotated[list[str], _OWNER]
OnExists = Annotated[
    _OnExists,
    typer.Option(
        help="What to do with an object that exists outside the set. "
        "replace also recreates any object whose immutable field has changed."
    ),
]
RespectNamespaces = Annotated[
    bool,
    typer.Option("--respect-namespaces", help="Leave objects in the namespaces that they name."),
]
AllowDestructive = Annotated[
    bool,
    typer.Option(
        "--allow-destructive",
        help="Allow deleting or replacing Namespaces, CRDs, PersistentVolumes and their claims.",
    ),
]
Timeout = Annotated[float, duration_option("--timeout", "How long to wait in all; 0 is for ever.")]


@app.command()
def apply(
    files: Files,
    owner: Owner,
    namespace: Namespace = None,
    on_exists: OnExists = _OnExists.ERROR,
    respect_namespaces: RespectNamespaces = False,
    allow_destructive: AllowDestructive = False,
    wait: Annotated[bool, typer.Option(help="Wait until the objects are ready.")] = True,
    timeout: Timeout = 300,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Make the set hold exactly these objects, and wait until they are ready."""
    from kubeinstall import read_manifests

    labels = _labels(owner)
    manifests = read_manifests(files)
    with connect(kubeconfig, context) as client:
        bundle = _bundle(client, namespace, labels, _statuses_only if output else show)
        _report(
            lambda: bundle.apply(
                manifests,
                on_exists=on_exists.value,
                respect_namespaces=respect_namespaces,
                allow_destructive=allow_destructive,
                wait=wait,
                timeout=timeout or None,
            ),
            output,
        )


@app.command()
def diff(
    files: Files,
    owner: Owner,
    namespace: Namespace = None,
    on_exists: OnExists = _OnExists.ERROR,
    respect_namespaces: RespectNamespaces = False,
    allow_destructive: AllowDestructive = False,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what apply would change, with Secrets masked. Exits with 5 if there is anything."""
    from kubeinstall import read_manifests

    labels = _labels(owner)
    manifests = read_manifests(files)
    with connect(kubeconfig, context) as client:
        outcomes = _bundle(client, namespace, labels).diff(
            manifests,
            on_exists=on_exists.value,
            respect_namespaces=respect_namespaces,
            allow_destructive=allow_destructive,
        )
    if output:
        print_document([_document(each) | {"diff": each.diff} for each in outcomes], output)
    else:
        for outcome in (each for each in outcomes if each.action != "unchanged"):
            say(_sentence(outcome.ref, f"would be {outcome.action}", outcome.detail), "bold")
            for text in outcome.diff.splitlines():
                say(text, _DIFF_STYLES.get(text[:1], ""))
    if any(outcome.changed for outcome in outcomes):
        raise typer.Exit(ExitCode.NO)
    note("No changes.")


@app.command("list")
def list_(
    owner: Annotated[list[str] | None, _OWNER] = None,
    namespace: Namespace = None,
    all_namespaces: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="List the sets of every namespace.")
    ] = False,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List a set's objects or, without --owner, the sets."""
    if all_namespaces and (owner or namespace):
        raise Failure("--all-namespaces goes with neither --owner nor --namespace", ExitCode.USAGE)
    labels = _labels(owner or [])
    with connect(kubeconfig, context) as client:
        if labels:
            _list_objects(client, namespace or client.namespace, labels, output)
        else:
            _list_sets(client, None if all_namespaces else namespace or client.namespace, output)


@app.command()
def purge(
    owner: Owner,
    namespace: Namespace = None,
    allow_destructive: AllowDestructive = False,
    timeout: Timeout = 300,
    output: Output = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Delete the set's objects, and wait until they are gone."""
    labels = _labels(owner)
    with connect(kubeconfig, context) as client:
        bundle = _bundle(client, namespace, labels, _statuses_only if output else show)
        _report(
            lambda: bundle.purge(allow_destructive=allow_destructive, timeout=timeout or None),
            output,
            nothing=f"The set {_pairs(labels)} has no objects in {namespace or client.namespace}.",
        )


def show(event: "Outcome | Status") -> None:
    """Outcomes are the answer. The news of a wait goes beside it."""
    from kubeinstall import Outcome

    if isinstance(event, Outcome):
        say(_sentence(event.ref, event.action, event.detail), _STYLES.get(event.action, ""))
    elif event.state == "pending":
        note(f"waiting for {event.ref}: {event.detail}", "dim")
    elif event.state == "ready":
        note(f"{event.ref} is {event.detail or 'ready'}", "green")


@contextmanager
def waiting() -> Iterator[None]:
    """Gives each way in which a wait can end its exit code."""
    from kubeinstall import WaitTimeout, WorkFailed

    try:
        with interruptible() as interruption, interruption.at_once():
            yield
    except WorkFailed as error:
        raise Failure(str(error), ExitCode.FAILED) from None
    except WaitTimeout as error:
        raise Failure(str(error), ExitCode.TIMED_OUT) from None


def _statuses_only(event: "Outcome | Status") -> None:
    from kubeinstall import Status

    if isinstance(event, Status):
        show(event)


def _bundle(
    client: "Client",
    namespace: str | None,
    labels: dict[str, str],
    progress: "Callable[[Outcome | Status], None] | None" = None,
) -> "Bundle":
    from kubeinstall import Bundle, InstallError

    home = client.namespace if namespace is None else namespace
    try:
        return Bundle(client, home, labels, progress=progress)
    except InstallError as error:
        raise Failure(str(error), ExitCode.USAGE) from None


def _labels(owner: Sequence[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in (pair for given in owner for pair in given.split(",")):
        key, equals, value = pair.partition("=")
        if not (key and equals and value):
            raise Failure(f"--owner takes KEY=VALUE, got {pair!r}", ExitCode.USAGE)
        if labels.setdefault(key, value) != value:
            raise Failure(f"--owner gives {key!r} two values", ExitCode.USAGE)
    return labels


def _report(
    work: "Callable[[], Sequence[Outcome]]", output: Format | None, nothing: str = ""
) -> None:
    from kubeinstall import InstallError

    with waiting():
        try:
            outcomes = work()
        except InstallError as error:
            if output:
                print_document([_document(each) for each in error.outcomes], output)
            raise
    if output:
        print_document([_document(each) for each in outcomes], output)
    totals = Counter(outcome.action for outcome in outcomes)
    note(", ".join(f"{number} {action}" for action, number in totals.items()) or nothing)


def _list_objects(
    client: "Client", namespace: str, labels: dict[str, str], output: Format | None
) -> None:
    if not (statuses := _bundle(client, namespace, labels).status()):
        raise Failure(f"there is no set {_pairs(labels)} in {namespace}")
    if output:
        rows = [_ref(each.ref) | {"state": each.state, "detail": each.detail} for each in statuses]
        print_document(rows, output)
        return
    print_table(
        ["KIND", "NAMESPACE", "NAME", "STATE", "DETAIL"],
        (
            [s.ref.kind, s.ref.namespace, s.ref.name, (s.state, _STYLES.get(s.state, "")), s.detail]
            for s in statuses
        ),
    )


def _list_sets(client: "Client", namespace: str | None, output: Format | None) -> None:
    from kubeinstall import list_bundles

    sets = list_bundles(client, namespace)
    if output:
        print_document(
            [
                {"namespace": s.namespace, "owner": s.owner, "objects": list(map(_ref, s.objects))}
                for s in sets
            ],
            output,
        )
    elif sets:
        rows = ([s.namespace, _pairs(dict(s.owner)), str(len(s.objects))] for s in sets)
        print_table(["NAMESPACE", "OWNER", "OBJECTS"], rows)
    else:
        note(f"No sets in {namespace or 'any namespace'}.")


def _pairs(labels: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in labels.items())


def _sentence(ref: "Ref", what: str, detail: str) -> str:
    return f"{ref} {what}" + (f" ({detail})" if detail else "")


def _ref(ref: "Ref") -> dict[str, str]:
    return {
        "apiVersion": ref.api_version,
        "kind": ref.kind,
        "namespace": ref.namespace,
        "name": ref.name,
    }


def _document(outcome: "Outcome") -> dict[str, str]:
    return _ref(outcome.ref) | {"action": outcome.action, "detail": outcome.detail}
