"""What helm makes of the chart, with no cluster."""

import re
import tomllib

import pytest
import yaml

from api.crd import crd_yaml, report_crd_yaml
from tests.support.chart import CHART, grants, helm, of_kind, render
from tests.support.commands import invoke
from tests.support.docs import ROOT

MODES = pytest.mark.parametrize(
    "mode", [{}, {"controller": {"namespace": "work"}}], ids=["every namespace", "one namespace"]
)
MONITORING = {"metrics": {"serviceMonitor": {"enabled": True}, "prometheusRule": {"enabled": True}}}


def pod_of(manifests):
    [deployment] = of_kind(manifests, "Deployment")
    return deployment["spec"]["template"]


def test_crds_are_copies_of_the_apis():
    copies = [path.read_text() for path in sorted((CHART / "crds").iterdir())]
    assert copies == [report_crd_yaml(), f"---\n{crd_yaml()}"], "run: make crds"


def test_app_version_is_the_packages():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == project["version"]


@MODES
def test_lint_has_no_warning(mode):
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=mode | MONITORING).stdout


@MODES
def test_roles_give_no_secrets_no_wildcards_and_no_writes_to_nodes(mode):
    granted = grants(of_kind(render(mode), "Role", "ClusterRole"))
    assert not [grant for grant in granted if "*" in "".join(grant) or "secrets" in grant]
    assert {verb for _, resource, verb in granted if "nodes" in resource} == {"list", "watch"}


def test_defaults_are_two_locked_down_replicas_that_the_budget_and_the_service_select():
    manifests = render()
    [deployment] = of_kind(manifests, "Deployment")
    [container] = pod_of(manifests)["spec"]["containers"]
    assert deployment["spec"]["replicas"] == 2
    assert container["securityContext"]["readOnlyRootFilesystem"] is True
    assert container["readinessProbe"]["httpGet"]["path"] == "/healthz"
    assert container["livenessProbe"]["httpGet"]["path"] == "/livez"
    [budget], [service] = of_kind(manifests, "PodDisruptionBudget"), of_kind(manifests, "Service")
    for selector in (budget["spec"]["selector"]["matchLabels"], service["spec"]["selector"]):
        assert {}.items() < selector.items() <= pod_of(manifests)["metadata"]["labels"].items()
    assert service["spec"]["ports"][0]["targetPort"] == container["ports"][0]["name"]
    assert not of_kind(manifests, "ServiceMonitor", "PrometheusRule")


def test_scheduling_and_image_values_reach_the_pod():
    passed = {
        "imagePullSecrets": [{"name": "pull"}],
        "priorityClassName": "system-cluster-critical",
        "nodeSelector": {"kubernetes.io/os": "linux", "pool": "system"},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
        "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "zone"}],
    }
    digest = "sha256:" + "a" * 64
    own = {
        "image": {"repository": "example.com/dsj", "tag": "1", "digest": digest},
        "podLabels": {"team": "a", "app.kubernetes.io/instance": "would break the selector"},
        "podAnnotations": {"note": "a: b"},
    }
    pod = pod_of(render(passed | own))
    assert {field: pod["spec"][field] for field in passed} == passed
    assert pod["spec"]["containers"][0]["image"] == f"example.com/dsj@{digest}"
    assert pod["metadata"]["annotations"] == own["podAnnotations"]
    labels = pod["metadata"]["labels"]
    assert (labels["team"], labels["app.kubernetes.io/instance"]) == ("a", "daemonsetjob")


def test_controller_values_become_flags_that_the_command_takes():
    selector = "shard in (a, b),!canary"
    values = {"controller": {"selector": selector, "qps": 0.5, "burst": 2_000_000}}
    args = pod_of(render(values | {"extraArgs": ["--workers=9"]}))["spec"]["containers"][0]["args"]
    assert {f"--selector={selector}", "--qps=0.5", "--burst=2000000"} <= set(args)
    assert args[-1] == "--workers=9"
    result = invoke(*args, "--listen=127.0.0.1:0")
    assert (result.returncode, "no kubeconfig" in result.stderr) == (1, True), result.stderr


@pytest.mark.parametrize(
    ("flag", "tag"),
    [
        ("--set=image.tag=20261225", "20261225"),
        ("--set-json=image.tag=20261225", "20261225"),
        ("--set=image.tag=0", "0"),
        ("--set=image.tag=1.10", "1.10"),
        ("--set=image.tag=null", "0.1.0"),
    ],
)
def test_image_tag_may_be_a_number(flag, tag):
    manifests = filter(None, yaml.safe_load_all(helm("template", CHART, flag).stdout))
    assert pod_of(manifests)["spec"]["containers"][0]["image"] == f"daemonsetjob:{tag}"


