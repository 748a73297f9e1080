"""The Pod template that `create` and `run` make of their flags."""

import re
from collections.abc import Sequence
from typing import Any

from daemonsetjob.client.script import interpreter

CONTAINER = "main"

# The downward API makes a file of an annotation, which no kubelet or shell rewrites.
_SCRIPT_ANNOTATION = "workflow.k8s.io/script"
_SCRIPT_FOLDER, _SCRIPT_FILE = "/daemonsetjob", "script"
_SCRIPT_PATH = f"{_SCRIPT_FOLDER}/{_SCRIPT_FILE}"
# The Pod has the node's processes and network already.
_NSENTER = ["nsenter", "-t", "1", "-m", "-u", "-i", "--"]
# Among the node's mounts, the file is reached by a descriptor. So nothing is written to the node.
_OPEN_SCRIPT = ["sh", "-c", f'exec "$@" 9<{_SCRIPT_PATH}', "sh"]
_OPENED_SCRIPT = "/proc/self/fd/9"
_SHELL_SYNTAX = re.compile(r"[\s|&;<>$`]")


def _literal(text: str) -> str:
    """A kubelet turns `$$` into `$`, and would otherwise expand `$(NAME)`."""
    return text.replace("$", "$$")


def shell_command(line: str, *, host: bool) -> list[str]:
    """Returns the command that hands a line to the container's `sh`, or to the node's."""
    return [*_launcher(None, host), "sh", "-c", _literal(line)]


def pod_template(
    *,
    image: str,
    command: Sequence[str],
    script: str | None,
    env: Sequence[str],
    nodes: Sequence[str],
    tolerate_all: bool,
    host: bool,
    privileged: bool = False,
) -> dict[str, Any]:
    """With a `script`, `command` is its arguments. Raises `ValueError`."""
    if not re.fullmatch(r"\S+", image):
        raise ValueError(f"image: {image!r} is not the name of an image")
    if host and not (command or script):
        raise ValueError("--host needs a command or --script")
    container: dict[str, Any] = {"name": CONTAINER, "image": image}
    spec: dict[str, Any] = {"containers": [container]}
    if words := _command(command, script, host):
        container["command"] = words
    if env:
        container["env"] = [_variable(each) for each in env]
    if host or privileged:
        container["securityContext"] = {"privileged": True}
        spec["hostPID"] = True
    if host:
        container["securityContext"]["runAsUser"] = 0
        spec["hostNetwork"] = True
    if tolerate_all:
        spec["tolerations"] = [{"operator": "Exists"}]
    if nodes:
        spec["affinity"] = _affinity(nodes)
    if script is None:
        return {"spec": spec}
    source = {"fieldPath": f"metadata.annotations['{_SCRIPT_ANNOTATION}']"}
    files = [{"path": _SCRIPT_FILE, "fieldRef": source}]
    spec["volumes"] = [{"name": "script", "downwardAPI": {"items": files}}]
    container["volumeMounts"] = [{"name": "script", "mountPath": _SCRIPT_FOLDER}]
    return {"metadata": {"annotations": {_SCRIPT_ANNOTATION: script}}, "spec": spec}


def _command(words: Sequence[str], script: str | None, host: bool) -> list[str]:
    """Returns the container's command. As with ssh, a lone word may be a line for a shell."""
    if script is None and words:
        if not words[0].strip():
            raise ValueError("the command is empty; is a shell variable unset?")
        if len(words) == 1 and _SHELL_SYNTAX.search(words[0]):
            return shell_command(words[0], host=host)
    return [*_launcher(script, host), *map(_literal, words)]


def _launcher(script: str | None, host: bool) -> list[str]:
    """The words before the user's own."""
    if script is None:
        return _NSENTER if host else []
    program = [_literal(word) for word in interpreter(script)]
    if host:
        return [*_OPEN_SCRIPT, *_NSENTER, *program, _OPENED_SCRIPT]
    return [*program, _SCRIPT_PATH]


def _affinity(nodes: Sequence[str]) -> dict[str, Any]:
    """A term for each node, since `matchFields` takes one value."""
    terms = [
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        for node in dict.fromkeys(nodes)
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"nodeAffinity": required}


def _variable(text: str) -> dict[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ValueError(f"env: {text!r} is not NAME=VALUE")
    return {"name": name, "value": _literal(value)}
