"""`daemonsetjob job`: one ordinary Job."""

from typing import Annotated

import typer

from daemonsetjob._errors import ExitCode, Failure
from daemonsetjob.commands.bundles import Timeout, show, waiting
from daemonsetjob.commands.group import new_app
from daemonsetjob.commands.options import Context, Files, Kubeconfig, Namespace, connect
from daemonsetjob.render.output import Format, note, print_document, say

app = new_app("Apply, import, await and delete one ordinary Job.")

Job = Annotated[str, typer.Argument(metavar="[NAMESPACE/]NAME", help="The Job.")]


@app.command()
def apply(
    files: Files,
    namespace: Namespace = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until the Job is complete.")] = False,
    timeout: Timeout = 60,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Create or patch the Job. Only a change to an immutable field makes it run again."""
    from kubeinstall import Jobs, read_manifests

    manifest, *others = read_manifests(files)
    if others:
        raise others[0].error("expected one Job, found a second object; use `bundle apply`")
    with connect(kubeconfig, context) as client, waiting():
        Jobs(client, progress=show).apply(manifest, namespace, wait=wait, timeout=timeout or None)


@app.command()
def get(
    job: Job,
    namespace: Namespace = None,
    output: Annotated[Format, typer.Option("--output", "-o", help="The format.")] = Format.YAML,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print the Job as a manifest that can be applied again."""
    from kubeinstall import Jobs

    name, namespace = _locate(job, namespace)
    with connect(kubeconfig, context) as client:
        print_document(Jobs(client).get(name, namespace), output)


@app.command()
def exists(
    job: Job, namespace: Namespace = None, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Exit with 0 if the Job exists, and with 5 if it does not."""
    from kubeinstall import Jobs

    name, namespace = _locate(job, namespace)
    with connect(kubeconfig, context) as client:
        found = Jobs(client).exists(name, namespace)
        say(f"Job {namespace or client.namespace}/{name} {'exists' if found else 'does not exist'}")
    if not found:
        raise typer.Exit(ExitCode.NO)


@app.command()
def wait(
    job: Job,
    namespace: Namespace = None,
    timeout: Timeout = 60,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Wait until the Job is complete. Exits with 3 if it fails or is deleted."""
    from kubeinstall import Jobs

    name, namespace = _locate(job, namespace)
    with connect(kubeconfig, context) as client, waiting():
        Jobs(client, progress=show).wait(name, namespace, timeout=timeout or None)


@app.command()
def delete(
    job: Job,
    namespace: Namespace = None,
    timeout: Timeout = 60,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Delete the Job, and wait until it and its Pods are gone."""
    from kubeinstall import Jobs

    name, namespace = _locate(job, namespace)
    with connect(kubeconfig, context) as client, waiting():
        if not Jobs(client, progress=show).delete(name, namespace, timeout=timeout or None):
            note(f"Job {namespace or client.namespace}/{name} does not exist")


def _locate(job: str, namespace: str | None) -> tuple[str, str | None]:
    *home, name = parts = job.split("/")
    if len(parts) > 2 or not all(parts):
        raise Failure(f"expected NAME or NAMESPACE/NAME, got {job!r}", ExitCode.USAGE)
    if home and namespace not in (None, home[0]):
        raise Failure(f"{job!r} is not in the namespace {namespace!r}", ExitCode.USAGE)
    return name, home[0] if home else namespace
