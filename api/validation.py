"""What can be told of a spec without asking the API server."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from api.fields import DAYS, DNS_LABEL, LARGEST, TIME_OF_DAY
from api.gang import SCHEDULERS, VOLCANO
from api.schedule import Schedule, read_zone
from api.spec import LONGEST_QUERY, Check, Command, Maintenance, OnSuccess, PodGroup, Reboot, Spec
from api.template import read_template
from api.types import describe
from kubeclient import Selector, SelectorError

_PERCENTAGE = re.compile(r"(100|[1-9]?[0-9])%")
_RESERVED_KEY = re.compile(r"(.*\.)?(kubernetes|k8s)\.io/")


def validate(spec: Spec, may_write_nodes: bool = True) -> str:
    """Returns the problems, each starting with its field's path, or "" if there are none."""
    if spec.writes_nodes and not may_write_nodes:
        field = "maintenance" if spec.maintenance else "onSuccess"
        return (
            f"spec.{field}: the controller's --maintenance-namespace does not name this namespace"
        )
    return "; ".join(_problems(spec))


def scaled(limit: int | str, nodes: int, *, round_up: bool) -> int:
    """Returns a valid number or percentage as a number of nodes."""
    if isinstance(limit, int):
        return limit
    return (int(limit[:-1]) * nodes + (99 if round_up else 0)) // 100


def _problems(spec: Spec) -> Iterator[str]:
    try:
        template = read_template(spec.job_template)
    except msgspec.ValidationError as error:
        template = None
        yield describe(error, "spec.jobTemplate")
    ttl = template.spec.ttl_seconds_after_finished if template else None
    yield from _selector_problems("nodeSelector", spec.node_selector)
    yield from _selector_problems("selector", spec.selector)
    yield from _limit_problems("maxParallel", spec.max_parallel, least=1)
    yield from _limit_problems("maxFailed", spec.max_failed, least=0)
    for field, value in (
        ("activeDeadlineSeconds", spec.active_deadline_seconds),
        ("maxRetries", spec.max_retries),
        ("stuckTimeoutSeconds", spec.stuck_timeout_seconds),
        ("startIntervalSeconds", spec.start_interval_seconds),
        ("startingDeadlineSeconds", spec.starting_deadline_seconds),
        ("ttlSecondsAfterFinished", spec.ttl_seconds_after_finished),
        ("historyLimit", spec.history_limit),
        ("jobTemplate.spec.ttlSecondsAfterFinished", ttl),
    ):
        yield from _number_problems(field, value, least=0)
    if template:
        yield from _job_problems(_without_result(spec.job_template["spec"]), "no script would end")
    if spec.new_nodes not in ("Run", "Ignore"):
        yield "spec.newNodes: must be Run or Ignore"
    yield from _schedule_problems(spec)
    yield from _stage_problems(spec)
    yield from _window_problems(spec)
    if spec.topology_key:
        yield from _key_problems("topologyKey", spec.topology_key)
    if spec.on_success:
        yield from _on_success_problems(spec.on_success)
    if spec.maintenance:
        if spec.max_parallel is None:
            yield "spec.maxParallel: is required with maintenance"
        yield from _maintenance_problems(spec.maintenance)
        if spec.maintenance.reboot and spec.maintenance.reboot.by_job and template:
            why = "could run the script again after its reboot.byJob"
            yield from _job_problems(_repeats(spec.job_template["spec"]), why)
    if spec.gang and template:
        yield from _gang_problems(spec, spec.job_template["spec"])
    if spec.gang and spec.gang.pod_group:
        yield from _pod_group_problems(spec.gang.pod_group)


def _selector_problems(field: str, selector: dict[str, Any] | None) -> Iterator[str]:
    try:
        Selector.from_spec(selector)
    except SelectorError as error:
        yield f"spec.{field}: {error}"


def _key_problems(field: str, key: str, value: str = "") -> Iterator[str]:
    return _selector_problems(field, {"matchLabels": {key: value}})


def _number_problems(field: str, value: int | None, least: int) -> Iterator[str]:
    if value is not None and not least <= value <= LARGEST:
        yield f"spec.{field}: must be from {least} to {LARGEST}"


