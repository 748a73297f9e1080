"""What comes before the controller starts: a server that answers, and the CRD."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import structlog
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from api import API_VERSION, KIND
from api.crd import definitions
from daemonsetjob.client.lookup import CommandError
from kubeclient import Client, Forbidden, NotFound
from kubeinstall import wait_for_crd

_SCHEMA = f"io.k8s.workflow.v1.{KIND}"


def require_server(client: Client) -> None:
    """Raises for a wrong address or wrong credentials, which waiting would not mend."""
    with suppress(Forbidden):
        client.request("GET", "/version")


def ensure_crd(client: Client) -> None:
    """Creates the CRDs or replaces earlier ones' schemas, and returns once they are served."""
    ours, reports = definitions()
    _install(client, ours)
    try:
        _install(client, reports)
    except Forbidden as error:  # A role may name the one CRD, and runs go on without the other.
        structlog.get_logger("daemonsetjob").warning("runs will leave no reports", error=str(error))


def _install(client: Client, crd: dict[str, Any]) -> None:
    # True in a CRD made through v1beta1, as the Go controller's was, and then defaults are refused.
    crd["spec"]["preserveUnknownFields"] = False
    crds = client.resource(crd["apiVersion"], crd["kind"])
    wait_for_crd(client, crds.apply(crd, field_manager="daemonsetjob", force=True))


# The server publishes a CRD's schema a moment after it serves it.
@retry(
    retry=retry_if_exception_type(CommandError),
    stop=stop_after_delay(3),
    wait=wait_fixed(0.2),
    reraise=True,
)
def require_maintenance_fields(client: Client) -> None:
    """Reads the OpenAPI document, which needs no right."""
    schemas = {}
    with suppress(NotFound):
        document = json.loads(client.request("GET", f"/openapi/v3/apis/{API_VERSION}"))
        schemas = document["components"]["schemas"]
    spec = schemas.get(_SCHEMA, {}).get("properties", {}).get("spec", {})
    if "maintenance" not in spec.get("properties", {}):
        raise CommandError(
            "--maintenance-namespace needs a CRD that has spec.maintenance, or the server would "
            "drop that field in silence; apply the output of `daemonsetjob crd` first"
        )


@contextmanager
def borrowed_crd(client: Client) -> Iterator[None]:
    """Leaves the cluster's CRD alone. One made here goes again, unless it has found other users."""
    crd = definitions()[0]
    name = crd["metadata"]["name"]
    crds = client.resource(crd["apiVersion"], crd["kind"])
    try:
        versions = crds.get(name)["spec"]["versions"]
    except NotFound:
        versions = None
    if versions is not None:
        if not any("status" in each.get("subresources", {}) for each in versions):
            raise CommandError(
                f"the cluster's CRD {name} is the Go controller's; "
                "daemonsetjob controller --install-crd upgrades it"
            )
        yield
        return
    _install(client, crd)
    try:
        yield
    finally:
        remaining = client.resource(API_VERSION, KIND).list(metadata_only=True)
        if all(each.deletion_timestamp for each in remaining):
            crds.delete(name)
