"""Faults that the real API server cannot be made to produce on demand."""

import threading

import pytest

from informers import InformerFactory
from tests.support.informing import HurriedClock, Recorder
from tests.support.scripted import (
    ScriptedServer,
    end,
    hang_up,
    item,
    line,
    page,
    status,
    stream,
)
from tests.support.waiting import eventually

NO_STREAMING = status(422, "sendInitialEvents is forbidden")
EXPIRED = stream(line("ERROR", {"code": 410, "message": "too old"}), then=end)
TOO_LARGE = stream(line("ERROR", {"code": 504, "message": "Too large resource version"}), then=end)


def bookmark(version, annotations=None):
    metadata = {"resourceVersion": version, "annotations": annotations}
    return line("BOOKMARK", {"metadata": metadata})


def end_of_list(version):
    return bookmark(version, {"k8s.io/initial-events-end": "true"})


class Scene:
    def __init__(self, server, factory, clock):
        self.server, self.factory, self.clock = server, factory, clock
        self.informer = factory.informer("v1", "ConfigMap")
        self.seen = Recorder(self.informer)

    def play(self, *script):
        """Returns once the informer has used up the script and asked once more."""
        expected = len(self.server.requests) + len(script) + 1
        self.server.script += script
        self.factory.start()
        eventually(lambda: len(self.server.requests) >= expected, interval=0.005)

    def catch_up(self, *script):
        self.server.script += script
        assert self.informer.catch_up().wait(60)

    @property
    def last_query(self):
        return self.server.requests[-1].query


@pytest.fixture
def scene(tmp_path):
    clock = HurriedClock()
    with (
        ScriptedServer(tmp_path) as server,
        InformerFactory(server.client(), clock=clock) as factory,
    ):
        yield Scene(server, factory, clock)


def test_streamed_list_needs_no_pages_and_nets_out_changes_within_it(scene):
    scene.play(
        stream(
            line("ADDED", item("a")),
            line("ADDED", item("b")),
            line("DELETED", item("a", "5")),
            end_of_list("9"),
        )
    )
    assert scene.informer.keys() == ["ns/b"]
    assert scene.last_query["resourceVersion"] == "9"
    assert 300 <= int(scene.last_query["timeoutSeconds"]) <= 600


@pytest.mark.parametrize(
    "refusal",
    [
        NO_STREAMING,
        stream(line("ERROR", {"code": 500}), then=end),
        stream(line("ADDED", item("partial")), bookmark("3")),
        stream(line("ADDED", item("partial")), then=end),
    ],
    ids=["refused", "error in the stream", "option ignored", "no end mark"],
)
def test_failed_streamed_list_falls_back_to_pages_and_is_not_tried_again(scene, refusal):
    scene.play(refusal, page("5", item("a")), EXPIRED, page("7", item("a")))
    assert sum("sendInitialEvents" in seen.query for seen in scene.server.requests) == 1
    assert scene.informer.keys() == ["ns/a"]
    assert scene.informer.health().relists == 1
    assert scene.clock.waits == []


def test_broken_streamed_list_is_not_published_and_is_tried_again_next_time(scene):
    broken = stream(line("ADDED", item("partial")), then=hang_up)
    scene.play(broken, page("5"), EXPIRED)
    assert "sendInitialEvents" in scene.last_query
    assert len(scene.informer) == 0


def test_expired_continue_token_leads_to_one_unpaged_list_and_half_a_list_is_never_seen(scene):
    scene.play(
        NO_STREAMING,
        page("5", item("half"), token="next"),
        status(410),
        page("8", item("a"), item("b")),
    )
    scene.factory.wait_for_sync(60)
    assert [name for _, name, _ in scene.seen.events] == ["a", "b"]

    scene.catch_up(
        page("9", item("half"), token="next"), status(410), page("9", item("a"), item("b"))
    )
    limits = [seen.query["limit"] for seen in scene.server.requests if "limit" in seen.query]
    assert limits == ["500", "500", "0", "2500", "2500", "0"]


def test_watch_resumes_from_the_list_then_the_last_whole_event_then_the_bookmark(scene):
    torn = line("ADDED", item("torn", "30", data={"v": "é"}))
    scene.play(
        NO_STREAMING,
        page("10", item("old", "2")),
        stream(line("ADDED", item("a", "11")), torn[: torn.index(b"\xa9")], then=hang_up),
        stream(bookmark("20"), then=end),
    )
    assert [seen.query["resourceVersion"] for seen in scene.server.requests[2:]] == [
        "10",
        "11",
        "20",
    ]
    assert sorted(scene.informer.keys()) == ["ns/a", "ns/old"]


