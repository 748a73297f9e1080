"""A set's extensions of the API server: which one refused a request, and what stands behind it.

The extensions are admission webhooks, admission policies with their bindings, CRDs with their
conversion webhooks, and APIServices. The API names the culprit only in the text of its message.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from kubeclient import ApiError, Invalid, Object, Selector, SelectorError, ServerError
from kubeinstall._kinds import ADMISSION, API_SERVICE, CRD, SERVICE, WORKLOADS, precedes_pods
from kubeinstall._model import Ref
from kubeinstall._targets import Target, defined_kind

# Not within a denial, whose text is its author's own.
_FAILED_CALL = re.compile(r'^(?:(?!denied).)*?failed calling webhook "([^"]+)"')
_WEBHOOK = re.compile(r'webhook "([^"]+)"(?:: failed to call webhook: Post "([^"?]+))?')
_POLICY = re.compile(r"""[Pp]olicy ['"](\S+)['"](?: with binding ['"](\S+)['"])? denied request""")
_MISCONFIGURED = "denied request: failed to configure"
_INVALID_TEXT = re.compile(r'Invalid value: ("[^"\\]+")')
_IGNORE = {"failurePolicy": "Ignore"}
_TWIN = "ignoring-failures"


def is_extension(ref: Ref) -> bool:
    return ref.group == ADMISSION or ref.group_kind in (CRD, API_SERVICE)


def is_failure(message: str) -> bool:
    """Whether a webhook or policy could not judge the request, as opposed to denying it."""
    return bool(_FAILED_CALL.search(message)) or _MISCONFIGURED in message


def is_named(extension: Object, message: str) -> bool:
    """Whether the message is that of this webhook configuration, policy or binding."""
    if found := _POLICY.search(message):
        name = found[2] if extension.kind.endswith("Binding") else found[1]
        return "Policy" in extension.kind and extension.name == name
    if found := _WEBHOOK.search(message):
        # Another installation of the same program has webhooks of the same names.
        return any(
            hook["name"] == found[1] and (not found[2] or found[2].startswith(_address(hook)))
            for hook in extension.get("webhooks") or ()
        )
    return False


def _address(hook: Mapping[str, Any]) -> str:
    if service := hook["clientConfig"].get("service"):
        return f"https://{service['name']}.{service['namespace']}.svc:"
    return str(hook["clientConfig"]["url"]).rstrip("/")


def has_refused(extension: Object, ref: Ref, body: Mapping[str, Any], error: ApiError) -> bool:
    """Whether the extension caused this error about `ref`, whose manifest, if any, is `body`."""
    if extension.kind == CRD[1]:
        return "conversion webhook" in error.message and defined_kind(extension) == ref.group_kind
    if extension.kind == API_SERVICE[1]:
        unavailable = isinstance(error, ServerError) and error.code == 503
        return unavailable and extension["spec"].get("group") == ref.group
    if _POLICY.search(error.message) or _WEBHOOK.search(error.message):
        return is_named(extension, error.message)
    # Nothing names the author of an invalid mutation, but the value is not the manifest's.
    values = _INVALID_TEXT.findall(error.message) if body and isinstance(error, Invalid) else []
    written = json.dumps(body, ensure_ascii=False, default=str)
    return extension.kind.startswith("Mutating") and any(each not in written for each in values)


def ignoring_failure(
    body: dict[str, Any], message: str, namespaces: Collection[str]
) -> dict[str, Any]:
    """The manifest with `failurePolicy: Ignore` for the one webhook or policy that has failed.

    A webhook is split in two, so that outside `namespaces` it goes on refusing. A policy cannot
    be, because it looks for its parameters before it looks at the request.
    """
    if _MISCONFIGURED in message and body["kind"].endswith("Policy"):
        return body | {"spec": body["spec"] | _IGNORE}
    hooks = {each["name"]: each for each in body.get("webhooks") or ()}
    found = _FAILED_CALL.search(message)
    if not found or (name := found[1]) not in hooks or f"{_TWIN}.{name}" in hooks:
        return body
    inside = f"(has(request.namespace) && request.namespace in {json.dumps(sorted(namespaces))})"
    twin = _only_if(inside, hooks[name]) | _IGNORE | {"name": f"{_TWIN}.{name}"}
    hooks[name] = _only_if(f"!{inside}", hooks[name])
    return body | {"webhooks": [*hooks.values(), twin]}


def _only_if(expression: str, hook: dict[str, Any]) -> dict[str, Any]:
    condition = {"name": f"kubeinstall/{_TWIN}", "expression": expression}
    return hook | {"matchConditions": [*(hook.get("matchConditions") or ()), condition]}


def correction(blamed: Collection[Ref], targets: Sequence[Target]) -> list[Target]:
    """The manifests that are to be in force in place of these extensions.

    One that has left the set may have a successor under another name, so then all count.
    """
    staying = {target.ref for target in targets}
    if any(ref.group == ADMISSION and ref not in staying for ref in blamed):
        return [target for target in targets if target.ref.group == ADMISSION]
    policies = [ref.name for ref in blamed if ref.kind.endswith("Policy")]
    return [
        target
        for target in targets
        if target.ref in blamed
        or (target.ref.group == ADMISSION and _field(target, "spec", "policyName") in policies)
    ]


def backend(extensions: Sequence[Target], targets: Sequence[Target]) -> list[Target]:
    """Their Services and parameters, the workloads behind those, and what the Pods refer to."""
    found = {target.ref: target for target in extensions}
    unvisited = list(extensions)
    while unvisited:
        user = unvisited.pop()
        used = [each for each in _used_by(user, targets) if each.ref not in found]
        found |= {each.ref: each for each in used}
        unvisited += used
    return list(found.values())[len(extensions) :]


def _used_by(user: Target, targets: Sequence[Target]) -> list[Target]:
    neighbours = [each for each in targets if each.ref.namespace == user.ref.namespace]
    if user.ref.group_kind == SERVICE:
        selector = {"matchLabels": _field(user, "spec", "selector")}
        return [
            each
            for each in neighbours
            if each.ref.group_kind in WORKLOADS
            and selector["matchLabels"]
            and _selects(selector, _field(each, "spec", "template", "metadata", "labels"))
        ]
    if user.ref.group_kind in WORKLOADS:
        names = [value for _, value in _walk(_field(user, "spec", "template", "spec"))]
        return [e for e in neighbours if precedes_pods(e.ref.group_kind) and e.ref.name in names]
    if not is_extension(user.ref):
        return [e for e in targets if defined_kind(e.body) == user.ref.group_kind]
    services = [
        (value.get("namespace"), value.get("name"))
        for key, value in _walk(user.body)
        if key == "service" and isinstance(value, dict)
    ]
    return _parameters(user, targets) + [
        each
        for each in targets
        if each.ref.group_kind == SERVICE and (each.ref.namespace, each.ref.name) in services
    ]


def _parameters(binding: Target, targets: Sequence[Target]) -> list[Target]:
    if not isinstance(wanted := _field(binding, "spec", "paramRef"), dict):
        return []
    policy = (binding.ref.kind.removesuffix("Binding"), _field(binding, "spec", "policyName"))
    kinds = [
        _field(each, "spec", "paramKind", "kind")
        for each in targets
        if (each.ref.kind, each.ref.name) == policy
    ]
    return [
        each
        for each in targets
        if (not kinds or each.ref.kind in kinds)
        and (
            each.ref.name == wanted.get("name")
            or _selects(wanted.get("selector"), _field(each, "metadata", "labels"))
        )
    ]


# The server has yet to check these manifests, so any part may have any shape.


def _field(target: Target, *path: str) -> Any:
    value: Any = target.body
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _selects(selector: Any, labels: Any) -> bool:
    with suppress(SelectorError, AttributeError, TypeError):
        return selector is not None and Selector.from_spec(selector).matches(labels or {})
    return False


def _walk(value: Any) -> Iterator[tuple[str, Any]]:
    """Each key with its value, at any depth."""
    if isinstance(value, dict):
        yield from value.items()
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from _walk(each)
