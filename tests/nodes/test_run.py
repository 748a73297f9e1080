"""`run`, and the history of a failure, where a kubelet and a runtime have their say."""

import json
import os
import shlex
import signal

import pytest

from kubesandbox import RealNodes
from tests.support.commands import background, controller_process, invoke
from tests.support.docs import code_blocks
from tests.support.fleet import Fleet
from tests.support.waiting import eventually

TRICKY = "$$ $(HOME) $$(HOME) $(A) $é \\n 'a' \"b\" `c` %s"


@pytest.fixture(scope="module")
def fleet(kube_sandbox):
    namespace = kube_sandbox.create_namespace("run")
    with (
        kube_sandbox.client() as client,
        RealNodes(kube_sandbox, prefix="run", labels={"pool": "gpu"}) as nodes,
        Fleet(kube_sandbox, client, namespace, nodes) as fleet,
    ):
        fleet.callback(kube_sandbox.delete_namespace, namespace)
        nodes.add(2)
        fleet.kubeconfig = kube_sandbox.write_kubeconfig(namespace=namespace)
        with controller_process(fleet.kubeconfig, "--namespace", namespace):
            yield fleet


def dsj(fleet, *args, code=0, **options):
    result = invoke(*args, kubeconfig=fleet.kubeconfig, **options)
    assert result.returncode == code, result.stdout + result.stderr
    return result


def test_readmes_first_example_prints_the_kernel_once(fleet):
    [example] = code_blocks("README.md", "sh")[2].splitlines()
    printed = dsj(fleet, *shlex.split(example)[1:]).stdout
    assert printed == f"2 nodes: run-[0000-0001]\n  {os.uname().release}\n"


def test_script_arrives_byte_for_byte_in_the_nodes_own_namespaces(fleet, tmp_path):
    script = (
        f"#!/bin/sh -e\n# {TRICKY} \t\r \n"
        "hostname; cat /etc/machine-id; readlink /proc/1/ns/net /proc/self/ns/net | uniq | wc -l\n"
        'cat; printf "%s\\n" "$1"; cat "$0"\n\n# no newline'
    )
    flags = "--host", "-l", "pool=gpu", "--script=-", "--output-dir", tmp_path
    dsj(fleet, "run", *flags, "--", TRICKY, input=script)
    for node in fleet.nodes.names:
        machine = fleet.nodes.read_file(node, "/etc/machine-id").decode()
        assert (tmp_path / node).read_bytes() == f"{node}\n{machine}1\n{TRICKY}\n{script}".encode()


def test_arguments_are_literal_and_binary_output_is_kept_but_cut(fleet, tmp_path):
    node = fleet.nodes.names[0]
    line = 'printf "%s\\n" "$0" "$B"; printf "\\377\\0\\33[2J\\n"; printf %0200000d 0'
    flags = "--node", node, "--env=A=a", f"--env=B={TRICKY}", "--output-dir", tmp_path, "-ojson"
    [answer] = json.loads(dsj(fleet, "run", *flags, "--", "sh", "-c", line, TRICKY).stdout)["nodes"]
    assert answer["output"].startswith(f"{TRICKY}\n{TRICKY}\n\\xff\0\x1b[2J\n000")
    whole = f"{TRICKY}\n{TRICKY}\n".encode() + b"\xff\0\x1b[2J\n" + b"0" * 200000
    assert (tmp_path / node).read_bytes() == whole[:65536] + b"\n[cut at 65536 bytes]\n"


def test_ctrl_c_stops_the_command_on_the_node(fleet):
    node = fleet.nodes.names[0]
    line = "trap 'echo yes >/stopped; kill $!; exit' TERM; echo begun; sleep 600 & wait"
    with background("run", "--host", "--node", node, line, kubeconfig=fleet.kubeconfig) as run:
        [pod] = fleet.running_pods(1)
        eventually(lambda: "begun" in fleet.client.pod_logs(pod.name, fleet.namespace))
        assert run.stop(signal.SIGINT) == 130
    eventually(lambda: not fleet.pods())
    assert fleet.nodes.read_file(node, "/stopped") == b"yes\n"
    assert not fleet.api.list(fleet.namespace)


def test_last_lines_of_a_failure_outlast_its_pod(fleet):
    node = fleet.nodes.names[1]
    create = "create", "check", "--node", node, "--script=-", "--wait"
    dsj(fleet, *create, input="seq 3; echo 'costs $$5'; exit 7\n", code=3)
    [item] = json.loads(dsj(fleet, "logs", "check", "-ojson").stdout)["items"]
    assert (item["node"], item["output"]) == (node, "1\n2\n3\ncosts $$5\n")
    assert dsj(fleet, "list").stdout.splitlines()[1].split()[:2] == ["check", "Failed"]
    eventually(lambda: "  | costs $$5\n" in dsj(fleet, "history", "check", "--node", node).stdout)
    fleet.kubectl("delete", "jobs", "--all")
    eventually(lambda: not fleet.pods())
    assert "exited with code 7\n  | 1\n" in dsj(fleet, "status", "check").stdout
    logs = dsj(fleet, "logs", "check", "--tail=1")
    assert logs.stdout == f"[{node}] costs $$5\n"
    assert "from its report" in logs.stderr
    dsj(fleet, "delete", "check")
