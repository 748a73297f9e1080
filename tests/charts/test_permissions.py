"""The installed chart's controller, under its own ServiceAccount."""

import re

import pytest

from kubesandbox import Outcome
from tests.support import maintained
from tests.support.chart import Installation, audited_sandbox, grants, is_allowed, of_kind, render
from tests.support.docs import ROOT
from tests.support.fleet import NODE_ANNOTATION, condition, job_template, node_of
from tests.support.pod_groups import COSCHEDULING, VOLCANO, install_pod_groups
from tests.support.waiting import eventually
from tests.support.workloads import RECREATE, deploy_web

GROUP = "workflow.k8s.io"
OWNER_LABEL = "kubernetes.io/DaemonSetJob"


@pytest.fixture(scope="module")
def sandbox():
    with audited_sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def chart(sandbox):
    with Installation(sandbox) as chart:
        yield chart


def behaviour(first_node):
    failed_once = []

    def outcome(pod):
        owner = pod.labels.get(OWNER_LABEL)
        if owner == "retried" and node_of(pod) == first_node and not failed_once:
            failed_once.append(pod.uid)
            return Outcome(exit_code=1)
        return {
            "aborted": Outcome(seconds=None),
            "late": Outcome(seconds=None),
            "stuck": Outcome(waiting="ImagePullBackOff"),
        }.get(owner, Outcome())

    return outcome


def create_one_for_each_feature(fleet):
    first, _ = fleet.nodes.add(2)
    fleet.nodes.behaviour = behaviour(first)
    metadata = {
        "name": "orphan",
        "labels": {OWNER_LABEL: "adopting"},
        "annotations": {NODE_ANNOTATION: first},
    }
    orphan = {"metadata": metadata, **job_template(nodeName=first, restartPolicy="Never")}
    fleet.job_api.create(orphan, fleet.namespace)
    fleet.create("adopting")
    fleet.create("retried", maxRetries=1)
    fleet.create(
        "paced",
        jobTemplate=job_template(job={"ttlSecondsAfterFinished": 0}),
        maxParallel="50%",
        startIntervalSeconds=1,
        suspend=True,
    )
    probed = job_template()
    probed["spec"]["template"]["spec"]["containers"][0]["livenessProbe"] = {
        "tcpSocket": {"port": 1}
    }
    fleet.create("probed", jobTemplate=probed)
    fleet.create("aborted")
    fleet.create("late", activeDeadlineSeconds=2)
    fleet.create("stuck", stuckTimeoutSeconds=1, maxParallel=1, maxFailed=0)
    fleet.create("expiring", ttlSecondsAfterFinished=0)
    fleet.create("invalid", jobTemplate=job_template(hostNetwrk=True))
    fleet.create("scheduled", schedule="0 0 29 2 *", timeZone="Europe/Paris")
    fleet.create("rerun", newNodes="Ignore", historyLimit=1)


def drive_each_feature_to_its_end(fleet):
    def failure(name):
        return condition(fleet.wait(name, phase="Failed"), "Failed")["reason"]

    fleet.wait("paced", phase="Suspended")
    fleet.edit("paced", suspend=False)
    fleet.wait("scheduled", phase="Scheduled")
    fleet.edit("scheduled", runId="now")
    fleet.wait("aborted", active=2)
    fleet.edit("aborted", abort=True)
    fleet.wait("rerun", phase="Complete")
    fleet.edit("rerun", rerun={"id": "again"})

    assert failure("aborted") == "Aborted"
    assert failure("late") == "DeadlineExceeded"
    assert failure("stuck") == "FailureBudgetExceeded"
    fleet.wait("retried", phase="Complete", retries=1)
    for name in ("paced", "scheduled", "adopting", "rerun", "probed"):
        fleet.wait(name, phase="Complete", succeeded=2)
    eventually(lambda: not {"aborted", "paced"} & {job.labels[OWNER_LABEL] for job in fleet.jobs()})
    eventually(
        lambda: not {"expiring", "invalid"} & {o.name for o in fleet.api.list(fleet.namespace)}
    )
    eventually(lambda: fleet.reported_runs("rerun") == {2})
    eventually(lambda: any(event["count"] > 1 for event in fleet.events("Completed")))


