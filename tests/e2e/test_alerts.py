"""`pauseWhile` against a real Prometheus, and notifications to a local receiver."""

import json
import signal

import msgspec
import pytest
import yaml
from structlog.testing import capture_logs

from api.spec import Spec
from api.validation import validate
from controller import register
from controller.decision import Event
from controller.effects import http, notifier
from controller.maintenance.effects.alerts import Prometheus
from kubeclient import Object
from kuberuntime import Manager
from kubesandbox import Outcome
from tests.support import maintained, receivers
from tests.support.docs import code_blocks
from tests.support.fleet import condition, job_template
from tests.support.waiting import eventually

FIRING = 'ALERTS{alertstate="firing"}'


@pytest.fixture
def receiver():
    with receivers.receiver() as server:
        yield server


def pause(fleet, query, name="task"):
    maintained.create(fleet, name, settings={"pauseWhile": {"query": query}})


def held_with(fleet, words):
    return eventually(lambda: words in fleet.held("Alerts")["waiting"]["message"])


def test_no_node_begins_while_an_alert_fires_or_prometheus_does_not_answer(
    fleet, receiver, tmp_path, monkeypatch
):
    monkeypatch.setattr(http, "TIMEOUT_SECONDS", 2)
    fleet.nodes.add(1)
    receiver.body = b'disk_full{disk="sda"} 1\n'
    with receivers.prometheus(tmp_path, receiver) as (url, process):
        direct = Prometheus(url, None, None)
        eventually(lambda: (answer := direct.ask(FIRING)) and "DiskFull" in answer.why)
        maintained.start(fleet, prometheus_url=url)
        for name, query in {"unparsed": "ALERTS{", "scalar": "1"}.items():
            pause(fleet, query, name)
            failed = condition(fleet.wait(name, phase="Failed"), "Failed")
            assert failed["reason"] == "InvalidSpec"
            assert failed["message"].startswith("spec.maintenance.pauseWhile.query: ")

        pause(fleet, FIRING)
        held_with(fleet, "pauseWhile returns DiskFull{disk=sda,")
        process.send_signal(signal.SIGSTOP)
        held_with(fleet, "it has not answered within 2 s")
        assert fleet.jobs() == []
        receiver.body = b'disk_full{disk="sda"} 0\n'
        process.send_signal(signal.SIGCONT)
        fleet.wait(phase="Complete", succeeded=1)

        process.kill()
        process.wait()
        eventually(lambda: (answer := direct.ask(FIRING)) and "refused" in answer.why)
        fleet.edit(runId="2", maintenance={"pauseWhile": {"query": f"{FIRING} > 0"}})
        held_with(fleet, "Prometheus cannot answer pauseWhile: Connection refused")


def test_manuals_example_is_valid_and_its_notification_is_what_is_sent():
    [example] = code_blocks("docs/operators/applications.md", "yaml")
    spec = yaml.safe_load(example)["spec"] | {"jobTemplate": job_template()}
    assert validate(msgspec.convert(spec, Spec)) == ""
    obj = Object.from_dict(
        {"kind": "DaemonSetJob", "metadata": {"namespace": "ops", "name": "patch"}}
    )
    [shown] = map(json.loads, code_blocks("docs/operators/applications.md", "json"))
    assert notifier.notice_of(obj, Event("RunStarted", "Run 1 started")) == shown


def test_controller_without_a_prometheus_says_so(fleet):
    fleet.nodes.add(1)
    maintained.start(fleet)
    pause(fleet, FIRING)
    held_with(fleet, "--prometheus-url")


@pytest.mark.parametrize(
    ("code", "body", "words"),
    [
        (302, b"", "302"),
        (200, b"<html>", "not as Prometheus does"),
        (200, b" " * 5_000_000, "4 MiB"),
    ],
    ids=["redirect", "login page", "huge"],
)
def test_token_is_sent_and_only_prometheus_own_answer_counts(receiver, tmp_path, code, body, words):
    (tmp_path / "token").write_text("\ufeffsecret\r\n")
    receiver.codes, receiver.body = [code], body
    prometheus = Prometheus(receiver.url, str(tmp_path / "token"), None)
    answer = eventually(lambda: prometheus.ask("up & down"))
    assert words in answer.why
    assert answer.problem is None
    headers, sent = receiver.posts[0]
    assert headers["Authorization"] == "Bearer secret"
    assert sent.startswith(b"query=up+%26+down&")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"notify_url": "hooks.example.com/s3cret"}, "--notify-url must be an http"),
        ({"notify_url": "file:///s3cret"}, "--notify-url must be an http"),
        ({"notify_url": "https://example.com:s3cret/"}, "--notify-url must be an http"),
        ({"prometheus_url": "http://me:s3cret@example.com"}, "cannot hold a user"),
        ({"prometheus_ca_file": "ca.crt"}, "need --prometheus-url"),
        (
            {"prometheus_url": "https://example.com", "prometheus_token_file": "/missing"},
            "--prometheus-token-file cannot be read: No such file",
        ),
    ],
)
def test_bad_setting_is_named_and_its_value_is_not(kube_client, options, words):
    with pytest.raises(ValueError, match=words) as caught:
        register(Manager(kube_client, "test"), **options)
    assert "s3cret" not in str(caught.value)


def test_receiver_hears_of_a_run_and_of_a_node_left_out_and_delays_neither(fleet, receiver):
    [node] = fleet.nodes.add(1)
    maintained.simulate(fleet, Run=Outcome(exit_code=3))
    receiver.awake.clear()
    maintained.start(fleet, notify_url=f"{receiver.url}/s3cret\n")
    maintained.create(fleet, settings={})
    fleet.wait(phase="Failed")
    receiver.awake.set()
    eventually(lambda: receiver.notices[-1]["reason"] == "FailureBudgetExceeded")
    notices = {each["reason"]: each for each in receiver.notices}
    assert list(notices) == ["RunStarted", "LeftOutOfService", "FailureBudgetExceeded"]
    key = f"{fleet.namespace}/task"
    assert notices["RunStarted"]["text"] == f"DaemonSetJob `{key}`: RunStarted: `Run 1 started`"
    assert (notices["LeftOutOfService"]["kind"], notices["LeftOutOfService"]["name"]) == (
        "Node",
        node,
    )


def test_failing_receiver_is_tried_again_and_its_address_is_never_logged(
    fleet, receiver, monkeypatch
):
    monkeypatch.setattr(notifier, "_RETRY_SECONDS", (0, 0))
    fleet.nodes.add(1)
    receiver.codes = [503, 429, 500]
    with capture_logs() as logs:
        maintained.start(fleet, notify_url=f"{receiver.url}/s3cret")
        maintained.create(fleet, settings={})
        eventually(lambda: len(receiver.posts) == 4)
    assert [each["reason"] for each in receiver.notices] == ["RunStarted"] * 3 + ["Completed"]
    assert "dropped a notification" in str(logs)
    assert "s3cret" not in str(logs)


def test_users_text_can_neither_mention_nor_link_nor_break_the_line():
    obj = Object.from_dict({"kind": "Node", "metadata": {"name": "a"}})
    text = notifier.notice_of(obj, Event("Failed", "` @channel <!here>\n[x](y)"))["text"]
    assert text == "Node `a`: Failed: `' @channel \u2039!here\u203a [x](y)`"
