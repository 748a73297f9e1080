"""The manager: what a controller's author sets up and runs."""

import signal
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from datetime import timedelta
from typing import Any, Self, TypeVar, overload

from informers import Informer, InformerFactory
from kubeclient import Client, Object, Selector
from kuberuntime._controller import Controller, Predicate, Source, Watches, Workers, owner_keys
from kuberuntime._election import Elector, LeaderElection
from kuberuntime._errors import ManagerError
from kuberuntime._events import EventRecorder
from kuberuntime._lifecycle import Lifecycle
from kuberuntime._log import log
from kuberuntime._metrics import Metrics
from kuberuntime._probes import ProbeServer, cache_checks, parse_address
from kuberuntime._threads import POLL_SECONDS, join_all, spawn
from workqueue import Clock, RateLimiter, SystemClock, on_stop_signal

T = TypeVar("T")

# Each step of a shutdown has its own bound. This one, on top of the workers', catches the rest.
_LAST_RESORT_SECONDS = 60.0


class Manager:
    """Runs controllers over shared caches, with Events, probes, metrics and leader election.

    `listen` is the HOST:PORT for probes and metrics; without it no port is opened. `namespace`
    confines the informers that `control` makes. With `leader_election`, every write through
    `client` raises NotLeader unless the Lease is held, so give such a manager a client of its
    own. `shutdown_timeout` is how long reconciles under way get to finish, and `idle_timeout`
    how long a watch may be silent before it is reopened. A manager runs once.
    """

    def __init__(
        self,
        client: Client,
        name: str = "controller",
        *,
        listen: str | None = None,
        leader_election: LeaderElection | None = None,
        namespace: str | None = None,
        shutdown_timeout: float = 20.0,
        idle_timeout: float = 120.0,
        clock: Clock | None = None,
    ) -> None:
        self.client = client
        self.name = name
        self.namespace = namespace
        self.clock: Clock = clock or SystemClock()
        self.informers = InformerFactory(
            client, clock=self.clock, idle_timeout=idle_timeout, reads_wait=self._on_worker_thread
        )
        # Events and the Lease have rate limits of their own: a busy controller must not starve
        # the renewal, and Events must not slow the controller.
        self.recorder = EventRecorder(client.fork(qps=20, burst=100), name, clock=self.clock)
        self._elector = None
        if leader_election is not None:
            lease_client = client.fork(qps=20, burst=40, guarded=False)
            self._elector = Elector(lease_client, leader_election, self.clock)
        self._metrics = Metrics(self.informers, client.server)
        self.registry = self._metrics.registry
        self._lifecycle = Lifecycle(
            name, self.informers, self.recorder, self._elector, shutdown_timeout
        )
        self.stopping = self._lifecycle.stopping
        self.port: int | None = None
        self._address = None if listen is None else parse_address(listen)
        self._shutdown_timeout = shutdown_timeout
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._stop_called = threading.Event()

    @overload
    def control(
        self,
        api_version: str,
        kind: str,
        reconcile: Callable[[Object], timedelta | None],
        *,
        transform: None = None,
        name: str | None = None,
        owns: Iterable[Source] = (),
        watches: Iterable[Watches] = (),
        predicate: Callable[[Object, Object], bool] | None = None,
        workers: int = 1,
        label_selector: str | Selector | None = None,
        resync: float | timedelta | None = None,
        limiter: RateLimiter | None = None,
        on_gone: Callable[[str], object] | None = None,
    ) -> Controller[Object]: ...

    @overload
    def control(
        self,
        api_version: str,
        kind: str,
        reconcile: Callable[[T], timedelta | None],
        *,
        transform: Callable[[Object], T],
        name: str | None = None,
        owns: Iterable[Source] = (),
        watches: Iterable[Watches] = (),
        predicate: Callable[[T, T], bool] | None = None,
        workers: int = 1,
        label_selector: str | Selector | None = None,
        resync: float | timedelta | None = None,
        limiter: RateLimiter | None = None,
        on_gone: Callable[[str], object] | None = None,
    ) -> Controller[T]: ...

    def control(
        self,
        api_version: str,
        kind: str,
        reconcile: Callable[[Any], timedelta | None],
        *,
        transform: Callable[[Object], Any] | None = None,
        name: str | None = None,
        owns: Iterable[Source] = (),
        watches: Iterable[Watches] = (),
        predicate: Predicate | None = None,
        workers: int = 1,
        label_selector: str | Selector | None = None,
        resync: float | timedelta | None = None,
        limiter: RateLimiter | None = None,
        on_gone: Callable[[str], object] | None = None,
    ) -> Controller[Any]:
        """Calls `reconcile` with the latest cached object of that kind, whenever it changes.

        Returning None waits for the next change, a timedelta looks again then, and raising backs
        off, except for TerminalError. For an object that left the cache, `on_gone(key)` is called
        instead. `predicate(old, new)` filters the kind's updates, but not resyncs. A change to a
        child of a kind in `owns` reconciles its controlling owner; `watches` is the general form.
        What a `transform` returns needs the object's `key` as an attribute. `name` labels metrics
        and logs, and defaults to the kind in lower case.
        """
        name = name or kind.lower()
        if workers < 1:
            raise ValueError(f"workers must be at least 1, got {workers}")
        with self._lock:
            if self._thread is not None:
                raise ManagerError("add controllers before the manager starts")
            if any(existing.name == name for existing in self._lifecycle.controllers):
                raise ValueError(f"there is a controller called {name!r}; pass another name=")
            informer: Informer[Any] = self.informers.informer(
                api_version,
                kind,
                namespace=self.namespace,
                label_selector=label_selector,
                transform=transform,
                resync=resync,
            )
            inputs = [
                Watches(informer, lambda obj: (obj.key,), predicate=predicate),
                *(Watches(child, owner_keys(informer, api_version, kind)) for child in owns),
                *watches,
            ]
            running = Workers(
                name,
                informer,
                reconcile,
                sources=[(self._informer_for(each.source), each) for each in inputs],
                count=workers,
                on_gone=on_gone,
                limiter=limiter,
                clock=self.clock,
                metrics=self._metrics,
                stopping=self.stopping,
            )
            self._lifecycle.controllers.append(running)
        return Controller(name, informer, running.queue)

    def on_stop(self, callback: Callable[[], object]) -> None:
        """Calls `callback` after the workers have stopped, before the Lease is released.

        Callbacks run in reverse order of registration, and get 10 seconds each.
        """
        self._lifecycle.stop_callbacks.append(callback)

    def run(self) -> None:
        """Starts, and blocks until SIGTERM, SIGINT or `stop`. A second signal exits at once.

        Raises ManagerError, such as LeadershipLost, if the manager ended for another reason or
        did not stop cleanly. The previous signal handlers are back when it returns.
        """
        received: list[int] = []
        with on_stop_signal(received.append), self:
            while not received and not self.stopping.wait(POLL_SECONDS):
                pass
            if received:
                log.info("received a signal", signal=signal.Signals(received[0]).name)

    def start(self) -> None:
        """Starts in the background and returns. Leaves signals alone.

        If the Lease is lost the manager halts by itself: `failure` is set, /livez fails, and
        `wait` and the end of a `with` block raise. `stop` must still be called.
        """
        with self._lock, ExitStack() as cleanup:
            if self._thread is not None:
                raise ManagerError("a manager runs once; make a new one")
            if self._address is not None:
                server = ProbeServer(
                    self._address,
                    ready=lambda: cache_checks(self.informers.informers),
                    live=self._lifecycle.liveness,
                    registry=self.registry,
                )
                cleanup.callback(server.stop)
                self.port = server.port
                log.info("serving probes and metrics", host=self._address[0], port=self.port)
            cleanup.callback(self.client.add_observer(self._metrics.observe_request))
            if (elector := self._elector) is not None:
                self._metrics.leader.labels(elector.config.name).set_function(
                    lambda: elector.is_leader
                )
                remove_guard = self.client.add_write_guard(elector.check)
                # A worker that was given up on must stay unable to write.
                cleanup.callback(lambda: self._lifecycle.abandoned_workers or remove_guard())
            self.informers.start()
            held = cleanup.pop_all()
            self._thread = spawn(f"{self.name}-manager", lambda: self._supervise(held))

    def stop(self) -> None:
        """Stops the workers, releases the Lease, stops the caches, and returns when that is done.

        Safe at any time, from any thread, any number of times. Called from a reconcile function,
        it only begins the shutdown.
        """
        self._stop_called.set()
        self.stopping.cancel()
        with self._lock:
            thread = self._thread
        if thread is None:
            for controller in self._lifecycle.controllers:
                controller.queue.shut_down()
            return
        if self._on_worker_thread():
            return
        if join_all([thread], self._shutdown_timeout + _LAST_RESORT_SECONDS):
            self._lifecycle.failure = self.failure or ManagerError("the shutdown did not finish")

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until the manager has halted, and raises its `failure`. False on a timeout."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while not self._lifecycle.halted.wait(POLL_SECONDS):
            if deadline is not None and time.monotonic() >= deadline:
                return False
        if self.failure is not None:
            raise self.failure
        return True

    def wait_for_sync(self, timeout: float = 30.0) -> None:
        """Waits until every cache has synced. Raises, naming the informer and its last error."""
        self.informers.wait_for_sync(timeout)

    @property
    def failure(self) -> ManagerError | None:
        """Why the manager halted or failed to stop cleanly, if it did."""
        return self._lifecycle.failure

    @property
    def is_leader(self) -> bool:
        """Whether this process may write now. Always true without leader election."""
        return self._elector is None or self._elector.is_leader

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.stop()
        if error_type is None and self.failure is not None:
            raise self.failure

    def _on_worker_thread(self) -> bool:
        return any(controller.on_worker_thread for controller in self._lifecycle.controllers)

    def _supervise(self, held: ExitStack) -> None:
        with held:
            self._lifecycle.run()
            # After a failure, /livez keeps saying so and writes stay refused.
            self._stop_called.wait()

    def _informer_for(self, source: Source) -> Informer[Any]:
        if isinstance(source, tuple) and len(source) == 2:
            return self.informers.informer(*source, namespace=self.namespace)
        if isinstance(source, Informer) and any(source is own for own in self.informers.informers):
            return source
        raise ValueError(
            f"expected (api_version, kind) or an informer of manager.informers, got {source!r}"
        )