def assert_probes_and_metrics_are_served(chart, replica):
    [port] = chart.container["ports"]
    assert f"--listen=:{port['containerPort']}" in chart.container["args"]
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        request = chart.container[probe]["httpGet"]
        assert (request["port"], replica.get(request["path"])[0]) == (port["name"], 200)

    served = set(re.findall(r"^# TYPE (\w+)", replica.get("/metrics")[1], re.MULTILINE))
    [alerts] = of_kind(render({"metrics": {"prometheusRule": {"enabled": True}}}), "PrometheusRule")
    queries = " ".join(rule["expr"] for rule in alerts["spec"]["groups"][0]["rules"])
    assert set() < set(re.findall(r"(\w+)\{", queries)) <= served
    section = (
        (ROOT / "docs/reference/controller.md").read_text().split("## Metrics")[1].split("\n## ")[0]
    )
    assert set() < set(re.findall(r"^\| `([a-z_]+)`", section, re.MULTILINE)) <= served


@pytest.mark.parametrize(
    "values",
    [
        {"single_namespace": False, "controller": {"removeInvalid": True}},
        {"extraEnv": [{"name": "DAEMONSETJOB_REMOVE_INVALID", "value": "true"}]},
    ],
    ids=["every namespace", "one namespace"],
)
def test_every_feature_works_with_no_403_and_needs_every_right_that_is_granted(chart, values):
    fleet = chart.install(**values)
    create_one_for_each_feature(fleet)
    leader, standby = chart.start_leader(), chart.start_standby()
    drive_each_feature_to_its_end(fleet)
    assert_probes_and_metrics_are_served(chart, leader)
    leases = chart.client.resource("coordination.k8s.io/v1", "Lease")
    eventually(lambda: leases.list(chart.namespace, label_selector="workflow.k8s.io/controller"))
    assert leader.stop() == 0
    standby.wait_until_working()

    requests = leader.requests() + standby.requests()
    assert [each for each in requests if each.code in (401, 403)] == []
    assert any(each.dry_run for each in requests)
    bindings = of_kind(chart.manifests, "RoleBinding", "ClusterRoleBinding")
    bound = {binding["roleRef"]["name"] for binding in bindings}
    roles = of_kind(chart.manifests, "Role", "ClusterRole")
    granted = grants(role for role in roles if role["metadata"]["name"] in bound)
    # Admission asks for this one, so no request shows it.
    assert granted - {each[:3] for each in requests} == {
        (GROUP, "daemonsetjobs/finalizers", "update")
    }


def test_in_one_namespace_it_may_do_nothing_elsewhere_but_read_nodes_and_hold_its_lease(chart):
    chart.install()
    everything = grants(of_kind(chart.manifests, "Role", "ClusterRole"))

    def allowed(namespace, name=""):
        return {grant[1:] for grant in everything if chart.may(*grant, namespace, name=name)}

    nodes = {("nodes", "list"), ("nodes", "watch")}
    assert allowed("") == allowed("kube-system") == nodes
    assert allowed(chart.namespace, "another") == nodes | {("leases", "create")}


