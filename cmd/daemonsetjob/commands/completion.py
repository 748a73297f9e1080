"""The names that a shell offers. Completion gives up soon, and says nothing of an error."""

import typer

_PATIENCE_SECONDS = 2.0


def daemonset_job_names(ctx: typer.Context) -> list[str]:
    from api import API_VERSION, KIND

    return _names(ctx, API_VERSION, KIND)


def node_names(ctx: typer.Context) -> list[str]:
    return _names(ctx, "v1", "Node")


def namespace_names(ctx: typer.Context) -> list[str]:
    return _names(ctx, "v1", "Namespace")


def _names(ctx: typer.Context, api_version: str, kind: str) -> list[str]:
    from daemonsetjob.render.logs import configure_logs
    from kubeclient import Client, KubeError

    configure_logs("critical", as_json=True)
    kubeconfig, context, namespace = map(ctx.params.get, ("kubeconfig", "context", "namespace"))
    try:
        with Client.from_config(kubeconfig, context, timeout=_PATIENCE_SECONDS) as client:
            resource = client.resource(api_version, kind)
            return [
                o.name for o in resource.list(namespace or client.namespace, metadata_only=True)
            ]
    except KubeError:
        return []
