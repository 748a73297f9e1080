"""Runs the command: in this process, as a process to its end, or as one in the background."""

import http.client
import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import structlog
from typer.testing import CliRunner

from daemonsetjob.main import app
from tests.support.waiting import eventually

BIN = Path(sys.executable).parent
COMMAND = BIN / "daemonsetjob"
_TERMINAL_VARIABLES = ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE", "COLUMNS")


def _overrides(kubeconfig, env):
    """No test may reach the developer's own cluster, or depend on their settings. None unsets."""
    unset = [
        name
        for name in os.environ
        if name.startswith(("DAEMONSETJOB_", "KUBERNETES_SERVICE_", *_TERMINAL_VARIABLES))
        and not name.startswith("DAEMONSETJOB_SANDBOX_")
    ]
    own = {"KUBECONFIG": kubeconfig or "/nonexistent/kubeconfig", **(env or {})}
    return dict.fromkeys(unset) | {k: None if v is None else str(v) for k, v in own.items()}


def environment(kubeconfig=None, env=None):
    merged = os.environ | _overrides(kubeconfig, env)
    return {name: value for name, value in merged.items() if value is not None}


def invoke(*args, kubeconfig=None, env=None, input=None):
    """Runs it in this process, which saves a second. Returns a CompletedProcess."""
    logging = structlog.get_config() if structlog.is_configured() else None
    if logging is not None:
        # `capture_logs` leaves the defaults configured, and those print every thread's debug lines
        # into the command's standard output.
        structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))
    try:
        result = CliRunner().invoke(
            app,
            [str(arg) for arg in args],
            input=input,
            env=_overrides(kubeconfig, env),
            prog_name="daemonsetjob",
            catch_exceptions=False,
        )
    finally:
        if logging is None:
            structlog.reset_defaults()
        else:
            structlog.configure(**logging)
    return subprocess.CompletedProcess(args, result.exit_code, result.stdout, result.stderr)


def run(*args, kubeconfig=None, env=None, input="", command=COMMAND, cwd=None, timeout=240):
    """Runs the real program to its end. Returns a CompletedProcess."""
    return subprocess.run(
        [command, *map(str, args)],
        input=input,
        capture_output=True,
        encoding="utf-8",
        env=environment(kubeconfig, env),
        cwd=cwd,
        timeout=timeout,
    )


class Background:
    """A running command. Its output goes to files, so it never blocks on a full pipe."""

    def __init__(self, argv, env, folder, cwd=None):
        self._out, self._err = Path(folder, "stdout"), Path(folder, "stderr")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=env, cwd=cwd
            )
        self.pid = self.process.pid

    @property
    def stdout(self):
        return self._out.read_text(encoding="utf-8", errors="replace")

    @property
    def stderr(self):
        return self._err.read_text(encoding="utf-8", errors="replace")

    def until(self, probe, timeout=120):
        """Like `eventually`, but fails at once if the process ends first."""

        def reached():
            ended = self.process.poll() is not None
            value = probe()
            if ended and not value:
                raise RuntimeError(f"it exited with {self.process.returncode}: {self.stderr}")
            return value

        return eventually(reached, timeout)

    def expect(self, text, timeout=120):
        self.until(lambda: text in self.stdout or text in self.stderr, timeout)

    def wait(self, timeout=120):
        """Returns the exit code."""
        return self.process.wait(timeout)

    def stop(self, number=signal.SIGTERM, timeout=120):
        """Returns the exit code."""
        self.process.send_signal(number)
        return self.wait(timeout)

    def kill(self):
        self.process.kill()
        self.process.wait()


class ControllerProcess(Background):
    @property
    def log(self):
        """The JSON log records so far."""
        *whole, _ = self.stderr.split("\n")
        return [json.loads(line) for line in whole if line.startswith("{")]

    def logged(self, event):
        return [record for record in self.log if event in record["event"]]

    @property
    def port(self):
        return self.until(lambda: self.logged("serving probes"))[0]["port"]

    def get(self, path):
        """Returns the status code and the text of a probe or of /metrics."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def wait_until_ready(self):
        self.until(lambda: self.get("/healthz")[0] == 200)


@contextmanager
def background(*args, kubeconfig=None, env=None, command=COMMAND, cwd=None, kind=Background):
    """Kills the process at the end of the block, if it still runs, and prints its stderr."""
    with tempfile.TemporaryDirectory(prefix="command-") as folder:
        started = kind([command, *map(str, args)], environment(kubeconfig, env), folder, cwd)
        try:
            yield started
        finally:
            started.kill()
            with suppress(OSError):
                print(started.stderr, file=sys.stderr)


@contextmanager
def controller_process(kubeconfig, *args, ready=True, **options):
    """Runs `daemonsetjob controller` on a free loopback port.

    On a shared sandbox, pass `--namespace`: it would otherwise work on other tests' objects.
    """
    flags = ["controller", "--listen=127.0.0.1:0", "--log-format=json", *args]
    with background(*flags, kubeconfig=kubeconfig, kind=ControllerProcess, **options) as started:
        if ready:
            started.wait_until_ready()
        yield started
