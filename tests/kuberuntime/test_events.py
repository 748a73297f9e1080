import pytest
from structlog.testing import capture_logs

from kubeclient import Client, Object, field_equals
from kuberuntime import EventRecorder
from tests.support.runtime import config_map
from tests.support.waiting import eventually
from workqueue import FakeClock


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def recorder(client, clock):
    recorder = EventRecorder(client, "tester", clock=clock)
    recorder.start()
    yield recorder
    recorder.stop()


@pytest.fixture
def subject(config_maps):
    return config_maps.create(config_map("subject"))


def events_of(client, obj):
    return client.resource("v1", "Event").list(
        obj.namespace or "default", field_selector=field_equals("involvedObject.uid", obj.uid)
    )


def counts(client, obj):
    return {event["message"]: event["count"] for event in events_of(client, obj)}


def test_repeats_become_one_event_that_kubectl_describes(recorder, subject, client, kube_sandbox):
    for _ in range(3):
        recorder.warning(subject, "Broken", "it broke")
    recorder.stop(flush_seconds=60)
    assert counts(client, subject) == {"it broke": 3}
    text = kube_sandbox.kubectl("describe", "-n", client.namespace, "configmap/subject").stdout
    (line,) = (line for line in text.splitlines() if "it broke" in line)
    assert line.split()[:2] == ["Warning", "Broken"]
    assert "tester" in line


def test_similar_events_are_combined_until_they_pause(recorder, subject, client, clock):
    for index in range(15):
        recorder.normal(subject, "Created", f"job {index}")
    expected = {f"job {index}": 1 for index in range(9)}
    expected["(combined from similar events): job 14"] = 6
    eventually(lambda: counts(client, subject) == expected)
    clock.advance(601)
    recorder.normal(subject, "Created", "job 15")
    eventually(lambda: counts(client, subject) == expected | {"job 15": 1})


def test_spam_is_counted_but_not_sent_and_hides_no_warning(recorder, subject, client, clock):
    for _ in range(100):
        recorder.normal(subject, "Tick", "again")
    recorder.warning(subject, "Broken", "it broke")
    eventually(lambda: counts(client, subject) == {"again": 25, "it broke": 1})
    clock.advance(300)
    recorder.normal(subject, "Tick", "again")
    eventually(lambda: counts(client, subject)["again"] == 101)


def test_event_is_forgotten_after_ten_minutes_unless_it_was_repeated(
    recorder, subject, client, clock
):
    def stored():
        return sorted((event["message"], event["count"]) for event in events_of(client, subject))

    for message in ("once", "twice", "twice"):
        recorder.normal(subject, "Said", message)
    eventually(lambda: stored() == [("once", 1), ("twice", 2)])
    clock.advance(601)
    for message in ("once", "twice"):
        recorder.normal(subject, "Said", message)
    eventually(lambda: stored() == [("once", 1), ("once", 1), ("twice", 3)])


def test_event_that_expired_is_made_again(recorder, subject, client):
    recorder.normal(subject, "Tick", "again")
    (event,) = eventually(lambda: events_of(client, subject))
    client.resource("v1", "Event").delete(event.name)
    recorder.normal(subject, "Tick", "again")
    eventually(lambda: counts(client, subject) == {"again": 2})


def test_longest_names_long_messages_and_cluster_scope_are_accepted(recorder, client, config_maps):
    long_named = config_maps.create(config_map("a" * 199 + "." + "b" * 53))
    cluster_scoped = client.resource("v1", "Namespace").get(client.namespace)
    for obj in (long_named, cluster_scoped):
        recorder.normal(obj, "Said", "€" * 5000)
        eventually(lambda obj=obj: counts(client, obj) == {"€" * 341: 1})


def test_refused_event_does_not_stop_later_ones(recorder, subject, client):
    homeless = Object.from_dict(config_map("a", namespace="no-such-namespace", uid="1"))
    recorder.normal(homeless, "Lost", "nowhere to go")
    recorder.normal(subject, "Fine", "still here")
    eventually(lambda: counts(client, subject) == {"still here": 1})


def test_outage_blocks_no_caller_and_loses_only_the_overflow(kube_proxy, subject, client, clock):
    kube_proxy.refuse()
    with Client.from_config(kube_proxy.kubeconfig) as cut_off, capture_logs() as logs:
        recorder = EventRecorder(cut_off, "tester", clock=clock)
        recorder.start()
        recorder.warning(subject, "First", "kept")
        clock.wait_for_waiters()
        for _ in range(5000):
            recorder.normal(subject, "Tick", "again")
        kube_proxy.heal()
        clock.advance(1)
        recorder.stop(flush_seconds=60)
    assert counts(client, subject) == {"kept": 1, "again": 25}
    assert sum("backlog is full" in entry["event"] for entry in logs) == 1
