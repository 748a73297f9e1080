"""Every reason that a status, a report, a claim or an Event of the controller can give."""

from enum import StrEnum
from typing import Self


class Reason(StrEnum):
    """Names a cause. A stored one is a string, since a kubelet or a later release has others."""

    #: What a node's record stores for this failure. A code is never changed or used again.
    code: int

    def __new__(cls, value: str, code: int = 0) -> Self:
        reason = str.__new__(cls, value)
        reason._value_, reason.code = value, code
        return reason

    # Why a node failed. Codes above 100 are those of the steps' own failures: see `steps.py`.
    JOB_FAILED = "JobFailed", 1
    ERROR = "Error", 2
    OOM_KILLED = "OOMKilled", 3
    EVICTED = "Evicted", 4
    DEADLINE_EXCEEDED = "DeadlineExceeded", 5
    ABORTED = "Aborted", 6
    NODE_UNREACHABLE = "NodeUnreachable", 7
    BLOCKED_BY_OLD_POD = "BlockedByOldPod", 8
    POD_NOT_STARTED = "PodNotStarted", 9
    POD_NOT_CREATED = "PodNotCreated", 10
    UNSCHEDULABLE = "Unschedulable", 11
    IMAGE_PULL_BACKOFF = "ImagePullBackOff", 12
    ERR_IMAGE_PULL = "ErrImagePull", 13
    INVALID_IMAGE_NAME = "InvalidImageName", 14
    ERR_IMAGE_NEVER_PULL = "ErrImageNeverPull", 15
    CREATE_CONTAINER_CONFIG_ERROR = "CreateContainerConfigError", 16
    CREATE_CONTAINER_ERROR = "CreateContainerError", 17
    START_ERROR = "StartError", 18
    CONTAINER_CANNOT_RUN = "ContainerCannotRun", 19
    BACKOFF_LIMIT_EXCEEDED = "BackoffLimitExceeded", 20
    POD_FAILURE_POLICY = "PodFailurePolicy", 21
    OUT_OF_CPU = "OutOfcpu", 22
    OUT_OF_MEMORY = "OutOfmemory", 23
    OUT_OF_PODS = "OutOfpods", 24
    JOB_VANISHED = "JobVanished", 25
    PREEMPTED = "Preempted", 26
    POD_DELETED = "PodDeleted", 27
    NODE_REBOOTED = "NodeRebooted", 28
    TERMINATED = "Terminated", 29
    NODE_AFFINITY = "NodeAffinity", 30
    SYSCTL_FORBIDDEN = "SysctlForbidden", 31
    UNEXPECTED_ADMISSION_ERROR = "UnexpectedAdmissionError", 32
    DRAIN_BLOCKED = "DrainBlocked", 33
    REBOOT_TIMED_OUT = "RebootTimedOut", 34
    VERIFY_FAILED = "VerifyFailed", 35
    NODE_NOT_READY = "NodeNotReady", 36
    NODE_LOST = "NodeLost", 37
    RELEASED = "Released", 38
    ON_SUCCESS_REFUSED = "OnSuccessRefused", 39
    GANG_FAILED = "GangFailed", 40
    CREATE_REFUSED = "CreateRefused", 41
    RESULT_UNKNOWN = "ResultUnknown", 42
    CHECK_FAILED = "CheckFailed", 43
    PREEMPTING = "Preempting", 44
    OUT_OF_EPHEMERAL_STORAGE = "OutOfephemeral-storage", 45
    NODE_SHUTDOWN = "NodeShutdown", 46
    CONTAINER_STATUS_UNKNOWN = "ContainerStatusUnknown", 47
    WORKLOADS_NOT_RECOVERED = "WorkloadsNotRecovered", 48

    # Why a node is skipped, waits, or had nothing to do.
    NOT_SELECTED = "NotSelected"
    NODE_NAME = "NodeName"
    NODE_SELECTOR = "NodeSelector"
    TAINT = "Taint"
    NOT_READY = "NotReady"
    OUT_OF_SERVICE = "OutOfService"
    STARTING = "Starting"
    WAITING_FOR_OLD_JOB = "WaitingForOldJob"
    WAITING_TO_RETRY = "WaitingToRetry"
    SKIPPED = "Skipped"
    NOT_NEEDED = "NotNeeded"

    # Why a claim outlives its steps, if the node has not failed.
    OWNER_DELETED = "OwnerDeleted"
    INTERRUPTED = "Interrupted"
    UNREADABLE_CLAIM = "UnreadableClaim"

    # How a run ends. It can also end in `Aborted`, `DeadlineExceeded` or `GangFailed`.
    COMPLETE = "Complete"
    NODES_FAILED = "NodesFailed"
    FAILURE_BUDGET_EXCEEDED = "FailureBudgetExceeded"
    NODES_OUT_OF_SERVICE = "NodesOutOfService"
    TEMPLATE_CHANGED = "TemplateChanged"
    NODES_SKIPPED = "NodesSkipped"
    NODES_LOST = "NodesLost"
    #: Some nodes were rerun before the schedule's first tick, which the others still wait for.
    SCHEDULED = "Scheduled"
    #: The object has run before, and its status does not say on which nodes. None of them begins.
    STATUS_LOST = "StatusLost"
    #: Only a report has this outcome: the next run began before this one had ended.
    SUPERSEDED = "Superseded"

    # The other reasons of a condition.
    ALL_NODES_SUCCEEDED = "AllNodesSucceeded"
    NO_MATCHING_NODES = "NoMatchingNodes"
    RUNNING = "Running"
    WAITING_FOR_NODES = "WaitingForNodes"
    SUSPENDED = "Suspended"
    INVALID_SPEC = "InvalidSpec"
    MAINTENANCE_NOT_ALLOWED = "MaintenanceNotAllowed"

    # Why no node begins. `status.waiting` shows the first six, and the debug log all of them.
    WINDOW = "Window"
    APPROVAL = "Approval"
    LOCK = "Lock"
    BLOCKED = "Blocked"
    ALERTS = "Alerts"
    NODES_UNAVAILABLE = "NodesUnavailable"
    NOT_RUNNING = "NotRunning"
    SETTINGS_CHANGED = "SettingsChanged"
    GANG = "Gang"
    LIVE_READ = "LiveRead"
    RETRIES = "Retries"
    MAX_PARALLEL = "MaxParallel"
    START_INTERVAL = "StartInterval"

    # The other reasons of an Event.
    RUN_STARTED = "RunStarted"
    RUN_REOPENED = "RunReopened"
    COMPLETED = "Completed"
    NODE_FAILED = "NodeFailed"
    MISSED_SCHEDULE = "MissedSchedule"
    SCHEDULE_DIFFERS_FROM_CRON_JOB = "ScheduleDiffersFromCronJob"
    CORDONED = "Cordoned"
    BACK_IN_SERVICE = "BackInService"
    LEFT_OUT_OF_SERVICE = "LeftOutOfService"
    CLEANUP_SKIPPED = "CleanupSkipped"
    WAITING_FOR_APPROVAL = "WaitingForApproval"
    FAILED_CREATE = "FailedCreate"
    FAILED_DELETE = "FailedDelete"
    FAILED_MAINTENANCE = "FailedMaintenance"
    FAILED_MARK = "FailedMark"
    FAILED_REPORT = "FailedReport"
    UNREADABLE_STATUS = "UnreadableStatus"


#: The outcomes of a run that delete its unfinished Jobs.
TEARDOWNS = (Reason.ABORTED, Reason.DEADLINE_EXCEEDED)
#: A node that fails for one of these is uncordoned already, and keeps its claim all the same.
UNSETTLED = (Reason.NODE_NOT_READY, Reason.WORKLOADS_NOT_RECOVERED)
