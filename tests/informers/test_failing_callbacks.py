import asyncio

import pytest

from tests.support.waiting import eventually


def number(obj):
    return int(obj["data"]["v"])


@pytest.mark.parametrize("through", ["watch", "list"])
def test_failing_transform_hides_the_old_value_and_reports_only_a_real_deletion(
    kube_sandbox, kube_proxy, proxied, maps, through
):
    def change(**values):
        if through == "list":
            kube_proxy.refuse()
        for name, value in values.items():
            maps.put(name, value) if value else maps.delete(name)
        if through == "list":
            kube_sandbox.compact()
            kube_proxy.heal()
        assert informer.catch_up().wait(60)

    def handler():
        heard = []
        informer.add_handler(
            on_add=lambda new: heard.append(("add", new)),
            on_update=lambda old, new: heard.append(("update", old, new)),
            on_delete=lambda last: heard.append(("delete", last)),
        )
        return heard

    for name, value in {"deleted": "1", "mended": "2", "late": "x", "never": "x"}.items():
        maps.put(name, value)
    informer = maps.informer(proxied, transform=number)
    informer.add_index("all", lambda _: ["all"])
    early = handler()
    proxied.start()
    proxied.wait_for_sync(60)

    change(deleted="x", mended="x", good="3")
    assert informer.get(maps.key("deleted")) is None
    assert informer.list() == informer.list(maps.namespace) == [3]
    assert informer.by_index("all", "all") == [3]
    assert (informer.keys(), len(informer)) == ([maps.key("good")], 1)
    assert informer.exists(maps.key("deleted"))
    assert informer.exists(maps.key("never"))
    assert informer.health().unreadable == 4
    late = handler()

    change(deleted=None, never=None, late="4", mended="5")
    expected = [("add", 1), ("add", 2), ("add", 3), ("add", 4), ("delete", 1), ("update", 2, 5)]
    eventually(lambda: sorted(early) == sorted(late) == expected)
    assert sorted(informer.by_index("all", "all")) == [3, 4, 5]
    assert not informer.exists(maps.key("deleted"))
    assert informer.health().unreadable == 0


@pytest.mark.parametrize("where", ["transform", "index", "handler"])
def test_cancelled_error_ends_no_thread(factory, maps, where):
    def cancel_in(place, obj):
        if place == where and obj.name.startswith("bad"):
            raise asyncio.CancelledError
        return obj

    maps.put("bad-listed")
    informer, added = maps.informer(factory, transform=lambda x: cancel_in("transform", x)), []
    informer.add_index("name", lambda obj: [cancel_in("index", obj).name])
    informer.add_handler(on_add=lambda obj: added.append(cancel_in("handler", obj).name))
    factory.start()
    factory.wait_for_sync(60)
    maps.put("bad-watched")
    maps.put("good")
    eventually(lambda: "good" in added)
    assert informer.health().alive