def _name_problems(field: str, name: str) -> Iterator[str]:
    if not re.fullmatch(DNS_LABEL, name):
        yield f"spec.{field}: {name!r} must be up to 63 lower-case letters, digits and inner '-'"


def _limit_problems(field: str, limit: int | str | None, least: int) -> Iterator[str]:
    if limit is None:
        return
    readable = isinstance(limit, int) or _PERCENTAGE.fullmatch(limit)
    if not readable or scaled(limit, 100, round_up=True) < least:
        yield (
            f"spec.{field}: {limit!r} is neither a number from {least} "
            f"nor a percentage from {least}% to 100%"
        )


def _schedule_problems(spec: Spec) -> Iterator[str]:
    try:
        if spec.schedule:
            Schedule(spec.schedule, spec.time_zone)
        else:
            read_zone(spec.time_zone)
    except ValueError as error:
        yield str(error)
    if spec.schedule and spec.ttl_seconds_after_finished is not None:
        yield "spec.ttlSecondsAfterFinished: cannot be set together with schedule"


def _stage_problems(spec: Spec) -> Iterator[str]:
    for index, stage in enumerate(spec.stages):
        field = f"stages[{index}]"
        yield from _name_problems(f"{field}.name", stage.name)
        if any(earlier.name == stage.name for earlier in spec.stages[:index]):
            yield f"spec.{field}.name: {stage.name!r} is the name of an earlier stage"
        yield from _selector_problems(f"{field}.nodeSelector", stage.node_selector)
        yield from _limit_problems(f"{field}.nodes", stage.nodes, least=1)
        yield from _limit_problems(f"{field}.maxParallel", stage.max_parallel, least=1)


def _window_problems(spec: Spec) -> Iterator[str]:
    for index, window in enumerate(spec.windows):
        for day in window.days:
            if day not in DAYS:
                yield f"spec.windows[{index}].days: {day!r} is not one of {', '.join(DAYS)}"
        for field, text in (("start", window.start), ("end", window.end)):
            if not re.fullmatch(TIME_OF_DAY, text):
                yield f"spec.windows[{index}].{field}: {text!r} is not a time from 00:00 to 23:59"


def _on_success_problems(on_success: OnSuccess) -> Iterator[str]:
    taints = dict.fromkeys(on_success.remove_taints, "")
    for field, keys in (("labels", on_success.labels), ("removeTaints", taints)):
        for key, value in keys.items():
            yield from _key_problems(f"onSuccess.{field}", key, value)
            if _RESERVED_KEY.match(key):
                yield f"spec.onSuccess.{field}: {key!r} is under kubernetes.io or k8s.io"


def _maintenance_problems(maintenance: Maintenance) -> Iterator[str]:
    drain, reboot = maintenance.drain, maintenance.reboot
    by_job = bool(reboot and reboot.by_job)
    yield from _command_problems("maintenance", maintenance)
    if reboot and by_job and reboot.only_if:
        yield "spec.maintenance.reboot.onlyIf: cannot be set together with byJob"
    if reboot and by_job and reboot.command:
        yield "spec.maintenance.reboot.command: cannot be set together with byJob"
    if by_job and not maintenance.verify:
        yield "spec.maintenance.verify: is required with reboot.byJob, as a crash looks the same"
    yield from _number_problems("maintenance.settleSeconds", maintenance.settle_seconds, least=0)
    yield from _name_problems("maintenance.lock", maintenance.lock)
    yield from _limit_problems("maintenance.maxUnavailable", maintenance.max_unavailable, least=1)
    seconds = maintenance.recover_timeout_seconds
    yield from _number_problems("maintenance.recoverTimeoutSeconds", seconds, least=1)
    if (pause := maintenance.pause_while) and not 0 < len(pause.query.strip()) <= LONGEST_QUERY:
        yield f"spec.maintenance.pauseWhile.query: must have 1 to {LONGEST_QUERY} characters"
    if drain:
        yield from _number_problems("maintenance.drain.timeoutSeconds", drain.timeout_seconds, 1)
        wait = drain.wait_for_jobs_seconds
        yield from _number_problems("maintenance.drain.waitForJobsSeconds", wait, least=0)
        yield from _selector_problems("maintenance.drain.podSelector", drain.pod_selector)
    if maintenance.blocked_by is not None:
        yield from _selector_problems("maintenance.blockedBy", maintenance.blocked_by)
        if not any(maintenance.blocked_by.values()):
            yield "spec.maintenance.blockedBy: is empty, so every Pod would block its node"


