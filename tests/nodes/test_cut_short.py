"""Scripts that a real kubelet stops, restarts or refuses, and checks that really break.

The cases of a test share one node and run side by side, each as a DaemonSetJob of its own.
"""

import pytest

from tests.support import maintained
from tests.support.fleet import ShiftedClock, failed_nodes, job_template
from tests.support.maintained import is_cordoned, is_in_service
from tests.support.real_pods import on_the_node, script, shell
from tests.support.waiting import eventually

EXITS_WITH_0 = "trap 'exit 0' TERM; touch /tmp/began; while true; do sleep 0.2; done"
# It fails only once the script has set its trap.
FAILING = {"exec": shell("until [ -e /tmp/began ]; do sleep 0.1; done; false")}
AT_ONCE = {"periodSeconds": 1, "failureThreshold": 1, "timeoutSeconds": 30}
PASSING = {"exec": {"command": ["true"]}, "periodSeconds": 1, "timeoutSeconds": 30}


@pytest.fixture
def node(fleet):
    return fleet.nodes.add(1)[0]


def template(*containers, job=None, **pod):
    return job_template(job=job, containers=list(containers), **pod)


def failure_of(fleet, name):
    """None after a success."""
    fleet.ended(name)
    [failure] = fleet.settle(name).get("failedNodes") or [None]
    return failure


def test_script_that_exits_with_0_when_a_probe_or_a_hook_has_it_killed_fails(fleet, node):
    unhealthy = script(EXITS_WITH_0, livenessProbe=FAILING | AT_ONCE)
    outlives_it = script("until [ -e /tmp/go ]; do sleep 0.2; done", "other")
    # The kubelet names the probe in its Event only if another container keeps running.
    killed = {
        "liveness": template(unhealthy),
        "startup": template(script(EXITS_WITH_0, startupProbe=FAILING | AT_ONCE)),
        "one-of-two": template(unhealthy, outlives_it),
        "hook": template(script(EXITS_WITH_0, lifecycle={"postStart": FAILING})),
    }
    # The kubelet stops a sidecar after every success.
    sidecar = script(EXITS_WITH_0, "sidecar", restartPolicy="Always")
    healthy = template(script("sleep 2", livenessProbe=PASSING), initContainers=[sidecar])
    fleet.start_controller()
    for name, each in (killed | {"healthy": healthy}).items():
        fleet.create(name, jobTemplate=each)

    def half_ended():
        for pod in fleet.pods():
            states = [[*each["state"]] for each in pod["status"].get("containerStatuses", ())]
            if states == [["terminated"], ["running"]]:
                return pod
        return None

    pod = eventually(half_ended)
    fleet.kubectl("exec", pod.name, "-c", "other", "--", "touch", "/tmp/go", check=False)
    reasons = {name: failed_nodes(fleet.ended(name)).get(node) for name in [*killed, "healthy"]}
    assert reasons == dict.fromkeys(killed, "Evicted") | {"healthy": None}


def test_script_that_exits_with_0_when_a_critical_pod_takes_its_place_fails(fleet, node, pods):
    whole_node = {"requests": {"cpu": fleet.node_api.get(node)["status"]["allocatable"]["cpu"]}}
    fleet.start_controller()
    fleet.create(jobTemplate=template(script(EXITS_WITH_0, resources=whole_node)))
    [pod] = fleet.running_pods(1)
    eventually(lambda: fleet.kubectl("exec", pod.name, "--", "ls", "/tmp").stdout)
    critical = [script("true", resources=whole_node)]
    pods.create("critical", node, containers=critical, priorityClassName="system-node-critical")

    pods.wait(pod.name, "Succeeded")
    status = fleet.ended()
    assert failed_nodes(status) == {node: "Evicted"}
    assert "critical pod" in status["failedNodes"][0]["message"]


def test_script_that_exits_with_0_when_its_pods_sandbox_dies_fails(fleet, node):
    # On these nodes a sandbox is a `sleep`, and this Pod's shares its network namespace.
    end_the_sandbox = (
        "trap 'exit 0' TERM; own=$(readlink /proc/self/ns/net) || exit; for id in $(pidof sleep); "
        'do [ "$(readlink /proc/$id/ns/net)" = "$own" ] && kill -9 "$id"; done; '
        "while true; do sleep 0.2; done"
    )
    fleet.start_controller()
    fleet.create(jobTemplate=job_template(**on_the_node(end_the_sandbox)))
    status = fleet.ended()
    assert [pod["status"]["phase"] for pod in fleet.pods()] == ["Succeeded"]
    assert failed_nodes(status) == {node: "Evicted"}


