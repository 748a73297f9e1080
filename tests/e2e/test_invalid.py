"""Invalid specs, and refusals that are not the spec's fault."""

from pathlib import Path

import pytest

from tests.support.fleet import condition, is_refused, job_template
from tests.support.waiting import eventually

MISSPELT = job_template(hostNetwrk=True)


def test_misspelt_template_makes_no_job_names_the_field_and_holds_up_nobody(fleet):
    fleet.nodes.add(1)
    fleet.start_controller(workers=1)
    fleet.kubectl("apply", "-f", Path(__file__).parent / "samples/misspelt-template.yaml")
    failed = condition(fleet.wait("misspelt", phase="Failed"), "Failed")

    assert failed["reason"] == "InvalidSpec"
    assert "spec.jobTemplate.spec.template.spec.containers[0].comand" in failed["message"]
    assert eventually(lambda: fleet.events("InvalidSpec"))[0]["type"] == "Warning"
    fleet.create("good")
    fleet.wait("good", phase="Complete")
    assert [job.owner_references[0].name for job in fleet.jobs()] == ["good"]


def test_each_kind_of_bad_spec_names_its_field(fleet):
    term = {"matchExpressions": [{"key": "a", "operator": "Near"}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    cases = {
        "spec.jobTemplate.spec.template": {"jobTemplate": {"spec": {"template": "text"}}},
        "template.spec.restartPolicy": {"jobTemplate": job_template(restartPolicy="Always")},
        "spec.backoffLimit": {"jobTemplate": job_template(job={"backoffLimit": "three"})},
        "matchExpressions[0].operator": {
            "jobTemplate": job_template(affinity={"nodeAffinity": required})
        },
        "spec.nodeSelector": {"nodeSelector": {"matchLabels": {"a b": "c"}}},
        "spec.schedule": {"schedule": "61 * * * *"},
        "spec.timeZone": {"schedule": "@daily", "timeZone": "Mars/Olympus"},
    }
    fleet.nodes.add(1)
    fleet.start_controller()
    for number, spec in enumerate(cases.values()):
        fleet.create(f"case-{number}", **spec)
    for number, field in enumerate(cases):
        failed = condition(fleet.wait(f"case-{number}", phase="Failed"), "Failed")
        assert failed["reason"] == "InvalidSpec"
        assert field in failed["message"]
    assert fleet.jobs() == []


def test_invalid_spec_does_not_start_the_ttl_and_a_fix_clears_it(fleet):
    fleet.nodes.add(1)
    fleet.start_controller()
    fleet.create(jobTemplate=MISSPELT, ttlSecondsAfterFinished=0)
    fleet.wait(phase="Failed")
    fleet.settle()
    fleet.edit(jobTemplate=job_template(hostNetwrk=None), ttlSecondsAfterFinished=None)
    assert condition(fleet.wait(phase="Complete", succeeded=1), "Failed") is None


@pytest.mark.parametrize(
    ("stop", "reason"),
    [({"abort": True}, "Aborted"), ({"activeDeadlineSeconds": 0}, "DeadlineExceeded")],
)
def test_abort_and_deadline_work_on_an_invalid_spec(fleet, stop, reason):
    fleet.nodes.add(1)
    fleet.hold_pods()
    fleet.start_controller()
    fleet.create()
    fleet.running_pods(1)
    fleet.edit(jobTemplate=MISSPELT)
    fleet.wait(phase="Failed", active=1)
    fleet.edit(**stop)
    assert condition(fleet.wait(failed=1), "Failed")["reason"] == reason
    eventually(lambda: fleet.jobs() == [])


def test_remove_invalid_deletes_only_what_never_had_a_job(fleet):
    fleet.nodes.add(1)
    fleet.start_controller(remove_invalid=True)
    fleet.create("ran", jobTemplate=job_template(job={"ttlSecondsAfterFinished": 0}))
    fleet.wait("ran", phase="Complete")
    eventually(lambda: fleet.jobs() == [])
    fleet.edit("ran", jobTemplate=MISSPELT)
    fleet.create("never", jobTemplate=MISSPELT)

    eventually(lambda: [each.name for each in fleet.api.list(fleet.namespace)] == ["ran"])
    assert fleet.settle("ran")["phase"] == "Failed"


def test_quota_refusal_is_shown_not_counted_costs_one_request_a_pass_and_is_retried(fleet):
    fleet.nodes.add(8)
    quotas = fleet.client.resource("v1", "ResourceQuota")
    quota = {"metadata": {"name": "jobs"}, "spec": {"hard": {"count/jobs.batch": "1"}}}
    quotas.create(quota, fleet.namespace)
    eventually(lambda: quotas.get("jobs", fleet.namespace)["status"].get("used"))
    client = fleet.enter_context(fleet.sandbox.client())
    answers = []
    client.add_observer(lambda verb, code, _: answers.append((verb, code)))
    fleet.start_controller(client=client)
    fleet.create()

    def refusal():
        status = fleet.wait(phase="Running", succeeded=1, active=0, pending=7)
        return condition(status, "Reconciling")["reason"] == "CreateRefused" and status

    assert "exceeded quota" in condition(eventually(refusal), "Reconciling")["message"]
    # Admission may first have refused for not knowing the quota's usage yet.
    eventually(lambda: any("exceeded quota" in e["message"] for e in fleet.events("FailedCreate")))
    # Each later try confirms the owner first.
    answers.clear()
    eventually(lambda: answers.count(("create", 403)) >= 2)
    seen = list(answers)
    assert seen.count(("create", 403)) <= seen.count(("get", 200)) + 1
    quotas.delete("jobs", fleet.namespace)
    fleet.wait(phase="Complete", succeeded=8)


def test_policy_that_denies_the_dry_run_is_a_refusal_and_no_reason_to_remove(fleet):
    fleet.nodes.add(1)
    lift = fleet.deny("CREATE", "jobs", "change freeze")
    probe = {"metadata": {"name": "probe"}, **job_template(restartPolicy="Never")}
    eventually(
        lambda: is_refused(lambda: fleet.job_api.create(probe, fleet.namespace, dry_run=True))
    )
    fleet.start_controller(remove_invalid=True)
    fleet.create()
    status = fleet.wait(phase="Pending", active=0, pending=1)
    assert "change freeze" in condition(status, "Reconciling")["message"]
    lift()
    fleet.wait(phase="Complete", succeeded=1)
