"""Reading a stored object, and what is said of a bad one."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from api.schedule import Schedule
from api.status import Status
from api.types import UnreadableStatus, read
from api.validation import validate
from kubeclient import Object
from tests.support.fleet import job_template


def stored(status=None, **spec):
    metadata = {"name": "task", "generation": 1, "creationTimestamp": "2026-01-01T00:00:00Z"}
    spec = {"jobTemplate": job_template(), **spec}
    return read(Object.from_dict({"metadata": metadata, "spec": spec, "status": status}))


def problems(**spec):
    owner = stored(**spec)
    return owner.malformed or validate(owner.spec)


def maintained(**settings):
    return {"maxParallel": 1, "maintenance": settings}


def test_defaults_are_the_documented_ones():
    spec = stored().spec
    assert (spec.max_parallel, spec.max_failed, spec.max_retries) == (None, None, 0)
    assert (spec.stuck_timeout_seconds, spec.starting_deadline_seconds) == (600, 600)
    assert (spec.start_interval_seconds, spec.new_nodes) == (0, "Run")


@pytest.mark.parametrize(
    "spec",
    [
        {"metadata": {"name": "from-the-go-controller"}},
        {"maxParallel": "1%", "maxFailed": "0%", "activeDeadlineSeconds": 0},
        {"maxParallel": "100%", "maxFailed": 0, "ttlSecondsAfterFinished": 0},
        {"schedule": "@daily", "timeZone": "Europe/Paris"},
        {"schedule": "*/15 1-5 ? JAN,jul mon-fri"},
        {"schedule": "0 0 29 2 *"},
        {"gang": {}, "jobTemplate": job_template(initContainers=[{"restartPolicy": "Always"}])},
    ],
)
def test_good_spec_has_no_problems(spec):
    assert problems(**spec) == ""


@pytest.mark.parametrize(
    ("spec", "start"),
    [
        ({"maxParallel": 0}, "spec.maxParallel: 0 is neither a number from 1 nor a percentage"),
        ({"maintenance": {}}, "spec.maxParallel: is required with maintenance"),
        (maintained(verify={"command": []}), "spec.maintenance.verify.command: must name"),
        (maintained(needed={"command": [""]}), "spec.maintenance.needed.command: must name"),
        (maintained(prepare={"command": [" "]}), "spec.maintenance.prepare.command: must name"),
        (maintained(cleanup={}), "spec.maintenance.cleanup.command: must name"),
        (
            maintained(reboot={"command": ["reboot"], "onlyIf": {"command": []}}),
            "spec.maintenance.reboot.onlyIf.command: must name",
        ),
        (
            maintained(reboot={"byJob": True, "onlyIf": {"command": ["true"]}}),
            "spec.maintenance.reboot.onlyIf: cannot be set together with byJob",
        ),
        (
            maintained(prepare={"command": ["true"], "timeoutSeconds": 0}),
            "spec.maintenance.prepare.timeoutSeconds: must be from 1",
        ),
        (maintained(pauseWhile={"query": " "}), "spec.maintenance.pauseWhile.query: must have"),
        (maintained(recoverTimeoutSeconds=0), "spec.maintenance.recoverTimeoutSeconds"),
        (maintained(drain={"waitForJobsSeconds": -1}), "spec.maintenance.drain.waitForJobsSeconds"),
        (maintained(maxUnavailable=0), "spec.maintenance.maxUnavailable: 0 is neither"),
        (
            maintained(needed={"command": ["true"], "notNeededExitCode": 0}),
            "spec.maintenance.needed.notNeededExitCode: must be from 1 to 255",
        ),
        (
            {"jobTemplate": job_template(job={"completions": 0})},
            "spec.jobTemplate.spec.completions: no script would end",
        ),
        (
            {"jobTemplate": job_template(containers=[{"restartPolicy": "Always"}])},
            "spec.jobTemplate.spec.template.spec.containers[0].restartPolicy: no script would end",
        ),
        (
            {
                "gang": {},
                "jobTemplate": job_template(initContainers=[{"restartPolicyRules": [{}]}]),
            },
            "spec.jobTemplate.spec.template.spec.initContainers[0].restartPolicyRules: a gang's",
        ),
        (maintained(reboot={}), "spec.maintenance.reboot.command: must name"),
        (maintained(reboot={"byJob": True}), "spec.maintenance.verify: is required"),
        (maintained(drain={"timeoutSeconds": 0}), "spec.maintenance.drain.timeoutSeconds"),
        (
            maintained(reboot={"byJob": True}, verify={"command": ["true"]})
            | {"jobTemplate": job_template(job={"backoffLimit": 3})},
            "spec.jobTemplate.spec.backoffLimit: could run the script again",
        ),
        (maintained(lock="a/b"), "spec.maintenance.lock: 'a/b'"),
        (maintained(blockedBy={}), "spec.maintenance.blockedBy: is empty"),
        ({"stages": [{"name": "a"}, {"name": "a"}]}, "spec.stages[1].name: 'a' is the name of"),
        ({"stages": [{"name": "a", "nodes": 0}]}, "spec.stages[0].nodes: 0"),
        ({"windows": [{"start": "24:00", "end": "1:00"}]}, "spec.windows[0].start: '24:00'"),
        ({"onSuccess": {"labels": {"a": "b c"}}}, "spec.onSuccess.labels: 'b c'"),
        ({"onSuccess": {"labels": {"k8s.io/a": ""}}}, "spec.onSuccess.labels: 'k8s.io/a' is under"),
        (
            {"onSuccess": {"removeTaints": ["node.kubernetes.io/not-ready"]}},
            "spec.onSuccess.remove",
        ),
        ({"maxParallel": "0%"}, "spec.maxParallel: '0%'"),
        ({"maxParallel": "5"}, "spec.maxParallel: '5'"),
        ({"maxParallel": "10%\n"}, r"spec.maxParallel: '10%\n'"),
        ({"maxFailed": "101%"}, "spec.maxFailed: '101%'"),
        ({"maxFailed": -1}, "spec.maxFailed: -1"),
        ({"maxRetries": -1}, "spec.maxRetries: must be from 0"),
        ({"maxRetries": "3"}, "spec.maxRetries: expected int, got str"),
        ({"activeDeadlineSeconds": 2**63}, "spec.activeDeadlineSeconds: must be from 0"),
        ({"newNodes": "run"}, "spec.newNodes: must be Run or Ignore"),
        ({"schedule": "61 * * * *"}, "spec.schedule: '61 * * * *' is not a cron line: bad minute"),
        ({"schedule": "* * * * * *"}, "spec.schedule: '* * * * * *' is not a cron line: it needs"),
        ({"schedule": "0 0 30 2 *"}, "spec.schedule: '0 0 30 2 *' is not a cron line"),
        ({"schedule": "@often"}, "spec.schedule: '@often' is not a cron line"),
        ({"schedule": "@daily", "timeZone": "Mars/Olympus"}, "spec.timeZone: 'Mars/Olympus'"),
        ({"timeZone": "Europe"}, "spec.timeZone: 'Europe' is not a time zone"),
        ({"timeZone": "../zone"}, "spec.timeZone: '../zone' is not a time zone"),
        ({"schedule": "@daily", "ttlSecondsAfterFinished": 0}, "spec.ttlSecondsAfterFinished: "),
        ({"nodeSelector": {"matchLabels": {"a b": "c"}}}, "spec.nodeSelector: 'a b' is not"),
        ({"selector": {"app": "web"}}, "spec.selector: "),
        ({"jobTemplate": {"spec": {}}}, "spec.jobTemplate.spec: object missing required field"),
        (
            {"jobTemplate": job_template(tolerations="all")},
            "spec.jobTemplate.spec.template.spec.tolerations: expected array",
        ),
        (
            {"jobTemplate": job_template(job={"ttlSecondsAfterFinished": -1})},
            "spec.jobTemplate.spec.ttlSecondsAfterFinished: must be from 0",
        ),
    ],
)
def test_problem_starts_with_the_fields_path(spec, start):
    assert problems(**spec).startswith(start)


def test_all_problems_are_told_at_once():
    assert problems(maxParallel=0, maxRetries=-1, timeZone="x").count("spec.") == 3


CRON_FIELDS = "* * * 0 1 7 31 */0 */7 5-1 1-5/2 L LW 5L 1#5 1#9 ² , - / x"
cron_fields = st.sampled_from(CRON_FIELDS.split())


@given(st.lists(cron_fields, min_size=5, max_size=5).map(" ".join))
def test_any_cron_line_is_refused_by_name_or_has_a_next_tick(line):
    now = datetime(2026, 1, 1, tzinfo=UTC)
    if problem := problems(schedule=line):
        assert problem.startswith("spec.schedule: ")
    else:
        assert Schedule(line, "").after(now) > now


@pytest.mark.parametrize("line", ["30 2 * * *", "*/20 * * * *"])
def test_next_tick_is_in_the_future_throughout_the_repeated_hour(line):
    schedule = Schedule(line, "Europe/Paris")
    for minutes in range(0, 180, 10):
        moment = datetime(2026, 10, 25, tzinfo=UTC) + timedelta(minutes=minutes)
        assert schedule.after(moment) > moment


def test_status_of_the_go_controller_gives_its_start_time_alone():
    status = {"startTime": "2025-06-01T00:00:00Z", "succeeded": 3, "runningDuration": 12}
    assert stored(status).status == Status(start_time=datetime(2025, 6, 1, tzinfo=UTC))


@pytest.mark.parametrize(
    ("record", "message"),
    [({"version": 3}, "upgrade daemonsetjob"), ({"version": 1, "nodes": 5}, "status.record.nodes")],
)
def test_record_that_is_not_understood_is_refused(record, message):
    with pytest.raises(UnreadableStatus, match=message):
        stored({"record": record})
