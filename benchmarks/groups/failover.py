"""Two replicas in mid-rollout: from a signal to the leader until the standby's first write."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from msgspec import Struct

from benchmarks.processes import Controller
from benchmarks.rig import Rig, say
from benchmarks.section import Figure, Section, medians, wrap
from benchmarks.targets import Target, at_most
from benchmarks.witness import Sighting, Witness, sighting
from kubeclient import Object
from kubesandbox import Outcome, SimulatedNodes

_NAME = "rollout"
_MAX_PARALLEL = "2%"
_HEAD_START = 0.05  # The share of the nodes that is done before the first signal.
_SIGTERM_SECONDS = 3


class Takeover(Struct):
    """Seconds from the signal."""

    lease: float
    first_write: float


class Takeovers(Struct):
    nodes: int
    signal: str
    samples: list[Takeover]


class Failover(Section):
    lease_duration: float
    retry_period: float
    takeovers: list[Takeovers]

    def title(self) -> str:
        return "Failover"

    def paragraphs(self) -> Iterator[str]:
        yield wrap(
            "Two replicas run a rollout with `maxParallel: 2%`, and the leader is signalled just "
            "after it creates a Job. The time runs until the standby's first write is stored. "
            f"The Lease lasts {self.lease_duration:g} s, with a retry every "
            f"{self.retry_period:g} s. SIGKILL is sent only once."
        )

    def targets(self) -> Iterator[Target]:
        expiry = self.lease_duration + self.retry_period
        for each in self.takeovers:
            work = f"{each.signal}, {each.nodes:,} nodes"
            bound = _SIGTERM_SECONDS if each.signal == "SIGTERM" else expiry
            yield at_most(work, bound, medians(each.samples).first_write, " s")

    def figures(self) -> Iterator[Figure]:
        most = max(each.nodes for each in self.takeovers)
        times = (
            f"{medians(each.samples).first_write:.1f} s after {each.signal}"
            for each in self.takeovers
            if each.nodes == most
        )
        yield Figure(f"A standby takes over {most:,} nodes", ", ".join(times))


def measure(rig: Rig) -> Failover:
    rig.run_kubernetes_controllers(True)
    takeovers = []
    with rig.nodes("failover") as nodes:
        for count in rig.size.failover_nodes:
            say(f"growing the fleet to {count:,} nodes")
            nodes.add(count - len(nodes.names), realistic=True)
            with ExitStack() as stack:
                pair = _Pair(rig, nodes, stack)
                for sent, repeats in ((signal.SIGTERM, rig.repeats), (signal.SIGKILL, 1)):
                    samples = [pair.fail_over(sent) for _ in range(repeats)]
                    takeovers.append(Takeovers(count, sent.name, samples))
    duration, _, retry = rig.size.lease
    return Failover(rig.setting(), duration, retry, takeovers)


class _Pair:
    """A leader at work. Pods are held while a standby starts, so the rollout cannot end early."""

    def __init__(self, rig: Rig, nodes: SimulatedNodes, stack: ExitStack) -> None:
        self._rig, self._nodes, self._stack = rig, nodes, stack
        self._namespace = namespace = rig.namespace()
        self._terms: dict[str, Sighting] = {}  # When each holder of the Lease first appeared.
        self._seen = seen = Witness(rig, namespace)
        leases = seen.factory.informer("coordination.k8s.io/v1", "Lease", namespace=namespace)
        leases.add_handler(on_add=self._on_lease, on_update=lambda _, new: self._on_lease(new))
        stack.enter_context(seen)
        self._leader = self._start_replica()
        rig.create_daemonsetjob(namespace, _NAME, nodes.labels, maxParallel=_MAX_PARALLEL)
        head_start = max(1, int(_HEAD_START * len(nodes.names)))
        self._run_until(self._leader, "a head start", lambda: len(seen.jobs[_NAME]) >= head_start)

    def fail_over(self, sent: signal.Signals) -> Takeover:
        self._nodes.behaviour = lambda _: Outcome(seconds=None)
        standby = self._start_replica()
        jobs, updates = self._seen.jobs[_NAME], self._seen.updates[_NAME]
        known = len(jobs)
        self._run_until(self._leader, "a new Job", lambda: len(jobs) > known)
        term = self._leader.wait("its Lease", lambda: len(self._terms))

        def takeover() -> Takeover | None:
            if len(terms := list(self._terms.values())) <= term:
                return None
            lease = terms[term]
            writes = [each.time for each in (*jobs, *updates) if each.version > lease.version]
            return Takeover(lease.time - began, min(writes) - began) if writes else None

        began = time.monotonic()
        self._leader.popen.send_signal(sent)
        self._run_until(standby, "its first write", takeover)
        result = standby.wait("its first write", takeover)
        self._leader = standby
        say(f"{sent.name}: the Lease after {result.lease:.2f} s, a write {result.first_write:.2f}")
        return result

    def _run_until(self, replica: Controller, goal: str, reached: Callable[[], object]) -> None:
        def step() -> object:
            self._nodes.finish()  # Each time, for a Pod that was being held at the switch.
            return reached()

        self._nodes.behaviour = lambda _: Outcome()
        replica.wait(goal, step)

    def _start_replica(self) -> Controller:
        duration, deadline, retry = self._rig.size.lease
        flags = [
            "--leader-elect",
            f"--leader-elect-namespace={self._namespace}",
            f"--leader-elect-lease-duration={duration}",
            f"--leader-elect-renew-deadline={deadline}",
            f"--leader-elect-retry-period={retry}",
        ]
        return self._stack.enter_context(Controller(self._rig, "replica", self._namespace, *flags))

    def _on_lease(self, lease: Object) -> None:
        if holder := lease["spec"].get("holderIdentity"):
            self._terms.setdefault(holder, sighting(lease))