def test_script_that_restarts_on_failure_ends_its_second_try_and_keeps_its_exit_code(fleet, node):
    def create(name, **job):
        pod = on_the_node(f"sleep 3; echo ended >> /node/{name}; exit 3")
        pod |= {"restartPolicy": "OnFailure", "terminationGracePeriodSeconds": 1}
        fleet.create(name, jobTemplate=job_template(job=job, **pod))

    def ended_tries(name):
        try:
            return fleet.nodes.read_file(node, f"/{name}").count(b"ended")
        except FileNotFoundError:
            return 0

    fleet.start_controller()
    create("unset")
    create("limited", backoffLimit=1)
    eventually(lambda: ended_tries("unset") >= 2 or fleet.status("unset").get("completionTime"))
    assert ended_tries("unset") >= 2
    # Kubernetes' own limit would take minutes to reach.
    [job] = fleet.job_api.list(fleet.namespace, label_selector="kubernetes.io/DaemonSetJob=unset")
    fleet.job_api.patch(job.name, {"spec": {"backoffLimit": 1}}, fleet.namespace)

    for name in ("limited", "unset"):
        failure = failure_of(fleet, name)
        assert (failure["reason"], "code 3" in failure["message"]) == ("Error", True), failure
        assert fleet.reports(name)[0].nodes[0].exit_code == 3


def test_check_that_is_denied_fails_its_node_and_one_that_finds_nothing_does_not(fleet, node):
    check = ["test", "-f", "/var/run/reboot-required"]
    maintained.start(fleet)
    # The Pod is not privileged, so it may not enter the node's namespaces.
    for name, words in ("broken", ["nsenter", "-t", "1", "-m", "--", *check]), ("sound", check):
        maintained.create(
            fleet,
            name,
            settings={"needed": {"command": words}, "lock": f"{fleet.namespace}-{name}"},
            jobTemplate=job_template(hostPID=True),
            onSuccess={"labels": {f"example.com/{name}": "yes"}},
        )

    failure = failure_of(fleet, "broken")
    assert failure
    assert (failure["reason"], "nsenter" in failure["message"]) == ("CheckFailed", True)
    assert failure_of(fleet, "sound") is None
    labels = fleet.node_api.get(node).labels
    assert [key for key in labels if key.startswith("example.com/")] == ["example.com/sound"]
    assert is_in_service(fleet, node)


def test_node_is_put_back_if_the_kubelet_refuses_the_pod_or_cannot_pull_its_image(fleet, node):
    sysctls = {"sysctls": [{"name": "net.core.somaxconn", "value": "1024"}]}
    by_job = {"reboot": {"byJob": True, "timeoutSeconds": 10}, "verify": {"command": ["true"]}}
    maintained.start(fleet, clock=ShiftedClock())
    maintained.create(fleet, settings=by_job, jobTemplate=job_template(securityContext=sysctls))
    assert failure_of(fleet, "task")["reason"] == "SysctlForbidden"
    assert is_in_service(fleet, node)

    missing = job_template("localhost/missing:1")
    maintained.create(fleet, "pull", settings={}, jobTemplate=missing, stuckTimeoutSeconds=45)
    eventually(lambda: "ImagePull" in str([pod["status"] for pod in fleet.pods()]))
    assert is_cordoned(fleet, node)
    # Past the stuck timeout, but not past the two minutes that the Pod then gets to go.
    fleet.skip_ahead("pull", seconds=46)
    assert failure_of(fleet, "pull")["reason"] in ("ErrImagePull", "ImagePullBackOff")
    fleet.wait("pull", terminating=0)
    fleet.settle("pull")
    assert is_in_service(fleet, node)


def test_node_stays_cordoned_if_the_kubelet_refuses_a_pod_that_it_had_been_running(fleet, node):
    """A kubelet that starts admits its Pods anew. A refusal erases their containers' states."""
    fleet.node_api.patch_status(node, {"capacity": {"example.com/device": "1"}})
    device = {"limits": {"example.com/device": "1"}}
    first = maintained.start(fleet)
    maintained.create(
        fleet, settings={}, jobTemplate=template(script("sleep 600", resources=device))
    )
    fleet.running_pods(1)
    fleet.settle()
    first.stop()  # As if it were on that node.
    fleet.node_api.patch_status(node, {"capacity": {"example.com/device": "0"}})
    eventually(
        lambda: fleet.node_api.get(node)["status"]["allocatable"]["example.com/device"] == "0"
    )
    fleet.nodes.reboot(node)
    eventually(lambda: "Pod was rejected" in fleet.pods()[0]["status"].get("message", ""))

    maintained.start(fleet)
    assert failure_of(fleet, "task")
    assert is_cordoned(fleet, node)
