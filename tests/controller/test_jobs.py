"""The Job that a node gets."""

import copy

import pytest

from api.claim import Claim
from api.status import timestamp
from api.steps import Step
from controller.cache.facts import NodeFacts, Trigger
from controller.cache.transforms import job_facts
from controller.effects.job_builder import JobBuilder
from controller.maintenance import job_step
from controller.nodes.actions import Start
from controller.store.records import node_id
from controller.store.run import Run
from kubeclient import Object
from tests.support.simulation import make_owner, template

NODE = NodeFacts("node-1.example.com", "node-uid", "id")
TRIGGER = Trigger(base=1, run_id="first", rerun_id="again", tick=1767225600)
RUN = Run(base=1, run_id="first", rerun_id="again", last_tick=timestamp(TRIGGER.tick))
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PIN = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [NODE.name]}]}


def build(job_template=None, **spec):
    owner = make_owner(jobTemplate=job_template or template(), **spec)
    return JobBuilder(owner, RUN).build(NODE, run=2, attempt=3)


def pod_spec(job):
    return job["spec"]["template"]["spec"]


def test_job_has_the_stored_labels_annotations_and_owner():
    job = build()
    assert job["metadata"] == {
        "name": "task-node-1-example-com-3fc8014704",
        "namespace": "default",
        "labels": {"kubernetes.io/DaemonSetJob": "task"},
        "annotations": {
            "workflow.k8s.io/jobspec-md5": "f2df383656e9f092f8db9cca5774ac64",
            "workflow.k8s.io/node": "node-1.example.com",
            "workflow.k8s.io/node-uid": "node-uid",
            "workflow.k8s.io/run": "2",
            "workflow.k8s.io/attempt": "3",
            "workflow.k8s.io/base-run": "1",
            "workflow.k8s.io/run-id": "first",
            "workflow.k8s.io/rerun-id": "again",
            "workflow.k8s.io/tick": "1767225600",
        },
        "ownerReferences": [
            {
                "apiVersion": "workflow.k8s.io/v1",
                "kind": "DaemonSetJob",
                "name": "task",
                "uid": "owner-uid",
                "controller": True,
                "blockOwnerDeletion": True,
            }
        ],
    }
    assert job["spec"]["template"]["metadata"] == {
        "labels": {"kubernetes.io/DaemonSetJob": "task"},
        "annotations": {"workflow.k8s.io/node": "node-1.example.com"},
    }


def test_built_job_reads_back_as_the_start_that_it_was_built_for():
    job = build()
    job["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z"
    facts = job_facts(Object.from_dict(job))
    assert (facts.node, facts.node_id) == (NODE.name, node_id(NODE.uid))
    assert (facts.run, facts.attempt, facts.trigger) == (2, 3, TRIGGER)
    assert (facts.owner_key, facts.revision) == ("default/task", make_owner().spec.revision)


def test_unset_fields_make_one_pod_that_runs_once():
    job = build(template(job={"backoffLimit": None}))
    assert pod_spec(job)["restartPolicy"] == "Never"
    del job["spec"]["template"]
    assert job["spec"] == {
        "completions": 1,
        "parallelism": 1,
        "backoffLimit": 0,
        "podReplacementPolicy": "Failed",
    }


def test_limit_for_each_index_is_not_cut_short_by_a_default_limit_for_the_job():
    assert "backoffLimit" not in build(template(job={"backoffLimitPerIndex": 2}))["spec"]


def test_fields_that_are_set_are_kept_except_the_ttl():
    fields = {"backoffLimit": 4, "parallelism": 0, "futureField": {"a": 1}}
    job = build(template(job={**fields, "ttlSecondsAfterFinished": 0}, restartPolicy="OnFailure"))
    assert {key: job["spec"][key] for key in fields} == fields
    assert pod_spec(job)["restartPolicy"] == "OnFailure"
    assert "ttlSecondsAfterFinished" not in job["spec"]


def test_users_metadata_carries_over_and_cannot_replace_ours():
    metadata = {
        "name": "ignored",
        "labels": {"team": "x", "kubernetes.io/DaemonSetJob": "other"},
        "annotations": {"note": "y", "workflow.k8s.io/node": "other"},
    }
    stored = {**template(), "metadata": metadata}
    stored["spec"]["template"]["metadata"] = metadata
    job = build(stored, selector={"matchLabels": {"task": "z"}})
    assert job["metadata"]["name"] == build()["metadata"]["name"]
    assert job["metadata"]["labels"].pop("task") == "z"
    for built in job["metadata"], job["spec"]["template"]["metadata"]:
        assert built["labels"] == {"team": "x", "kubernetes.io/DaemonSetJob": "task"}
        assert built["annotations"]["note"] == "y"
        assert built["annotations"]["workflow.k8s.io/node"] == NODE.name


def test_pin_replaces_the_required_terms_alone_and_the_dry_run_sees_the_originals():
    own = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "a", "operator": "Exists"}]}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]}
    affinity = {"nodeAffinity": {REQUIRED: own, **preferred}, "podAntiAffinity": {}}
    builder = JobBuilder(make_owner(jobTemplate=template(affinity=affinity)), RUN)
    assert pod_spec(builder.build(NODE, 1, 1))["affinity"] == {
        "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [PIN]}, **preferred},
        "podAntiAffinity": {},
    }
    assert pod_spec(builder.specimen())["affinity"] == affinity