def _command_problems(path: str, settings: Maintenance | Reboot) -> Iterator[str]:
    """Checks every field that holds a command, so that a new step needs no rule of its own."""
    for each in msgspec.structs.fields(settings):
        step, field = getattr(settings, each.name), f"{path}.{each.encode_name}"
        if not isinstance(step, Command | Reboot):
            continue
        by_job = isinstance(step, Reboot) and step.by_job
        if not (by_job or (step.command and step.command[0].strip())):
            yield f"spec.{field}.command: must name a program"
        yield from _number_problems(f"{field}.timeoutSeconds", step.timeout_seconds, least=1)
        if isinstance(step, Check) and step.not_needed_exit_code not in (None, *range(1, 256)):
            yield f"spec.{field}.notNeededExitCode: must be from 1 to 255"
        if isinstance(step, Reboot):
            yield from _command_problems(field, step)


def _gang_problems(spec: Spec, job: dict[str, Any]) -> Iterator[str]:
    paced = {
        "maxParallel": spec.max_parallel is not None,
        "startIntervalSeconds": spec.start_interval_seconds,
        "stages": spec.stages,
        "topologyKey": spec.topology_key,
        "maintenance": spec.maintenance,
    }
    for field in (field for field, value in paced.items() if value):
        yield f"spec.{field}: cannot be set together with gang"
    several = _repeats(job) | {"parallelism": job.get("parallelism") not in (None, 1)}
    yield from _job_problems(several, "a gang's member is one Pod, and only the whole gang retries")
    pod = job["template"]["spec"]
    names = {f"template.spec.{field}": pod.get(field) for field in ("hostname", "subdomain")}
    names["completionMode"] = job.get("completionMode") == "Indexed"
    yield from _job_problems(names, "would change the DNS names of a gang's members")


def _pod_group_problems(group: PodGroup) -> Iterator[str]:
    field = "spec.gang.podGroup"
    if group.scheduler not in SCHEDULERS:
        yield f"{field}.scheduler: must be {' or '.join(SCHEDULERS)}"
    if group.queue and group.scheduler != VOLCANO:
        yield f"{field}.queue: only Volcano has queues"


def _job_problems(fields: dict[str, Any], why: str) -> Iterator[str]:
    return (f"spec.jobTemplate.spec.{field}: {why}" for field, value in fields.items() if value)


def _repeats(job: dict[str, Any]) -> dict[str, Any]:
    """Says, by field, whether it lets a Job run its script more than once."""
    return {
        "backoffLimit": job.get("backoffLimit"),
        "backoffLimitPerIndex": job.get("backoffLimitPerIndex"),
        "podFailurePolicy": job.get("podFailurePolicy"),
        "completions": job.get("completions") not in (None, 1),
        "template.spec.restartPolicy": job["template"]["spec"].get("restartPolicy") == "OnFailure",
        **dict(_container_restarts(job)),
    }


def _container_restarts(job: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Says, by field, whether it restarts a container. A sidecar is not the script, and may."""
    for field in ("initContainers", "containers"):
        for path, container in _containers(job, field):
            yield f"{path}.restartPolicy", container.get("restartPolicy") == "OnFailure"
            yield f"{path}.restartPolicyRules", container.get("restartPolicyRules")


def _without_result(job: dict[str, Any]) -> dict[str, Any]:
    """Says, by field, whether it keeps a Job from ever running its script to an end."""
    return {"completions": job.get("completions") == 0} | {
        f"{path}.restartPolicy": container.get("restartPolicy") == "Always"
        for path, container in _containers(job, "containers")
    }


def _containers(job: dict[str, Any], field: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for index, container in enumerate(job["template"]["spec"].get(field) or ()):
        yield f"template.spec.{field}[{index}]", container
