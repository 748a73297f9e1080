"""The manifest that `create` and `run` make of its flags."""

import math
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from api import API_VERSION, KIND
from api.fields import DAYS
from api.spec import Spec
from api.types import describe
from api.validation import validate
from daemonsetjob.client.pod import shell_command
from kubeclient import Selector

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NAME = re.compile(rf"(?=.{{1,253}}\Z){_LABEL}(\.{_LABEL})*")
_WINDOW = re.compile(r"(?:(?P<days>[^0-9]+?)\s+)?(?P<start>[0-9][^\s-]*)\s*-\s*(?P<end>\S+)")


def compose(
    name: str,
    namespace: str | None,
    *,
    template: dict[str, Any],
    selector: str | None,
    rollout: Mapping[str, object],
) -> dict[str, Any]:
    """`rollout` holds fields of the spec, where None is unset. Raises `ValueError`."""
    if not _NAME.fullmatch(name):
        raise ValueError(
            f"metadata.name: {name!r} must be lower-case letters, digits, '-' and '.', "
            "with a letter or digit at each end, and at most 253 long"
        )
    fields = {"nodeSelector": _node_selector(selector or ""), **rollout}
    spec = {key: value for key, value in fields.items() if value is not None}
    spec["jobTemplate"] = {"spec": {"template": template}}
    try:
        problem = validate(msgspec.convert(spec, Spec))
    except msgspec.ValidationError as error:
        problem = describe(error, "spec")
    if problem:
        raise ValueError(problem)
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": spec}


def limits(
    max_parallel: str | None,
    max_failed: str | None,
    start_interval: float | None,
    deadline: float | None,
    *,
    gang: bool,
) -> dict[str, object]:
    """The part of `rollout` that both commands have flags for."""
    return {
        "maxParallel": _number_or_percentage(max_parallel),
        "maxFailed": _number_or_percentage(max_failed),
        "startIntervalSeconds": whole_seconds(start_interval),
        "activeDeadlineSeconds": whole_seconds(deadline),
        "gang": {} if gang else None,
    }


def whole_seconds(seconds: float | None) -> int | None:
    return None if seconds is None else math.ceil(seconds)


def maintenance(
    *,
    needed: str | None,
    drain: bool,
    delete_empty_dir_data: bool,
    force: bool,
    reboot: str | None,
    reboot_if: str | None,
    verify: str | None,
    settle: float | None,
    host: bool,
) -> dict[str, Any] | None:
    """Returns `spec.maintenance`. Its lines for a shell run where the command does."""

    def step(line: str | None) -> dict[str, Any] | None:
        # A line that enters the node by itself does so with the image's nsenter.
        enters = line and line.split()[:1] == ["nsenter"]
        return {"command": shell_command(line, host=host and not enters)} if line else None

    given = {"deleteEmptyDirData": delete_empty_dir_data, "force": force}
    options = {field: True for field, is_set in given.items() if is_set}
    if options and not drain:
        raise ValueError(f"{'--force' if force else '--delete-emptydir-data'} needs --drain")
    if reboot_if and not reboot:
        raise ValueError("--reboot-if needs --reboot")
    fields = {
        "needed": step(needed),
        "drain": options if drain else None,
        "reboot": {**(step(reboot) or {}), "onlyIf": step(reboot_if)}
        if reboot_if
        else step(reboot),
        "verify": step(verify),
        "settleSeconds": whole_seconds(settle),
    }
    return {field: value for field, value in fields.items() if value is not None} or None


def window(text: str) -> dict[str, Any]:
    """From `Sat,Sun 22:00-04:00`, `Mon-Fri 9:00-17:00`, or the times alone."""
    if not (parts := _WINDOW.fullmatch(text.strip())):
        raise ValueError(f"spec.windows: {text!r} is not a window such as 'Sat,Sun 22:00-04:00'")
    days: list[str] = []
    for each in re.split(r"[,\s]+", parts["days"].title()) if parts["days"] else ():
        first, _, last = each.partition("-")
        if first in DAYS and last in DAYS:
            week = DAYS[DAYS.index(first) :] + DAYS
            days += week[: week.index(last) + 1]
        else:
            days.append(each)  # Validation names one that is no day.
    return ({"days": days} if days else {}) | {"start": parts["start"], "end": parts["end"]}


def parse_selector(text: str) -> Selector:
    """Reads a `--selector`. It raises `ValueError` for `pool!=`, which excludes next to nothing."""
    selector = Selector.parse(text)
    for term in selector.to_spec().get("matchExpressions", ()):
        if term["operator"] == "NotIn" and "" in term["values"]:
            key = term["key"]
            raise ValueError(
                f"--selector excludes an empty value of {key!r}, and '!{key}' would exclude "
                "the label; is a shell variable unset?"
            )
    return selector


def _number_or_percentage(text: str | None) -> int | str | None:
    return int(text) if text and re.fullmatch(r"-?[0-9]{1,9}", text) else text


def _node_selector(text: str) -> dict[str, Any] | None:
    spec = parse_selector(text).to_spec()
    if any(term["operator"] in ("Gt", "Lt") for term in spec.get("matchExpressions", ())):
        raise ValueError("spec.nodeSelector: a label selector has no < and no >")
    return spec or None