def test_a_daemonsets_tolerations_follow_the_templates_and_have_no_time_limit():
    own = {"key": "gpu", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}
    unreachable = {**own, "key": "node.kubernetes.io/unreachable"}
    tolerations = pod_spec(build(template(tolerations=[own, unreachable])))["tolerations"]
    assert tolerations[0] == own
    assert [each["key"].removeprefix("node.kubernetes.io/") for each in tolerations[1:]] == [
        "unreachable",
        "not-ready",
        "disk-pressure",
        "memory-pressure",
        "pid-pressure",
        "unschedulable",
    ]
    assert not any("tolerationSeconds" in each for each in tolerations[1:])


def test_building_changes_neither_the_spec_nor_an_earlier_job():
    owner = make_owner()
    builder = JobBuilder(owner, RUN)
    first = builder.build(NODE, 1, 1)
    before = copy.deepcopy(first)
    builder.build(NodeFacts("other", "other-uid", "id"), 1, 1)
    assert (first, owner.spec.job_template) == (before, template())


def step_job(step, settings, **container):
    job_template = template(containers=[{"name": "main", "image": "v1", **container}])
    owner = make_owner(jobTemplate=job_template, maxParallel=1, maintenance=settings)
    node = NodeFacts("node", "uid", "id", boot_id="now", claim=Claim("default/task", boot_id="old"))
    return job_step.step_job(
        JobBuilder(owner, RUN).build(node, 1, 1), owner, Start(node, 1, 1, step)
    )


@pytest.mark.parametrize(("policy", "limit"), [("Never", 0), ("OnFailure", None)])
def test_backoff_limit_is_zero_unless_the_kubelet_is_to_restart_the_script(policy, limit):
    assert build(template(restartPolicy=policy))["spec"].get("backoffLimit") == limit


def test_command_of_a_step_is_never_restarted():
    restarts = {"restartPolicy": "OnFailure", "restartPolicyRules": [{"action": "Restart"}]}
    job = step_job(Step.VERIFY, {"verify": {"command": ["true"]}}, **restarts)
    assert not restarts.keys() & pod_spec(job)["containers"][0].keys()


@pytest.mark.parametrize(("code", "policy"), [(None, "FallbackToLogsOnError"), (1, "File")])
def test_output_of_a_check_is_read_only_if_it_decides(code, policy):
    settings = {"needed": {"command": ["true"], "notNeededExitCode": code}}
    job = step_job(Step.CHECK, settings, terminationMessagePolicy="File")
    assert pod_spec(job)["containers"][0]["terminationMessagePolicy"] == policy
    notes = job["spec"]["template"]["metadata"]["annotations"]
    assert ("workflow.k8s.io/private-output" in notes) == (code is None)


@pytest.mark.parametrize(("program", "is_wrapped"), [("/bin/bash", True), ("/patcher", False)])
def test_shell_that_reboots_its_node_does_nothing_on_a_later_boot(program, is_wrapped):
    job = step_job(Step.RUN, {"reboot": {"byJob": True}}, command=[program, "-x"])
    [container] = pod_spec(job)["containers"]
    assert container["env"] == [{"name": "DSJ_BOOT_ID", "value": "now"}]
    assert (container["command"][0], container["command"][-2:]) == (program, [program, "-x"])
    assert ("DSJ_BOOT_ID" in str(container["command"])) == is_wrapped


def test_any_program_does_nothing_on_a_later_boot_if_another_step_shows_a_shell_in_its_image():
    settings = {"reboot": {"byJob": True}, "verify": {"command": ["/bin/sh", "-c", "true"]}}
    [container] = pod_spec(step_job(Step.RUN, settings, command=["/patcher", "-x"]))["containers"]
    shell, _, guard, _, *program = container["command"]
    assert (shell, "DSJ_BOOT_ID" in guard, program) == ("/bin/sh", True, ["/patcher", "-x"])
