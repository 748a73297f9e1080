import itertools

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from informers import InformerFactory
from informers._backlog import Added, Backlog, Deleted, Updated
from kubeclient import Client
from tests.support.informing import HurriedClock
from tests.support.waiting import eventually

NAMES = "abc"
TERMS = "xy"
changes = st.tuples(st.sampled_from(NAMES), st.none() | st.text(TERMS, max_size=2))
# Changes made while the connection is in some state, and then whether to catch up.
episodes = st.tuples(
    st.sampled_from(["connected", "dropped", "refused", "expired"]),
    st.lists(changes, min_size=1, max_size=6),
    st.booleans(),
)


class Replica:
    """Rebuilds a cache from events alone, and notes any event that does not fit."""

    def __init__(self):
        self.objects, self.misfits = {}, []

    def add(self, new):
        self._step(new.key in self.objects, new)

    def update(self, old, new):
        self._step(self.objects.get(new.key) is not old or old.uid != new.uid, new)

    def delete(self, last):
        known = self.objects.pop(last.key, None)
        if known is None or known.uid != last.uid:
            self.misfits.append(last)

    def _step(self, misfit, new):
        if misfit:
            self.misfits.append(new)
        self.objects[new.key] = new


def test_cache_indexes_and_handlers_agree_with_the_server_after_any_history(
    kube_sandbox, kube_proxy, maps
):
    runs = itertools.count()

    def check(informer, scope, caught_up):
        server = {obj.key: obj for obj in maps.resource.list(**scope, managed_fields=False)}

        def cache():
            return {obj.key: obj for obj in informer.list()}

        if caught_up:
            assert informer.catch_up().wait(60)
            assert cache() == server
        eventually(lambda: cache() == server, interval=0.005)
        return server

    @settings(max_examples=25, phases=[Phase.generate])
    @given(st.lists(episodes, min_size=2, max_size=4))
    def holds(history):
        run = f"r{next(runs)}"
        scope = {"namespace": maps.namespace, "label_selector": f"run={run}"}
        existing = set()
        with (
            Client.from_config(kube_proxy.kubeconfig, qps=None) as client,
            InformerFactory(client, clock=HurriedClock(), gather=0.005) as factory,
        ):
            informer = factory.informer("v1", "ConfigMap", **scope)
            informer.add_index("terms", lambda obj: list(obj["data"]["v"]))
            factory.start()
            replicas = []
            for connection, edits, catch_up in history:
                replicas.append(replica := Replica())
                informer.add_handler(
                    on_add=replica.add,
                    on_update=replica.update,
                    on_delete=replica.delete,
                    backlog=len(replicas) % 2 * 1000,
                )
                if connection == "dropped":
                    kube_proxy.drop()
                elif connection != "connected":
                    kube_proxy.refuse()
                for name, value in edits:
                    if value is not None:
                        maps.put(f"{run}-{name}", value, run=run)
                        existing.add(name)
                    elif name in existing:
                        maps.delete(f"{run}-{name}")
                        existing.remove(name)
                if connection == "expired":
                    kube_sandbox.compact()
                kube_proxy.heal()
                server = check(informer, scope, catch_up)

            # A cache that equals the server may still be replaying objects that came and went.
            check(informer, scope, caught_up=True)
            for term in TERMS:
                rebuilt = {key: obj for key, obj in server.items() if term in obj["data"]["v"]}
                assert {obj.key: obj for obj in informer.by_index("terms", term)} == rebuilt
            eventually(lambda: all(each.objects == server for each in replicas), interval=0.005)
            assert [each.misfits for each in replicas] == [[]] * len(replicas)

    holds()


@given(
    limit=st.integers(0, 4),
    batches=st.lists(
        st.tuples(st.lists(st.tuples(st.sampled_from(NAMES), st.booleans())), st.booleans())
    ),
)
def test_backlog_stays_bounded_and_replays_to_the_same_state(limit, batches):
    backlog, truth, known = Backlog(limit), {}, {}
    serial = itertools.count()

    def deliver():
        changes = backlog.take()
        assert len(changes) <= limit + 2 * len(NAMES)
        for change in changes:
            if isinstance(change, Deleted):
                assert known.pop(change.key)[0] == change.last_known[0]
            else:
                assert known.get(change.key) == getattr(change, "old", None)
                known[change.key] = change.new
        assert known == truth
        assert not backlog

    for edits, handler_wakes in batches:
        batch = []
        for key, delete in edits:
            if (old := truth.pop(key, None)) is None:
                truth[key] = (next(serial), 0)  # A uid and a version.
                batch.append(Added(key, truth[key]))
            elif delete:
                batch.append(Deleted(key, old))
            else:
                truth[key] = (old[0], old[1] + 1)
                batch.append(Updated(key, old, truth[key]))
        backlog.extend(batch)
        if handler_wakes:
            deliver()
    deliver()
