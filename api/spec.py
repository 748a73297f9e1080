"""The spec. Its defaults are applied in memory, and its docstrings are the CRD's descriptions."""

from functools import cached_property
from typing import Annotated, Any

from api.fields import (
    DAYS,
    DNS_LABEL,
    TIME_OF_DAY,
    JobTemplate,
    LabelSelector,
    ShortText,
    Struct,
    at_least,
    doc,
    only_in_crd,
    rule,
)
from api.gang import SCHEDULERS, VOLCANO
from api.labels import fingerprint
from kubeclient import Rule, schema

LONGEST_QUERY = 4096
_Argv = Annotated[
    tuple[str, ...],
    doc("Replaces the command and the arguments of the template's first container."),
    only_in_crd(minItems=1),
]
_FROM_ONE = rule(
    "type(self) == int ? self >= 1 : self.matches('^(100|[1-9][0-9]?)%$')",
    "must be a number from 1, or a percentage from 1% to 100%",
)
_Time = Annotated[str, only_in_crd(pattern=TIME_OF_DAY)]
_CRON = (
    "^(@(hourly|daily|midnight|weekly|monthly|yearly|annually)"
    "|[[:space:]]*([^[:space:]]+[[:space:]]+){4}[^[:space:]]+[[:space:]]*)$"
)


class Rerun(Struct, frozen=True):
    """A new id runs the chosen nodes again, once. Without a choice, all of them."""

    id: Annotated[ShortText, only_in_crd(minLength=1)] = ""
    failed_only: bool = False
    nodes: tuple[str, ...] = ()

    @property
    def is_for_all(self) -> bool:
        return not (self.failed_only or self.nodes)


class Command(Struct, frozen=True):
    command: _Argv = ()
    timeout_seconds: Annotated[
        int | None,
        doc("The Job's time limit. By default the template's activeDeadlineSeconds, or else 1800."),
        at_least(1),
    ] = None


class Check(Command, frozen=True):
    not_needed_exit_code: Annotated[
        int | None,
        doc("The exit code that means not needed. By default 1, if the command printed nothing."),
        only_in_crd(format="int32", minimum=1, maximum=255),
    ] = None


