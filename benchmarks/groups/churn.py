"""One controller, while objects and nodes come and go and its connections keep breaking."""

import itertools
import time
from functools import partial

from api import API_VERSION, KIND
from benchmarks.memory import resident_mb
from benchmarks.processes import Controller, allocator_settings
from benchmarks.results import Churn, Vitals
from benchmarks.rig import Rig, say
from benchmarks.witness import Witness
from kubesandbox import FaultProxy

_OUTAGE_SECONDS = 2
_FEWEST_ROUNDS = 2


def measure(rig: Rig) -> Churn:
    rig.run_kubernetes_controllers(True)
    size, namespace = rig.size, rig.namespace()
    series: list[Vitals] = []
    disconnects = 0
    with (
        rig.nodes("churn") as nodes,
        FaultProxy(rig.sandbox) as proxy,
        Witness(rig, namespace) as seen,
        Controller(
            rig, "churn", namespace, kubeconfig=proxy.kubeconfig, env=allocator_settings()
        ) as ours,
    ):
        nodes.add(size.churn_nodes, realistic=True)
        outages = itertools.cycle([None, proxy.refuse, None, proxy.blackhole])
        began = fault_at = time.monotonic()
        while len(series) < _FEWEST_ROUNDS or series[-1].seconds < size.churn_seconds:
            name = f"round-{len(series)}"
            rig.create_daemonsetjob(namespace, name, nodes.labels)
            nodes.heartbeat()
            if faulty := time.monotonic() >= fault_at:
                ours.wait("a first Job", partial(seen.jobs.get, name))
                if outage := next(outages):
                    outage()
                    time.sleep(_OUTAGE_SECONDS)
                proxy.drop()
                proxy.heal()
                disconnects += 1
                fault_at = time.monotonic() + size.seconds_between_faults
            ours.wait(f"{name} to complete", partial(seen.is_complete, name), interval=0.1)
            series.append(_vitals(ours, time.monotonic() - began))
            if faulty:
                say(f"churn, {name}: {series[-1]}")
            rig.client.resource(API_VERSION, KIND).delete(name, namespace)
            nodes.remove(nodes.names[0])
            nodes.add(realistic=True)
    return Churn(rig.setting(repeats=1), size.churn_nodes, disconnects, series)


def _vitals(ours: Controller, seconds: float) -> Vitals:
    # Open descriptors, since a leaked socket whose peer has left is in no table of connections.
    others = 3 + sum(file.fd > 2 for file in ours.process.open_files())
    return Vitals(
        round(seconds, 1),
        round(resident_mb(ours.pid), 2),
        ours.process.num_threads(),
        ours.process.num_fds() - others,
    )
