"""Runs an operator in a test, with exactly the rights that its manifests grant."""

import re
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import msgspec

from kubeclient import (
    AlreadyExists,
    ApiError,
    Client,
    Forbidden,
    KubeError,
    NotFound,
    Object,
    Resource,
)
from kubeinstall import wait_for_crd
from kuberuntime import Flags, Manager, build_manager, operator_manifests

from ._net import LOOPBACK
from ._sandbox import Sandbox

_RIGHTS = ("ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")
_NO_RIGHT = re.compile(
    r'cannot (?P<verb>\w+) resource "(?P<plural>[^"/]+)/?(?P<subresource>[^"]*)" '
    r'in API group "(?P<group>[^"]*)"(?: in the namespace "(?P<namespace>[^"]+)")?'
)
# The other refusals for want of a right. A webhook's or a quota's 403 is the test's own matter.
_OTHER_RIGHT = re.compile("cannot set (blockOwnerDeletion|an ownerRef)|is attempting to grant RBAC")


class Operators:
    """The `kube_operator` fixture. Each call starts one more replica, until the test ends."""

    def __init__(self, sandbox: Sandbox, namespace: str, admin: Client) -> None:
        self._sandbox, self._namespace, self._admin = sandbox, namespace, admin
        #: Each manager, with what leads the API server to its webhooks.
        self._started: list[tuple[Manager, ExitStack]] = []
        self._running, self._installed = ExitStack(), ExitStack()
        self._crds: set[str] = set()
        self._refusals: list[tuple[Manager, str]] = []

    def __call__(self, build: Callable[[Client], Manager]) -> Manager:
        """Returns the manager once its caches have synced and its webhooks are in force."""
        sandbox, namespace, address = self._sandbox, self._namespace, f"{LOOPBACK}:0"
        for earlier, webhooks in self._started:
            if earlier.stopping.cancelled:
                webhooks.close()
        # With cert-manager, the rights are the operator's own: it serves the sandbox's certificate.
        manifests = operator_manifests(
            build, "unused:unused", image="unused", namespace=namespace, cert_manager=True
        )
        account = self._install(manifests)
        token = sandbox.service_account_token(namespace, account)
        kubeconfig = sandbox.write_kubeconfig(token=token, namespace=namespace)
        client = self._running.enter_context(Client.from_config(kubeconfig))
        flags = Flags(
            listen=address,
            leader_elect=True,
            webhook_listen=address,
            webhook_cert_dir=sandbox.cert_dir,
        )
        manager = build_manager(build, client, flags)
        client.add_error_observer(partial(self._note_refusal, manager))
        # The webhooks stay until the workers, whose writes pass them, have stopped.
        webhooks = self._running.enter_context(ExitStack())
        self._started.append((self._running.enter_context(manager), webhooks))
        if any(each["kind"] == "Service" for each in manifests):
            webhooks.enter_context(sandbox.webhooks(manager))
        manager.wait_for_sync(60)
        return manager

    def close(self) -> None:
        with self._installed:
            self._running.close()

    def _install(self, manifests: Sequence[Mapping[str, Any]]) -> str:
        """Applies the CRDs and the rights, and returns the name of the account."""
        [account] = (m["metadata"]["name"] for m in manifests if m["kind"] == "ServiceAccount")
        for manifest in manifests:
            if manifest["kind"] == "CustomResourceDefinition":
                self._install_crd(manifest)
            elif manifest["kind"] in _RIGHTS:
                if (home := manifest["metadata"].get("namespace")) not in (None, self._namespace):
                    with suppress(AlreadyExists):
                        self._sandbox.create_namespace(home)
                self._apply(manifest)
                self._installed.callback(self._delete, manifest)
        for role in (each for each in manifests if "rules" in each):
            in_force = partial(self._is_in_force, role, f"{self._namespace}:{account}")
            self._sandbox._plane.wait("kube-apiserver", "take up the operator's rights", in_force)
        return str(account)

    def _install_crd(self, crd: Mapping[str, Any]) -> None:
        spec, name = crd["spec"], crd["metadata"]["name"]
        # A replica that is running may serve its conversion, which an apply would take from it.
        if name in self._crds and any(not each.stopping.cancelled for each, _ in self._started):
            return
        wait_for_crd(self._admin, self._apply(crd))
        [version] = (each["name"] for each in spec["versions"] if each["storage"])
        resource = self._admin.resource(f"{spec['group']}/{version}", spec["names"]["kind"])
        if name not in self._crds:
            self._crds.add(name)
            self._installed.callback(self._remove_objects, resource, self._objects(resource))

    def _objects(self, resource: Resource) -> dict[str, Object]:
        with suppress(KubeError):  # One that is stored in an old version needs its webhook.
            return {obj.uid: obj for obj in resource.list(metadata_only=True)}
        return {}

    def missing_rights(self) -> list[str]:
        """Describes the requests that were refused since the last call, and what to add."""
        refusals, self._refusals = self._refusals, []
        return sorted({self._advice(*refusal) for refusal in dict.fromkeys(refusals)})

    def _note_refusal(self, manager: Manager, error: ApiError) -> None:
        is_for_a_right = _NO_RIGHT.search(str(error)) or _OTHER_RIGHT.search(str(error))
        if isinstance(error, Forbidden) and is_for_a_right:
            self._refusals.append((manager, str(error)))

    def _advice(self, manager: Manager, refusal: str) -> str:
        if not (found := _NO_RIGHT.search(refusal)):
            return f"{refusal}\nDeclare that right with manager.needs(...)"
        api_version, kind = self._kind_of(found["group"], found["plural"])
        arguments = [kind, f'"{found["verb"]}"']
        if found["verb"] in ("list", "watch"):  # An informer needs both.
            arguments[1] = '"list", "watch"'
        if found["subresource"]:
            arguments.append(f'subresource="{found["subresource"]}"')
        if manager.namespaces and (namespace := found["namespace"]) not in manager.namespaces:
            arguments.append(f'namespace="{namespace}"' if namespace else "all_namespaces=True")
        line = f"manager.needs({', '.join(arguments)})"
        return f"{refusal}\nAdd `{line}`, with the class of {kind} in {api_version}"

    def _kind_of(self, group: str, plural: str) -> tuple[str, str]:
        def get(path: str) -> Any:
            return msgspec.json.decode(self._admin.request("GET", path))

        with suppress(KubeError):
            versions = get(f"/apis/{group}")["versions"] if group else [{"groupVersion": "v1"}]
            for api_version in (each["groupVersion"] for each in versions):
                for each in get(f"/api{'s' if group else ''}/{api_version}")["resources"]:
                    if each["name"] == plural:
                        return api_version, each["kind"]
        return group, plural

    def _is_in_force(self, role: Mapping[str, Any], account: str) -> bool:
        """The authorizer learns of a role and its binding through a cache."""
        rule = role["rules"][0]
        resource, _, subresource = rule["resources"][0].partition("/")
        what = {
            "verb": rule["verbs"][0],
            "group": rule["apiGroups"][0],
            "resource": resource,
            "subresource": subresource,
            "name": rule.get("resourceNames", [""])[0],
            "namespace": role["metadata"].get("namespace", ""),
        }
        spec = {"user": f"system:serviceaccount:{account}", "resourceAttributes": what}
        reviews = self._admin.resource("authorization.k8s.io/v1", "SubjectAccessReview")
        return bool(reviews.create({"metadata": {}, "spec": spec})["status"]["allowed"])

    def _apply(self, manifest: Mapping[str, Any]) -> Any:
        resource = self._admin.resource(manifest["apiVersion"], manifest["kind"])
        return resource.apply(manifest, field_manager="kubesandbox", force=True)

    def _delete(self, manifest: Mapping[str, Any]) -> None:
        resource = self._admin.resource(manifest["apiVersion"], manifest["kind"])
        with suppress(NotFound):
            resource.delete(manifest["metadata"]["name"], manifest["metadata"].get("namespace"))

    def _remove_objects(self, resource: Resource, older: Container[str]) -> None:
        """The test's objects, whose finalizers would keep them for the next test's operator."""
        for uid, obj in self._objects(resource).items():
            if obj.namespace == self._namespace or uid not in older:
                with suppress(NotFound):
                    resource.patch(obj.name, {"metadata": {"finalizers": None}}, obj.namespace)
                    resource.delete(obj.name, obj.namespace)