class Drain(Struct, frozen=True):
    """Evicts the node's Pods, and keeps the applications up meanwhile."""

    timeout_seconds: Annotated[int, doc("600 by default."), at_least(1)] = 600
    pod_selector: Annotated[LabelSelector, doc("Only these Pods are evicted.")] = None
    delete_empty_dir_data: Annotated[bool, doc("Also evict Pods with an emptyDir volume.")] = False
    force: Annotated[
        bool, doc("Also evict Pods that have no controller, or whose Job would fail.")
    ] = False
    surge: Annotated[
        bool, doc("Start a replacement first where a Deployment needs it. True by default.")
    ] = True
    wait_for_jobs_seconds: Annotated[
        int | None,
        doc("How long Jobs get to finish. 300 by default, or half of timeoutSeconds if less."),
        at_least(0),
    ] = None

    @property
    def job_seconds(self) -> int:
        """Returns `waitForJobsSeconds`, with its default."""
        given = self.wait_for_jobs_seconds
        return min(300, self.timeout_seconds // 2) if given is None else given

    @property
    def total_seconds(self) -> int:
        """Returns the drain's time limit. A wait for Jobs that would use it all up is added."""
        wait, limit = self.job_seconds, self.timeout_seconds
        return wait + limit if wait >= limit else limit


class Reboot(Struct, frozen=True):
    """After the Job, reboots the node and waits for it."""

    command: _Argv = ()
    timeout_seconds: Annotated[int, doc("900 by default."), at_least(1)] = 900
    by_job: Annotated[bool, doc("The Job reboots the node by itself.")] = False
    only_if: Annotated[
        Check | None,
        doc("Runs after the Job. With exit code 0 the node is rebooted. A silent 1 spares it."),
        schema(required=["command"]),
    ] = None


class PauseWhile(Struct, frozen=True):
    """No node begins while the controller's Prometheus returns a series, or does not answer."""

    query: Annotated[
        str,
        doc('PromQL, such as ALERTS{alertstate="firing"}.'),
        only_in_crd(maxLength=LONGEST_QUERY),
    ] = ""


class Maintenance(Struct, frozen=True):
    """Takes each node out of service for its Job. The controller must allow the namespace."""

    needed: Annotated[
        Check | None,
        doc("Runs first. With exit code 0 the node goes on. A silent 1 leaves it in service."),
        schema(required=["command"]),
    ] = None
    prepare: Annotated[
        Command | None,
        doc("Must succeed before the node is cordoned."),
        schema(required=["command"]),
    ] = None
    drain: Drain | None = None
    reboot: Annotated[
        Reboot | None,
        rule(
            "has(self.command) != (has(self.byJob) && self.byJob)",
            "give either a command or byJob",
            ".command",
        ),
        rule(
            "!has(self.onlyIf) || !has(self.byJob) || !self.byJob",
            "cannot be set together with byJob",
            ".onlyIf",
        ),
    ] = None
    verify: Annotated[
        Command | None,
        doc("Must succeed before the node is uncordoned."),
        schema(required=["command"]),
    ] = None
    settle_seconds: Annotated[
        int, doc("How long the node must then stay Ready. 0 by default."), at_least(0)
    ] = 0
    recover_timeout_seconds: Annotated[
        int, doc("How long the node's workloads get to recover. 600 by default."), at_least(1)
    ] = 600
    cleanup: Annotated[
        Command | None,
        doc("Runs once the node is in service again, after a failure or an abort too."),
        schema(required=["command"]),
    ] = None
    pause_while: Annotated[PauseWhile | None, schema(required=["query"])] = None
    lock: Annotated[
        str,
        doc('DaemonSetJobs with the same lock take turns, cluster-wide. It is "nodes" by default.'),
        only_in_crd(pattern=DNS_LABEL),
    ] = "nodes"
    blocked_by: Annotated[LabelSelector, doc("A node is passed over while it has such a Pod.")] = (
        None
    )
    max_unavailable: Annotated[
        int | str | None,
        doc(
            "No node begins if more matching nodes than this would then be unready or cordoned. A "
            "number or a percentage (rounded down). By default a third, and at least maxParallel."
        ),
        _FROM_ONE,
    ] = None

    @property
    def reboots_by_job(self) -> bool:
        return self.reboot is not None and self.reboot.by_job


class Stage(Struct, frozen=True):
    name: Annotated[str, only_in_crd(pattern=DNS_LABEL)] = ""
    node_selector: Annotated[LabelSelector, doc("The nodes that it may take. All by default.")] = (
        None
    )
    nodes: Annotated[
        int | str | None,
        doc("How many it takes, as a number or a percentage of those that match (rounded up)."),
    ] = None
    max_parallel: Annotated[
        int | str | None,
        doc("A lower limit for this stage, as a number or a percentage of its nodes (rounded up)."),
    ] = None
    approval: Annotated[bool, doc("Wait for daemonsetjob approve.")] = False

    @property
    def takes_every_node(self) -> bool:
        return self.nodes is None and not any((self.node_selector or {}).values())


class Window(Struct, frozen=True):
    days: Annotated[
        tuple[Annotated[str, only_in_crd(enum=list(DAYS))], ...],
        doc("The days on which it opens. All of them by default."),
    ] = ()
    start: Annotated[_Time, doc('A time of day, such as "22:00".')] = ""
    end: Annotated[_Time, doc("One that is not after start is on the next day.")] = ""


class OnSuccess(Struct, frozen=True):
    """Changes to a node that has succeeded. The controller must allow the namespace."""

    labels: dict[str, str] = {}
    remove_taints: Annotated[tuple[str, ...], doc("The keys of the taints to take off.")] = ()


class PodGroup(Struct, frozen=True):
    """Has a gang scheduler place all the Pods or none."""

    scheduler: Annotated[str, only_in_crd(enum=list(SCHEDULERS))] = ""
    scheduler_name: Annotated[
        ShortText, doc("By default the template's, or else the scheduler's usual name.")
    ] = ""
    queue: Annotated[ShortText, doc("Only Volcano has queues.")] = ""


class Gang(Struct, frozen=True):
    """All nodes start together, know their peers, and are torn down if one fails."""

    pod_group: Annotated[
        PodGroup | None,
        schema(required=["scheduler"]),
        rule(
            f"!has(self.queue) || self.queue == '' || self.scheduler == '{VOLCANO}'",
            "only Volcano has queues",
            ".queue",
        ),
    ] = None

    @property
    def scheduler(self) -> str:
        """Returns the PodGroup's scheduler, or "" without a PodGroup."""
        return self.pod_group.scheduler if self.pod_group else ""


class Spec(Struct, frozen=True, dict=True):
    job_template: Annotated[
        JobTemplate, doc("The Job to run on each node. A change to its spec runs every node again.")
    ] = {}
    node_selector: Annotated[LabelSelector, doc("The nodes to run on. All by default.")] = None
    selector: Annotated[
        LabelSelector,
        doc("Its matchLabels go on each Job. An ownerless Job must match it to be adopted."),
    ] = None
    active_deadline_seconds: Annotated[
        int | None, doc("The limit on one run, counted from status.startTime."), at_least(0)
    ] = None
    metadata: Annotated[
        Any, doc("Ignored. Manifests for the Go controller carry it."), only_in_crd(type="object")
    ] = None
    max_parallel: Annotated[
        int | str | None,
        doc("The most nodes at work at once, as a number or a percentage (rounded up)."),
        _FROM_ONE,
    ] = None
    max_failed: Annotated[
        int | str | None,
        doc(
            "Nothing new starts once more nodes than this have failed. A number or a percentage "
            "(rounded down). By default 0 with maintenance or stages, and otherwise a run stops "
            "after 10 failures in a row."
        ),
        rule(
            "type(self) == int ? self >= 0 : self.matches('^(100|[1-9]?[0-9])%$')",
            "must be a number from 0, or a percentage from 0% to 100%",
        ),
    ] = None
    max_retries: Annotated[
        int, doc("Fresh Jobs for a node whose Job failed, with backoff. 0 by default."), at_least(0)
    ] = 0
    stuck_timeout_seconds: Annotated[
        int,
        doc(
            "A node fails once its Pod has not started, it has been unreachable, or an old Pod has "
            "blocked it for this long. 600 by default; 0 turns it off."
        ),
        at_least(0),
    ] = 600
    start_interval_seconds: Annotated[
        int, doc("The least time between two starts. 0 by default."), at_least(0)
    ] = 0
    suspend: Annotated[bool, doc("Start nothing new. Running Jobs finish.")] = False
    abort: Annotated[bool, doc("Delete the unfinished Jobs and fail the run.")] = False
    new_nodes: Annotated[
        str,
        doc("Whether a node that comes after the run finished gets its Job. Run by default."),
        only_in_crd(enum=["Run", "Ignore"]),
    ] = "Run"
    run_id: Annotated[ShortText, doc("Any change runs every node again.")] = ""
    rerun: Annotated[Rerun | None, schema(required=["id"])] = None
    schedule: Annotated[
        ShortText,
        doc("A cron line of five fields, or a macro such as @daily. Each tick runs every node."),
        rule(
            f"self == '' || self.matches('{_CRON}')",
            "must be a cron line of five fields, or a macro such as @daily",
        ),
    ] = ""
    time_zone: Annotated[
        ShortText,
        doc("That of the schedule and the windows, such as Europe/Paris. UTC by default."),
    ] = ""
    starting_deadline_seconds: Annotated[
        int,
        doc("A tick that cannot start within this time is dropped. 600 by default."),
        at_least(0),
    ] = 600
    ttl_seconds_after_finished: Annotated[
        int | None, doc("Delete the DaemonSetJob this long after it finished."), at_least(0)
    ] = None
    history_limit: Annotated[
        int, doc("How many runs keep their reports. 3 by default; 0 keeps none."), at_least(0)
    ] = 3
    maintenance: Annotated[
        Maintenance | None,
        rule(
            "!has(self.reboot) || !has(self.reboot.byJob) || !self.reboot.byJob "
            "|| has(self.verify)",
            "is required with reboot.byJob, as a crash looks the same",
            ".verify",
        ),
    ] = None
    stages: Annotated[
        tuple[Annotated[Stage, schema(required=["name"])], ...],
        doc("Groups of nodes that run one after another. The other nodes come last."),
        schema(list_map_keys=["name"]),
        only_in_crd(maxItems=100),
    ] = ()
    topology_key: Annotated[
        str, doc("The nodes under way share one value of this label."), only_in_crd(maxLength=317)
    ] = ""
    windows: Annotated[
        tuple[Annotated[Window, schema(required=["start", "end"])], ...],
        doc("Nodes begin only inside one of these."),
        only_in_crd(maxItems=100),
    ] = ()
    on_success: OnSuccess | None = None
    gang: Gang | None = None

    @property
    def failure_budget(self) -> int | str | None:
        """Returns `maxFailed`, with its default."""
        is_careful = self.maintenance or self.stages
        return 0 if self.max_failed is None and is_careful else self.max_failed

    @property
    def reopens(self) -> bool:
        """Says whether a node that comes after the run has finished gets its Job."""
        return self.new_nodes == "Run" and not (self.schedule or self.gang)

    @property
    def writes_nodes(self) -> bool:
        return bool(self.maintenance or self.on_success)

    @cached_property
    def template_hash(self) -> str:
        """Returns a hash of all that the dry run checks. A gang adds to its Pods."""
        return fingerprint([self.job_template, "gang"] if self.gang else self.job_template)

    @cached_property
    def revision(self) -> str:
        """Hashes the template before any default, so that a new default reruns nothing."""
        return fingerprint(self.job_template.get("spec"))


SPEC_RULES = (
    Rule(
        "!has(self.schedule) || self.schedule == '' || !has(self.ttlSecondsAfterFinished)",
        "cannot be set together with schedule",
        field_path=".ttlSecondsAfterFinished",
    ),
    Rule(
        "!has(self.maintenance) || has(self.maxParallel)",
        "is required with maintenance",
        field_path=".maxParallel",
    ),
    *(
        Rule(
            f"!has(self.gang) || !has(self.{field}){unset}",
            "cannot be set together with gang",
            field_path=f".{field}",
        )
        for field, unset in (
            ("maxParallel", ""),
            ("startIntervalSeconds", " || self.startIntervalSeconds == 0"),
            ("stages", " || size(self.stages) == 0"),
            ("topologyKey", " || self.topologyKey == ''"),
            ("maintenance", ""),
        )
    ),
)
