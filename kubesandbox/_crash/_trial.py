"""One trial, from its fresh namespace to its verdict."""

import contextvars
import os
import tempfile
import textwrap
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kubeclient import Client

from .._sandbox import Sandbox
from . import _cleanup
from ._controller import Controller, CrashLoop
from ._faults import Trial
from ._plan import Observed
from ._process import Process
from ._proxy import TrialProxy
from ._writes import WriteLog

Arguments = Sequence[str | os.PathLike[str]]
Step = Callable[[Client, str], object]
Fixture = Callable[[Client, str], AbstractContextManager[object]]

_CHECK_INTERVAL = 0.1
_OUTPUT_LINES = 20
_OUTPUT_BYTES = 1 << 16


@dataclass(frozen=True)
class Setup:
    """The arguments of `crash_test` that all of its trials share."""

    sandbox: Sandbox
    command: Callable[[str], Arguments]
    scenario: Step
    check: Step
    fixture: Fixture | None
    env: Mapping[str, str]
    cwd: str | os.PathLike[str] | None
    quiet: float
    timeout: float
    check_timeout: float


class _Failure(Exception):
    """The message is a sentence. The cause, if any, is what the user's function raised."""


def run_trial(setup: Setup, trial: Trial | None) -> Observed:
    """Raises an AssertionError that tells the whole story, if the trial fails."""
    __tracebackhide__ = True
    sandbox = setup.sandbox
    with ExitStack() as stack:
        client = stack.enter_context(sandbox.client())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="crash-test-")))
        output = stack.enter_context((folder / "output").open("ab"))
        namespace = sandbox.create_namespace(f"crash-{os.urandom(4).hex()}")
        stack.callback(sandbox.delete_namespace, namespace)
        writes = WriteLog(namespace, _cleanup.terminating_namespaces(client))
        proxy = stack.enter_context(TrialProxy(sandbox, writes, trial, lambda: controller.kill()))
        stack.callback(_cleanup.remove_created, client, namespace, proxy.created)
        stack.callback(_cleanup.empty_namespace, client, namespace, proxy.requests)
        stack.callback(lambda: _cleanup.expire_leases(client, proxy.forget_process()))
        if setup.fixture:
            stack.enter_context(setup.fixture(client, namespace))
        # The user's functions have a client of their own, since closing it is what stops them.
        users = stack.enter_context(sandbox.client())
        stack.callback(proxy.close)
        kubeconfig = sandbox.write_kubeconfig(server=proxy.server, namespace=namespace)
        stack.callback(kubeconfig.unlink)
        env = _environment(setup.env, kubeconfig, folder)
        start = partial(Process, setup.command(namespace), env, setup.cwd, output)
        controller: Controller = Controller(start, proxy, client, setup.quiet)
        stack.enter_context(closing(controller))
        try:
            _play(setup, controller, proxy, users, namespace)
        except (_Failure, CrashLoop) as failure:
            text = _report(failure, trial, proxy, _tail(folder / "output", sandbox.token))
            raise AssertionError(text.replace(sandbox.token, "[token]")) from failure.__cause__
        watched = any(each.verb == "watch" for each in proxy.requests)
        return Observed(list(writes.stored), proxy.injected, watched)


def _play(
    setup: Setup, controller: Controller, proxy: TrialProxy, client: Client, namespace: str
) -> None:
    def wait(reached: Callable[[], bool], deadline: float, complaint: Callable[[], str]) -> None:
        while not reached():
            if time.monotonic() > deadline:
                raise _Failure(f"{complaint()} within {setup.timeout:g} s.")
            controller.tick()

    def not_quiet() -> str:
        if proxy.is_in_use:
            return "The controller did not go quiet"
        return "The command, which must use KUBECONFIG, did not ask for any resource"

    def call(name: str, step: Step) -> BaseException | None:
        running = _Call(name, partial(step, client, namespace))
        deadline = time.monotonic() + setup.timeout
        wait(running.is_done, deadline, lambda: f"The {name} did not return")
        if isinstance(running.error, KeyboardInterrupt):
            raise running.error
        return running.error

    wait(controller.has_started, time.monotonic() + setup.timeout, not_quiet)
    if error := call("scenario", setup.scenario):
        raise _Failure("The scenario failed.") from error
    controller.expect_work()
    wait(controller.is_quiet, time.monotonic() + setup.timeout, not_quiet)

    check_by = time.monotonic() + setup.check_timeout
    quiet_by = check_by + setup.timeout
    while True:
        activity = proxy.activity
        error = call("check", setup.check)
        # A verdict holds only if the controller stayed quiet while it was reached.
        if proxy.is_unchanged_since(activity):
            if error is None:
                return
            if time.monotonic() >= check_by:
                raise _Failure("The check failed.") from error
        elif time.monotonic() > quiet_by:
            raise _Failure(f"The controller did not stay quiet for a check in {setup.timeout:g} s.")
        again_at = time.monotonic() + _CHECK_INTERVAL
        while time.monotonic() < again_at:
            controller.tick()
        wait(controller.is_quiet, quiet_by, not_quiet)


class _Call:
    """A user's function on a thread, so that the controller is restarted while it blocks."""

    def __init__(self, name: str, function: Callable[[], object]) -> None:
        self.error: BaseException | None = None
        self._thread = threading.Thread(
            target=contextvars.copy_context().run,
            args=[self._run, function],
            name=f"crash-test-{name}",
            daemon=True,
        )
        self._thread.start()

    def is_done(self) -> bool:
        return not self._thread.is_alive()

    def _run(self, function: Callable[[], object]) -> None:
        try:
            if function() is False:
                raise AssertionError("it returned False")
        except BaseException as error:  # pytest's own failures are not Exceptions.
            self.error = error


def _environment(extra: Mapping[str, str], kubeconfig: Path, folder: Path) -> dict[str, str]:
    """Leaves out what would lead the command around the proxy, or to another cluster."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.lower().endswith("_proxy") and not name.startswith("KUBERNETES_")
    }
    defaults = {"KUBECACHEDIR": str(folder / "cache"), "KUBERC": "off", "PYTHONUNBUFFERED": "1"}
    return {**inherited, **defaults, **extra, "KUBECONFIG": str(kubeconfig)}


def _tail(path: Path, token: str) -> str:
    with path.open("rb") as file:
        start = file.seek(max(0, path.stat().st_size - _OUTPUT_BYTES))
        text = file.read().decode(errors="replace").replace(token, "[token]")
    # Cutting could leave a part of the token, so it is replaced first and the cut one dropped.
    lines = text[len(token) if start else 0 :].splitlines()[-_OUTPUT_LINES:]
    return "\n".join(f"    {line[:400]}" for line in lines) or "    (none)"


def _report(failure: Exception, trial: Trial | None, proxy: TrialProxy, output: str) -> str:
    if trial and proxy.injected:
        parts = [f"{failure} In this trial, {trial.in_words()}."]
    else:
        parts = [f"{failure} No fault had been injected."]
    if failure.__cause__:
        cause = "".join(traceback.format_exception_only(failure.__cause__)).rstrip()
        parts.append(textwrap.indent(cause, "    "))
    parts.append(f"The controller's requests, without polling:\n{proxy.history.excerpt()}")
    parts.append(f"The end of its output:\n{output}")
    if trial and proxy.injected:
        parts.append(f'To repeat only this trial, pass only="{trial}".')
    return "\n\n".join(parts)
