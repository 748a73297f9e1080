import json

import pytest

from tests.support.commands import invoke
from tests.support.fleet import job_template, node_of

TAINT = {"key": "gpu", "value": "true", "effect": "NoSchedule"}


def planned(dsj, manifest, **options):
    [item] = dsj.json("plan", "-f", "-", input=json.dumps(manifest), **options)["items"]
    own = dsj.fleet.nodes.names
    return item, {
        row["node"]: (row["action"], row["reason"]) for row in item["nodes"] if row["node"] in own
    }


def test_plan_agrees_with_the_controller_before_and_after_a_run(dsj):
    fleet = dsj.fleet
    [plain] = fleet.nodes.add(1, labels={"disk": "ssd"})
    [tainted] = fleet.nodes.add(1, labels={"disk": "ssd"}, taints=[TAINT])
    [slow] = fleet.nodes.add(1)
    [foreign] = fleet.nodes.add(1, labels=dict.fromkeys(fleet.nodes.labels, "other"))
    manifest = fleet.manifest(
        jobTemplate=job_template(nodeSelector={"disk": "ssd"}), maxParallel="50%"
    )

    item, rows = planned(dsj, manifest)
    assert rows == {
        plain: ("Run", ""),
        tainted: ("Skip", "Taint"),
        slow: ("Skip", "NodeSelector"),
        foreign: ("Unselected", "NotSelected"),
    }
    assert (item["maxParallel"], item["warnings"]) == (1, [])
    text = dsj("plan", "-f", "-", "--all", input=json.dumps(manifest)).stdout
    assert "would get a Job, 1 at a time" in text
    assert "untolerated taint gpu=true:NoSchedule" in text
    assert not fleet.api.list(fleet.namespace)
    assert not fleet.jobs()

    fleet.start_controller()
    fleet.api.create(manifest)
    fleet.wait(phase="Complete")
    assert [node_of(job) for job in fleet.jobs()] == [plain]
    assert planned(dsj, manifest)[1][plain] == ("Done", "Succeeded")
    manifest["spec"]["runId"] = "again"
    assert planned(dsj, manifest)[1][plain] == ("Run", "")


def test_plan_knows_of_a_lost_status_and_of_a_rerun_that_waits(dsj):
    fleet = dsj.fleet
    [node] = fleet.nodes.add(1)
    fleet.start_controller()
    manifest = fleet.manifest(suspend=True)
    fleet.create()
    fleet.wait(phase="Complete")
    fleet.edit(suspend=True)
    dsj("rerun", "task")
    assert planned(dsj, manifest)[1] == {node: ("Run", "")}

    fleet.remove_jobs()
    fleet.manager.stop()
    erase = [{"op": "add", "path": "/status", "value": {"observedGeneration": -1}}]
    fleet.api.patch("task", erase, fleet.namespace, strategy="json", subresource="status")
    fleet.start_controller()
    fleet.edit(suspend=False)
    fleet.held("StatusLost", phase="Pending")
    assert planned(dsj, manifest, code=5)[1] == {node: ("Skip", "StatusLost")}
    assert "StatusLost" in dsj("status", "task").stdout


def test_invalid_manifest_is_refused_with_its_file_and_field(dsj, tmp_path):
    path = tmp_path / "task.json"
    for spec, named in [
        ({"maxParallel": "ten"}, "spec.maxParallel"),
        ({"maxParalel": 10}, "spec.maxParalel"),
        ({"schedule": "0 25 * * *"}, "spec.schedule"),
        ({"timeZone": "Mars/Olympus"}, "spec.timeZone"),
        (
            {"jobTemplate": job_template(hostPid=True)},
            "spec.jobTemplate.spec.template.spec.hostPid",
        ),
        ({"jobTemplate": []}, "spec.jobTemplate"),
    ]:
        path.write_text(json.dumps(dsj.fleet.manifest(**spec)))
        line = dsj.error("plan", "-f", path)
        assert line.startswith(f"error: {path}:1: ")
        assert named in line
    path.write_text(json.dumps(dsj.fleet.manifest()))
    assert "not 'elsewhere'" in dsj.error("plan", "-f", path, "-n", "elsewhere")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "no objects"),
        ("kind: [", "<stdin>:"),
        ("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}", "no DaemonSetJob"),
        ("{apiVersion: v1, kind: DaemonSetJob, metadata: {name: a}}", "workflow.k8s.io/v1"),
    ],
)
def test_input_without_a_daemonsetjob_is_refused(text, complaint):
    result = invoke("plan", "-f", "-", input=text)
    assert result.returncode == 1
    assert complaint in result.stderr


def test_no_eligible_node_is_a_no_and_checks_left_out_are_named(dsj):
    manifest = dsj.fleet.manifest()
    manifest["metadata"]["namespace"] += "-absent"
    result = dsj("plan", "-f", "-", input=json.dumps(manifest), code=5)
    assert ": 0 of " in result.stdout
    assert "did not check the DaemonSetJob" in result.stderr


def test_create_and_plan_warn_of_a_schedule_that_a_cronjob_reads_differently(dsj):
    dsj.fleet.nodes.add(1)
    flags = ["--image=x", "--schedule=30 2 * * *", "--dry-run", "-o", "json"]
    assert dsj("create", "task", *flags).stderr == ""
    created = dsj("create", "task", *flags, "--time-zone=Europe/Paris")
    assert "warning: spec.schedule: '30 2 * * *' is read differently" in created.stderr
    assert dsj("plan", "-f", "-", input=created.stdout).stderr == created.stderr
