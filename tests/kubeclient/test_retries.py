import pytest

from kubeclient import Forbidden, NotFound, ServerError, TooManyRequests, TransportError
from tests.support.scripted import answer, hang_up, item, silence, status

OK = answer(item("a"))
WRITES = {
    "create": lambda maps, **options: maps.create(item("a"), **options),
    "update": lambda maps, **options: maps.update(item("a"), **options),
    "patch": lambda maps, **options: maps.patch("a", {}, **options),
    "delete": lambda maps, **options: maps.delete("a", **options),
}


def config_maps(client):
    return client.resource("v1", "ConfigMap")


def test_read_is_retried_through_transient_failures_with_growing_pauses(server, pauses):
    server.script += [status(503), hang_up, status(500), OK]
    assert config_maps(server.client()).get("a").name == "a"
    assert len(pauses) == 3
    assert pauses == sorted(pauses)


def test_retries_end_with_the_last_error(server, pauses):
    server.default = status(503, "etcd is down")
    with pytest.raises(ServerError, match="etcd is down"):
        config_maps(server.client()).get("a")
    assert len(server.requests) == 4


@pytest.mark.parametrize(("code", "error"), [(403, Forbidden), (404, NotFound)])
def test_refusal_is_not_retried(server, code, error):
    server.default = status(code)
    with pytest.raises(error):
        config_maps(server.client()).get("a")
    assert len(server.requests) == 1


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("fault", [hang_up, status(500), status(504, retry_after=1)])
def test_write_that_may_have_happened_is_never_repeated(server, pauses, write, fault):
    server.script += [fault, OK]
    with pytest.raises((TransportError, ServerError)):
        write(config_maps(server.client()))
    assert len(server.requests) == 1


def test_write_that_times_out_says_that_it_may_have_happened(server):
    server.script += [silence, OK]
    with pytest.raises(TransportError, match=r"silent for 0\.5 s") as raised:
        config_maps(server.client()).create(item("a"), timeout=0.5)
    assert raised.value.sent


def test_write_that_never_left_is_retried(kube_proxy, kube_namespace, server, pauses):
    client = server.client(kube_proxy.kubeconfig)
    kube_proxy.refuse()
    path = f"/api/v1/namespaces/{kube_namespace}/configmaps"
    body = {"metadata": {"name": "a"}}
    with pytest.raises(TransportError, match=r"cannot reach the API server at .*refused") as raised:
        client.request("POST", path, body=body)
    assert not raised.value.sent

    attempts = []
    client.add_observer(lambda verb, code, _: (attempts.append(code), kube_proxy.heal()))
    client.request("POST", path, body=body)
    assert attempts == [0, 201]


def test_throttled_write_waits_as_long_as_it_is_told(server, pauses):
    server.script += [status(429, retry_after=7), status(429, retry_after=2), OK]
    config_maps(server.client(timeout=600)).create(item("a"))
    assert pauses == [7, 2]


def test_retry_after_beyond_the_timeout_is_left_to_the_caller(server, pauses):
    server.default = status(429, retry_after=45)
    with pytest.raises(TooManyRequests) as raised:
        config_maps(server.client(timeout=30)).get("a")
    assert (raised.value.retry_after, pauses) == (45, [])


def test_rate_limit_allows_a_burst_and_then_spaces_requests(server, pauses):
    server.default = OK
    client = server.client(qps=0.001, burst=3)
    for _ in range(5):
        client.request("GET", "/a")
    assert pauses == pytest.approx([1000, 2000], abs=100)

    client.fork().request("GET", "/a")
    assert len(pauses) == 2


def test_write_guard_runs_before_every_attempt_and_only_for_guarded_writes(server, pauses):
    server.script.append(status(429, retry_after=1))
    server.default = OK
    client, codes = server.client(), []
    maps = config_maps(client)
    client.add_observer(lambda verb, code, _: codes.append((verb, code)))

    def guard():
        if server.requests:
            raise RuntimeError("no longer the leader")

    remove = client.add_write_guard(guard)
    with pytest.raises(RuntimeError, match="leader"):
        maps.create(item("a"))
    maps.get("a")
    config_maps(client.fork(guarded=False)).update(item("a"))
    remove()
    maps.delete("a")

    assert [seen.method for seen in server.requests] == ["POST", "GET", "PUT", "DELETE"]
    assert codes == [("create", 429), ("get", 200), ("update", 200), ("delete", 200)]


def test_guard_that_raises_an_os_error_is_not_taken_for_the_network(server, pauses):
    client = server.client()

    def guard():
        raise TimeoutError("the lease ran out")

    client.add_write_guard(guard)
    with pytest.raises(TimeoutError, match="lease"):
        config_maps(client).create(item("a"))
    assert (server.requests, pauses) == ([], [])


def test_guard_may_make_a_request_of_its_own(server):
    server.default = OK
    client = server.client()
    maps = config_maps(client)
    client.add_write_guard(lambda: maps.get("lock"))
    assert maps.create(item("a")).name == "a"
    assert len(server.requests) == 2


def test_failing_observer_does_not_fail_the_request(server):
    server.default = OK
    client = server.client()
    client.add_observer(lambda *_: 1 / 0)
    assert config_maps(client).create(item("a")).name == "a"


def test_answers_from_something_else_than_an_api_server_give_one_line(server, pauses):
    maps = config_maps(server.client())
    server.default = answer(b"<html>\nBad Gateway\n</html>", 502)
    with pytest.raises(ServerError, match=r"^<html> Bad Gateway </html>$"):
        maps.get("a")
    server.default = answer(b"<html>Please sign in</html>")
    with pytest.raises(TransportError, match="not a Kubernetes API server's"):
        maps.list()
