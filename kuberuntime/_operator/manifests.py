"""All the objects that put an operator on a cluster. The same function gives the same ones."""

import json
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from kubeclient import Client, ConfigError, TypedObject, crd_for, kind_info
from kuberuntime._errors import ManagerError
from kuberuntime._flags import Flags
from kuberuntime._kinds import is_built_in, is_own
from kuberuntime._manager import Manager
from kuberuntime._operator import workload
from kuberuntime._operator.building import Build, build_manager
from kuberuntime._operator.names import LABEL, Names
from kuberuntime._operator.rights import needs_of, needs_of_certificate, rbac

_NAME = re.compile(r"[a-z]([-a-z0-9]{0,38}[a-z0-9])?")
_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


def operator_manifests(
    build: Build,
    target: str,
    *,
    image: str,
    namespace: str,
    watch_namespaces: Sequence[str] = (),
    cert_manager: bool = False,
) -> list[dict[str, Any]]:
    """What `python -m kuberuntime manifests` prints. `target` is MODULE:FUNCTION in the image."""
    for each in (namespace, *watch_namespaces):
        if not _NAMESPACE.fullmatch(each):
            raise ManagerError(f"{each!r} is not the name of a namespace")
    if not re.fullmatch(r"[\w.:/@-]+", image, re.ASCII):
        raise ManagerError(f"{image!r} is not the name of an image")
    with Client.offline(namespace) as client:
        try:
            flags = Flags(namespaces=watch_namespaces, leader_elect=True)
            manager = build_manager(build, client, flags)
        except ManagerError as error:
            if not isinstance(error.__cause__, ConfigError):
                raise
            raise ManagerError(
                f"{error}. Manifests are made without a cluster, so make requests in a reconcile "
                "function or a task, and not while the manager is built"
            ) from None
        try:
            return list(_manifests(manager, target, image, watch_namespaces, cert_manager))
        except (TypeError, ValueError) as error:
            raise ManagerError(str(error)) from None


def _manifests(
    manager: Manager, target: str, image: str, watched: Sequence[str], cert_manager: bool
) -> Iterator[dict[str, Any]]:
    if not _NAME.fullmatch(manager.name):
        raise ManagerError(
            f"the manager's name {manager.name!r} names its objects, so it must begin with a "
            "letter and have at most 40 of a-z, 0-9 and '-'"
        )
    names, parts = Names(manager.name, manager.client.namespace), manager._parts
    has_webhooks = bool(parts.webhooks or parts.conversions)
    cert_manager = cert_manager and has_webhooks
    server = manager._webhook_server
    if has_webhooks and not cert_manager and server and server.cert_dir:
        raise ManagerError(
            f"no Pod would have the certificate in {server.cert_dir}; leave the WebhookServer out, "
            "and the operator makes its own"
        )
    service = {"namespace": names.namespace, "name": names.name}
    injected = {"cert-manager.io/inject-ca-from": f"{names.namespace}/{names.name}"}

    # No `caBundle` is printed, so applying these again leaves the one that is there.
    conversions = manager.conversion_configurations(service=service)
    for crd in _crds(manager):
        if conversion := conversions.get(crd["metadata"]["name"]):
            crd["spec"]["conversion"] = conversion
            if cert_manager:
                crd["metadata"].setdefault("annotations", {}).update(injected)
        yield crd

    yield workload.namespaced(names, "v1", "ServiceAccount")
    needs = list(needs_of(manager))
    if has_webhooks and not cert_manager:
        needs += needs_of_certificate(manager, names)
    yield from rbac(needs, names)

    arguments = [target, "--leader-elect", f"--listen=:{workload.PROBE_PORT}"]
    arguments += [f"--namespace={each}" for each in watched]
    if has_webhooks:
        arguments.append(f"--webhook-listen=:{workload.WEBHOOK_PORT}")
        yield workload.service(names)
    if cert_manager:
        arguments.append(f"--webhook-cert-dir={workload.CERT_DIR}")
        yield from _for_cert_manager(names)
    yield workload.deployment(
        names,
        image,
        arguments,
        has_webhooks=has_webhooks,
        converts=bool(parts.conversions),
        mounts_certificate=cert_manager,
    )

    for configuration in manager.webhook_configurations(service=service):
        configuration["metadata"] = {"name": names.qualified, "labels": names.labels}
        configuration["metadata"] |= {"annotations": injected} if cert_manager else {}
        for webhook in configuration["webhooks"]:
            [rule] = webhook["rules"]
            rule["scope"] = "*"  # The server's default, without which an apply would differ.
            if is_built_in(f"{rule['apiGroups'][0]}/"):
                [resource] = rule["resources"]
                webhook["matchConditions"] = _exemptions(names, manager, resource, cert_manager)
        yield configuration