def test_own_account_and_roles_leave_only_the_deployment():
    manifests = render(
        {
            "serviceAccount": {"create": False, "name": "mine"},
            "rbac": {"create": False, "aggregateRoles": False},
            "podDisruptionBudget": {"enabled": False},
            "metrics": {"service": {"enabled": False}},
        }
    )
    assert [manifest["kind"] for manifest in manifests] == ["Deployment"]
    assert pod_of(manifests)["spec"]["serviceAccountName"] == "mine"


def test_releases_share_no_object_whatever_their_names():
    long = "x" * 52
    seen = []
    for release, namespace in [
        ("a", "one"),
        ("a", "two"),
        (f"{long}1", "one"),
        (f"{long}2", "one"),
    ]:
        values = {"controller": {"namespace": "work"}}
        for manifest in render(values, release=release, namespace=namespace):
            kind, metadata = manifest["kind"], manifest["metadata"]
            seen.append((kind, metadata.get("namespace"), metadata["name"]))
            assert "Role" in kind or len(metadata["name"]) <= 63
    assert len(seen) == len(set(seen))


def test_alerts_ask_for_the_job_that_the_service_monitor_sets_and_can_be_left_out():
    values = {"metrics": {**MONITORING["metrics"]}}
    values["metrics"]["prometheusRule"] = {"enabled": True, "disabled": ["DaemonSetJobFailed"]}
    manifests = render(values)
    [monitor], [service] = of_kind(manifests, "ServiceMonitor"), of_kind(manifests, "Service")
    [endpoint] = monitor["spec"]["endpoints"]
    assert endpoint["port"] == service["spec"]["ports"][0]["name"]
    selector = monitor["spec"]["selector"]["matchLabels"]
    assert selector.items() <= service["metadata"]["labels"].items()

    rules = of_kind(manifests, "PrometheusRule")[0]["spec"]["groups"][0]["rules"]
    names = {rule["alert"] for rule in rules}
    assert (len(names), "DaemonSetJobFailed" in names) == (6, False)
    jobs = {job for rule in rules for job in re.findall(r'job="(.*?)"', rule["expr"])}
    assert jobs == {endpoint["relabelings"][0]["replacement"]} == {"system/daemonsetjob"}


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("replicas=3", "replicas"),
        ("controller.workers=0", "workers"),
        ("controller.namespace=Not_Valid", "namespace"),
        ("controller.logLevel=loud", "logLevel"),
        ("image.digest=latest", "digest"),
        ("leaderElection.leaseDuration=soon", "leaseDuration"),
        ("leaderElection.renewDeadline=1m", "renewDeadline < leaseDuration"),
        ("serviceAccount.create=false", "serviceAccount.name"),
        ("metrics.serviceMonitor.enabled=true,metrics.service.enabled=false", "metrics.service"),
        ("metrics.prometheusRule.disabled={Nothing}", "disabled"),
    ],
)
def test_bad_value_is_refused_by_name(setting, named):
    result = helm("template", CHART, "--set", setting, check=False)
    assert result.returncode != 0
    assert named in result.stderr


def test_prometheus_credentials_and_the_notify_address_come_from_secrets():
    prometheus = {"url": "https://p:9090", "existingSecret": "p", "tokenKey": "t", "caKey": "c"}
    pod = pod_of(render({"prometheus": prometheus, "notify": {"existingSecret": "hook"}}))["spec"]
    [container], [volume] = pod["containers"], pod["volumes"]
    folder = container["volumeMounts"][0]["mountPath"]
    files = {each["key"]: f"{folder}/{each['path']}" for each in volume["secret"]["items"]}
    assert {
        "--prometheus-url=https://p:9090",
        f"--prometheus-token-file={files['t']}",
        f"--prometheus-ca-file={files['c']}",
    } < set(container["args"])
    source = {"secretKeyRef": {"name": "hook", "key": "url"}}
    assert container["env"] == [{"name": "DAEMONSETJOB_NOTIFY_URL", "valueFrom": source}]


def test_rights_on_other_peoples_workloads_come_only_with_maintenance():
    def granted(values):
        return grants(of_kind(render(values), "Role", "ClusterRole"))

    added = granted({"maintenance": {"namespaces": ["ops"]}}) - granted({})
    assert {("", "pods", "patch"), ("apps", "deployments", "get")} < added
    assert {verb for group, _, verb in added if group == "apps"} == {"get"}