def test_maintenance_needs_every_right_that_it_adds_and_names_one_that_is_missing(chart):
    fleet = chart.install(with_maintenance=True)
    roles = of_kind(chart.manifests, "Role", "ClusterRole")
    suffixes = ":maintenance", ":locks", ":dry-run"
    added = [role for role in roles if role["metadata"]["name"].endswith(suffixes)]
    role_api = chart.client.resource("rbac.authorization.k8s.io/v1", "ClusterRole")
    [role] = of_kind(added, "ClusterRole")
    role_api.patch(role["metadata"]["name"], {"rules": []})
    eventually(lambda: not chart.may("", "pods/eviction", "create"))
    maintained.simulate(fleet)
    [node] = fleet.nodes.add(1)
    deploy_web(fleet, 1, spec=RECREATE)
    leader = chart.start_leader()
    maintained.create(fleet, settings={"drain": {}}, onSuccess={"labels": {"patched": "yes"}})
    waiting = eventually(lambda: fleet.status().get("waiting"))
    named = waiting["message"].removeprefix("The controller lacks the right to ").split(", ")
    assert "create pods/eviction" in named
    assert not maintained.is_cordoned(fleet, node)

    role_api.patch(role["metadata"]["name"], {"rules": role["rules"]})
    fleet.wait(phase="Complete")
    eventually(lambda: "BackInService" in maintained.node_events(fleet, node))
    # Without its rights, it has only looked for Pods that an earlier process left detached.
    assert {each[1:3] for each in leader.requests() if each.code in (401, 403)} <= {
        ("pods", "list")
    }
    unused = grants(added) - {each[:3] for each in leader.requests()}
    assert {f"{verb} {resource}" for _, resource, verb in unused} <= set(named)
    [toleration] = chart.pod["tolerations"]
    assert toleration["key"] == "node.kubernetes.io/unschedulable"


def test_gang_names_the_rights_that_it_lacks_and_needs_no_more_than_gang_enabled_grants(chart):
    fleet = chart.install(gang={"enabled": True})
    [role] = (
        r for r in of_kind(chart.manifests, "Role") if r["metadata"]["name"].endswith(":gang")
    )
    assert not grants([role]) & grants(of_kind(render({}), "Role", "ClusterRole"))
    roles = chart.client.resource("rbac.authorization.k8s.io/v1", "Role")
    roles.patch(role["metadata"]["name"], {"rules": []}, fleet.namespace)
    eventually(lambda: not chart.may("", "services", "create", fleet.namespace))
    fleet.nodes.add(1)
    leader = chart.start_leader()
    for scheduler, api_version in (("Volcano", VOLCANO), ("Coscheduling", COSCHEDULING)):
        install_pod_groups(chart.client, api_version)
        group = {"scheduler": scheduler, "schedulerName": "default-scheduler"}
        fleet.create(scheduler.lower(), gang={"podGroup": group})
    waiting = eventually(lambda: fleet.status("volcano").get("waiting"))
    assert "lacks the right to create podgroups" in waiting["message"]
    assert fleet.jobs() == []

    roles.patch(role["metadata"]["name"], {"rules": role["rules"]}, fleet.namespace)
    for name in ("volcano", "coscheduling"):
        fleet.wait(name, phase="Complete")
        eventually(lambda name=name: "gangObjects" not in fleet.status(name)["record"])
    assert [each for each in leader.requests() if each.code in (401, 403)] == []
    assert grants([role]) <= {each[:3] for each in leader.requests()}


def test_view_may_read_and_edit_and_admin_may_write_all_but_the_status(chart):
    namespace = chart.install().namespace
    for role in ("view", "edit", "admin"):
        binding = {
            "metadata": {"name": role},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "User", "name": role}],
        }
        chart.client.resource("rbac.authorization.k8s.io/v1", "RoleBinding").create(
            binding, namespace
        )

    def verbs(user, resource):
        return {
            verb
            for verb in ("list", "create", "patch", "delete")
            if is_allowed(chart.client, user, GROUP, resource, verb, namespace)
        }

    eventually(lambda: verbs("view", "daemonsetjobs") == {"list"})
    assert verbs("view", "daemonsetjobreports") == {"list"}
    for user in ("edit", "admin"):
        eventually(lambda user=user: len(verbs(user, "daemonsetjobs")) == 4)
        assert verbs(user, "daemonsetjobs/status") <= {"list"}
        assert verbs(user, "daemonsetjobreports") == {"list", "delete"}