def _crds(manager: Manager) -> Iterator[dict[str, Any]]:
    """Of the kinds that the manager controls or converts, and its other kinds in their groups.

    The version that is controlled is the one that is stored.
    """
    parts = manager._parts
    first = [*(each.informer.shape for each in parts.controllers), *parts.conversions.classes()]
    groups = {kind_info(shape).group for shape in first if shape and is_own(shape)}
    named: list[Any] = [*manager.informers.informers, *parts.webhooks.values(), *parts.needs]
    kinds: dict[tuple[str, str], dict[str, type[TypedObject]]] = {}
    for shape in [*first, *(each.shape for each in named)]:
        if not (shape and is_own(shape)):
            continue
        if (group := kind_info(shape).group) in groups:
            kinds.setdefault((group, shape.kind), {}).setdefault(shape.api_version, shape)
        else:  # A CRD that is missing is easily mended. One that replaces another's is not.
            warnings.warn(
                f"the CRD of {shape.kind} is left out, as nothing in {group} is controlled. "
                f"Apply crd_for({shape.__name__}) yourself if it is yours, or else give the class "
                "external=True",
                stacklevel=1,
            )
    for _, versions in sorted(kinds.items()):
        stored, *others = versions.values()
        crd = crd_for(stored, *others)
        for other in others if "conversion" in crd["spec"] else ():
            if parts.conversions.chain(stored.kind, stored.api_version, other.api_version) is None:
                raise ManagerError(
                    f"{other.__name__} and {stored.__name__} are two versions of one kind, so they "
                    "need manager.convert"
                )
        yield crd


def _exemptions(
    names: Names, manager: Manager, resource: str, cert_manager: bool
) -> list[dict[str, str]]:
    """Lets through what the operator's Pods need to start, while none of them can answer."""

    def is_labelled(label: str, value: str) -> str:
        labels = "each.metadata.labels"
        test = f'each != null && has({labels}) && "{label}" in {labels}'
        return f'[object, oldObject].exists(each, {test} && {labels}["{label}"] == "{value}")'

    def is_named(*wanted: str) -> str:
        return f"has(request.name) && request.name in {json.dumps(sorted(set(wanted)))}"

    def is_in(namespace: str) -> str:
        return f'has(request.namespace) && request.namespace == "{namespace}"'

    lease = manager._elector.config.name if manager._elector else names.name
    own = [
        is_named(names.name, names.secret, lease, "kube-root-ca.crt"),
        is_labelled(LABEL, names.name),
    ]
    own += [is_labelled("cert-manager.io/next-private-key", "true")] if cert_manager else []
    exempt = {"not-the-operator": f"{is_in(names.namespace)} && ({' || '.join(own)})"}
    if manager.namespaces is None and names.namespace != "kube-system":
        # The network's Pods are there, without which the API server cannot reach any other.
        exempt["not-kube-system"] = is_in("kube-system")
    if resource == "nodes":
        groups = json.dumps(["system:nodes", "system:serviceaccounts:kube-system"])
        exempt["not-the-control-plane"] = (
            f"request.userInfo.groups.exists(group, group in {groups}) "
            '|| request.userInfo.username == "system:kube-controller-manager"'
        )
    if resource == "customresourcedefinitions" and (crds := manager._parts.conversions.crd_names()):
        exempt["not-its-own-crds"] = is_named(*crds)
    return [{"name": name, "expression": f"!({test})"} for name, test in exempt.items()]


def _for_cert_manager(names: Names) -> Iterator[dict[str, Any]]:
    """A CA that outlasts the serving certificate, so that a renewal leaves the trust as it is."""
    ca = f"{names.name}-ca"

    def named(kind: str, name: str, **spec: object) -> dict[str, Any]:
        head = workload.namespaced(names, "cert-manager.io/v1", kind)
        return head | {"metadata": head["metadata"] | {"name": name}, "spec": spec}

    def certificate(name: str, secret: str, **spec: object) -> dict[str, Any]:
        stored = {"secretName": secret, "secretTemplate": {"labels": names.labels}}
        return named(
            "Certificate", name, **stored, issuerRef={"kind": "Issuer", "name": name}, **spec
        )

    yield named("Issuer", ca, selfSigned={})
    # When the CA is renewed, its key stays, so that what it has signed stays valid.
    lasting = {"duration": "87600h", "privateKey": {"rotationPolicy": "Never"}}
    yield certificate(ca, f"{ca}-certificate", isCA=True, commonName=ca, **lasting)
    yield named("Issuer", names.name, ca={"secretName": f"{ca}-certificate"})
    yield certificate(names.name, names.secret, dnsNames=[names.host])
