"""The manager: what a controller's author sets up and runs."""

import asyncio
import signal
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from informers import InformerFactory
from kubeclient import Client
from kuberuntime._election import Elector, LeaderElection
from kuberuntime._errors import ManagerError
from kuberuntime._events import EventRecorder
from kuberuntime._flags import building
from kuberuntime._lifecycle import Lifecycle
from kuberuntime._log import log
from kuberuntime._loop import EventLoop
from kuberuntime._metrics import WebhookMetrics
from kuberuntime._operator.names import Names
from kuberuntime._probes import Checks, ProbeServer, cache_checks, user_checks
from kuberuntime._reconciling.wanted import Child, Owner
from kuberuntime._runtime import Runtime
from kuberuntime._server import parse_address
from kuberuntime._threads import POLL_SECONDS, join_all, spawn
from kuberuntime._webhook_wiring import WebhookWiring
from kuberuntime._webhooks import WebhookServer
from workqueue import Clock, SystemClock, on_stop_signal

# Each step of a shutdown has its own bound. This one, on top of the workers', catches the rest.
_LAST_RESORT_SECONDS = 60.0


class Manager(WebhookWiring):
    """Runs controllers over shared caches, with Events, probes, metrics and leader election.

    `listen` is the HOST:PORT for probes and metrics; without it no port is opened. `namespace`,
    one or several, confines the informers that `control` makes and the webhooks' configurations.
    With `leader_election`, every write through `client` raises NotLeader unless the Lease is
    held, so give such a manager a client of its own. `webhooks` is where `mutate` and `validate`
    are served. `shutdown_timeout` is how long reconciles under way get to finish, and
    `idle_timeout` how long a watch may be silent before it is reopened. A busy watch is read
    every `gather` seconds: longer saves CPU, and delays reconciles. A manager runs once.
    """

    def __init__(
        self,
        client: Client,
        name: str = "controller",
        *,
        listen: str | None = None,
        leader_election: LeaderElection | None = None,
        namespace: str | Iterable[str] | None = None,
        webhooks: WebhookServer | None = None,
        shutdown_timeout: float = 20.0,
        idle_timeout: float = 120.0,
        gather: float = 0.005,
        clock: Clock | None = None,
    ) -> None:
        if flags := building.get():
            listen = flags.listen or listen or flags.default_listen
            namespace = flags.namespaces or namespace
            webhooks = flags.webhook_server(webhooks)
            clock = flags.clock or clock
            if flags.leader_elect and leader_election is None:
                leader_election = LeaderElection(client.namespace, name)
        self._serves_webhooks = not flags or flags.serves_webhooks
        self.clock: Clock = clock or SystemClock()
        runtime = Runtime(self.clock, EventLoop(name))
        informers = InformerFactory(
            client,
            clock=self.clock,
            idle_timeout=idle_timeout,
            gather=gather,
            reads_wait=runtime.reads_wait,
            run_async=runtime.loop.submit,
            field_manager=name,
        )
        # Events and the Lease have rate limits of their own: a busy controller must not starve
        # the renewal, and Events must not slow the controller.
        recorder = EventRecorder(client.fork(qps=20, burst=100), name, clock=self.clock)
        namespaces = _read_namespaces(namespace)
        super().__init__(client, name, namespaces, informers, recorder, runtime, webhooks)
        self.aio = AsyncManager(self)
        self._elector = None
        if leader_election is not None:
            lease_client = client.fork(qps=20, burst=40, guarded=False)
            self._elector = Elector(lease_client, leader_election, self.clock)
        self.registry = self._metrics.registry
        self._webhook_metrics = None if webhooks is None else WebhookMetrics(self.registry)
        self._lifecycle = Lifecycle(
            name, self._parts, runtime, informers, self.recorder, self._elector, shutdown_timeout
        )
        self.stopping = runtime.stopping
        self.port: int | None = None
        self.webhook_port: int | None = None
        self._address = None if listen is None else parse_address(listen)
        self._shutdown_timeout = shutdown_timeout
        self._stop_called = threading.Event()

    def apply_children(
        self, owner: Owner, children: Iterable[Child], create_only: Iterable[Child] = ()
    ) -> list[Any]:
        """Makes the owner's children of the `owns` kinds be exactly these, and returns `children`.

        Each result is the live object: an instance of the child's class, or else an `Object`. Those
        in `create_only` are made once and then kept as they are. A child that an earlier call made
        and that is now left out is deleted. With nothing to change, no request is made.

        An object that has a child's name and is not the owner's raises `AlreadyExists`. That, like
        any refusal, gives the owner an Event, and nothing is deleted.
        """
        if self._runtime.loop.is_current:
            raise RuntimeError("in an async def, use `await manager.aio.apply_children(...)`")
        keeper = self._parts.controllers.children_of(owner.api_version, owner.kind)
        return keeper.apply(owner, children, create_only)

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

    async def serve(self) -> None:
        """Like `run`, with every `async def` on the caller's event loop. Leaves signals alone.

        Cancelling it begins the same orderly stop as `stop`, and it ends only when that has.
        Cancelling it again cancels the reconciles that the stop is waiting for.
        """
        self._start(asyncio.get_running_loop())
        stopped: Future[None] = Future()

        def stop_when_asked() -> None:
            self.stopping.wait()
            try:
                self.stop()
            finally:
                stopped.set_result(None)

        stopper = spawn(f"{self.name}-serve", stop_when_asked)
        waiting, cancellation = asyncio.wrap_future(stopped), None
        # The coroutines that the stop waits for need this loop, so it must not end before them.
        while not waiting.done():
            try:
                await asyncio.shield(waiting)
            except asyncio.CancelledError as error:
                if cancellation is not None:
                    self._runtime.aborting.cancel()
                self.stopping.cancel()
                cancellation = error
        join_all([stopper])
        if (outcome := cancellation or self.failure) is not None:
            raise outcome

    def start(self) -> None:
        """Starts in the background and returns. Leaves signals alone.

        If the Lease is lost the manager halts by itself: `failure` is set, /livez fails, and
        `wait` and the end of a `with` block raise. `stop` must still be called.
        """
        self._start(None)

    def stop(self) -> None:
        """Stops the workers, releases the Lease, stops the caches, and returns when that is done.

        Safe at any time, from any thread, any number of times. Called from a reconcile function, a
        task, a webhook or the manager's event loop, it only begins the shutdown.
        """
        self._stop_called.set()
        self.stopping.cancel()
        with self._lock:
            thread = self._thread
        if thread is None:
            for controller in self._parts.controllers:
                controller.turns.queue.shut_down()
            return
        if self._runtime.is_inside() or self._runtime.loop.is_current:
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

    def _start(self, loop: asyncio.AbstractEventLoop | None) -> None:
        if building.get():
            raise ManagerError("the function must return its manager, and not start it")
        with self._lock, ExitStack() as cleanup:
            if self._thread is not None:
                raise ManagerError("a manager runs once; make a new one")
            self._runtime.loop.use(loop)
            if (elector := self._elector) is not None:
                self._metrics.leader.labels(elector.config.name).set_function(
                    lambda: elector.is_leader
                )
                remove_guard = self.client.add_write_guard(elector.check)
                # A worker that was given up on must stay unable to write.
                cleanup.callback(lambda: self._lifecycle.may_still_write or remove_guard())
            cleanup.callback(self.client.add_observer(self._metrics.observe_request))
            cleanup.callback(self.client.add_write_observer(self._parts.controllers.observe_write))
            # Before the probes, so that a process that is ready answers reviews.
            stop_webhooks = self._serve_webhooks()
            cleanup.callback(stop_webhooks)
            if self._address is not None:
                server = ProbeServer(
                    self._address,
                    ready=self._readiness,
                    live=self._lifecycle.liveness,
                    registry=self.registry,
                )
                cleanup.callback(server.stop)
                self.port = server.port
                log.info("serving probes and metrics", host=self._address[0], port=self.port)
            self.informers.start()
            held = cleanup.pop_all()

            def supervise() -> None:
                with held:
                    self._lifecycle.run(stop_webhooks)
                    # After a failure, /livez keeps saying so and writes stay refused.
                    self._stop_called.wait()

            self._thread = spawn(f"{self.name}-manager", supervise)

    def _serve_webhooks(self) -> Callable[[], None]:
        """Returns how to stop."""
        config, metrics, parts = self._webhook_server, self._webhook_metrics, self._parts
        if config is None or metrics is None or not self._serves_webhooks:
            return lambda: None
        from kuberuntime._certificate import Certificate
        from kuberuntime._webhook_server import ReviewServer, routes_for

        routes = routes_for(parts.webhooks, parts.conversions)
        if not (routes or config.cert_dir):
            return lambda: None
        with ExitStack() as stack:
            if config.cert_dir is not None:
                tls = Certificate(Path(config.cert_dir), metrics).context
            else:
                from kuberuntime._operator.own_certificate import OwnCertificate

                client = self.client.fork(qps=5, burst=20, guarded=False)
                own = OwnCertificate(client, Names(self.name, client.namespace), parts, self.clock)
                tls = stack.enter_context(own).context
            server = ReviewServer(config.listen, routes, tls, self._runtime, metrics)
            stack.callback(server.stop)
            self.webhook_port = server.port
            log.info("serving webhooks", port=server.port, paths=list(routes))
            return stack.pop_all().close

    def _readiness(self) -> Checks:
        own = user_checks(self._parts.ready_checks, self._runtime.loop)
        caches = cache_checks(self.informers.informers)
        return {name: caches.get(name) or own.get(name) for name in (*caches, *own)}


class AsyncManager:
    """`manager.aio`, for an `async def`."""

    def __init__(self, manager: Manager) -> None:
        self._manager = manager

    async def apply_children(
        self, owner: Owner, children: Iterable[Child], create_only: Iterable[Child] = ()
    ) -> list[Any]:
        """As `Manager.apply_children`, on a thread."""
        manager, arguments = self._manager, (owner, children, create_only)
        live: list[Any] = await manager._runtime.loop.to_thread(manager.apply_children, *arguments)
        return live


def _read_namespaces(namespace: str | Iterable[str] | None) -> frozenset[str] | None:
    if namespace is None or namespace == "":
        return None
    given = [namespace] if isinstance(namespace, str) else list(namespace)
    if given and all(isinstance(each, str) and each for each in given):
        return frozenset(given)
    # Taking an empty list for "all" would widen a mistake to the whole cluster.
    raise ValueError(f"namespace must be a name, several names, or None for all; got {given}")