def test_event_with_another_uid_is_a_delete_and_an_add(scene):
    remade = line("MODIFIED", item("a", "6", uid="other"))
    scene.play(NO_STREAMING, page("5", item("a")), stream(remade, then=end))
    eventually(lambda: [event for event, _, _ in scene.seen.events] == ["add", "delete", "add"])


def test_throttled_watch_waits_as_told_and_shows_in_the_health(scene):
    scene.play(NO_STREAMING, page("5"), status(429, "slow down", retry_after=45), page("5"))
    assert scene.clock.waits == [45]
    assert scene.informer.health().last_error == "slow down"


def test_backoff_grows_from_under_a_second_to_thirty(scene):
    scene.play(*[status(403)] * 20)
    waits = scene.clock.waits
    assert len(waits) == 10
    assert 0.8 <= waits[0] <= 1.2
    assert waits[:5] == sorted(waits[:5])
    assert all(20 <= wait <= 30 for wait in waits[5:])


def test_versions_that_expire_at_once_do_not_make_a_hot_loop_of_lists(scene):
    scene.play(NO_STREAMING, *[page("5"), EXPIRED] * 4)
    assert scene.clock.waits


@pytest.mark.parametrize(
    "sign", [[TOO_LARGE], [status(503), page("7")]], ids=["an error", "an older list"]
)
def test_server_restored_from_a_backup_is_listed_again_without_trusting_versions(scene, sign):
    scene.play(
        NO_STREAMING,
        page("90", item("a", "6", data={"v": "lost"}), item("b", "80")),
        *sign,
        page("7", item("a", "6", data={"v": "restored"})),
    )
    assert [obj["data"] for obj in scene.informer.list()] == [{"v": "restored"}]
    assert scene.last_query["resourceVersion"] == "7"


def test_catch_up_costs_one_list_of_metadata_when_nothing_changed(scene):
    scene.play(NO_STREAMING, page("5", item("a")))
    scene.catch_up(page("9", item("a")))
    assert "PartialObjectMetadataList" in scene.server.requests[3].headers["Accept"]
    assert scene.informer.resource_version == "9"


def test_catch_up_replays_until_the_cache_equals_the_list(scene):
    scene.play(NO_STREAMING, page("5", item("a"), item("b")))
    release = threading.Event()
    scene.server.script += [
        page("20", item("a", "6")),
        stream(
            line("MODIFIED", item("a", "6")),
            line("ADDED", item("brief", "7")),
            line("DELETED", item("b", "8")),
            lambda: release.wait(60),
            line("DELETED", item("brief", "9")),
        ),
    ]
    caught_up = scene.informer.catch_up()
    eventually(lambda: scene.informer.resource_version == "8")
    assert not caught_up.is_set()

    release.set()
    assert caught_up.wait(60)
    assert (scene.informer.keys(), scene.informer.resource_version) == (["ns/a"], "20")
    assert scene.informer.health().relists == 0


def test_catch_up_is_done_once_the_watch_has_passed_the_list(scene):
    scene.play(NO_STREAMING, page("5"))
    events = line("ADDED", item("a", "6")) + line("MODIFIED", item("a", "12"))
    scene.catch_up(page("10", item("a", "6")), stream(events))
    assert (scene.informer.resource_version, scene.informer.health().relists) == ("12", 0)


def test_catch_up_lists_when_the_replay_does_not_bring_what_is_missing(scene):
    scene.play(NO_STREAMING, page("5"))
    scene.catch_up(page("9", item("a", "6")), stream(then=end), page("9", item("a", "6")))
    assert scene.informer.keys() == ["ns/a"]


def test_list_that_began_before_a_catch_up_does_not_answer_it(scene):
    release = threading.Event()

    def slow_page(request):
        release.wait(60)
        page("5")(request)

    scene.server.script += [NO_STREAMING, slow_page]
    scene.server.script += [page("9", item("a", "6")), stream(line("ADDED", item("a", "6")))]
    scene.factory.start()
    eventually(lambda: len(scene.server.requests) == 2)
    caught_up = scene.informer.catch_up()
    release.set()
    assert caught_up.wait(60)
    assert scene.informer.keys() == ["ns/a"]


@pytest.mark.parametrize(
    "broken", [stream(line("ERROR", {"code": 500}), then=end), stream(b"garbled\n", then=end)]
)
def test_version_at_which_every_watch_breaks_is_left_behind_by_a_list(scene, broken):
    unchanged = page("5")
    failures = broken, unchanged, broken, unchanged, broken
    scene.play(NO_STREAMING, page("5"), *failures, page("9", item("a")))
    assert (scene.informer.keys(), scene.last_query["resourceVersion"]) == (["ns/a"], "9")
