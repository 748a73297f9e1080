"""The measured processes, seen from outside: contenders and the real controller."""

import http.client
import itertools
import json
import os
import re
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO, Any, Self, TypeVar, cast

import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.rig import BenchmarkError, Rig
from benchmarks.section import Cost

T = TypeVar("T")

COMMAND = str(Path(sys.executable).with_name("daemonsetjob"))
_ROOT = Path(__file__).resolve().parent.parent
_serial = itertools.count(1)


def environment() -> dict[str, str]:
    """Nothing of the user's may change a flag or lead anywhere but to the sandbox."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("DAEMONSETJOB_", "KUBE")) and not name.lower().endswith("_proxy")
    }
    kept.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    return kept | {"KUBECONFIG": os.devnull}


def allocator_settings() -> dict[str, str]:
    """Those of the image."""
    return dict(re.findall(r"^ENV (MALLOC_\w+)=(\S+)$", (_ROOT / "Dockerfile").read_text(), re.M))


class Process:
    """Killed on leaving the block. Its standard error is kept, to explain a failure."""

    def __init__(
        self, rig: Rig, name: str, argv: Sequence[str], env: Mapping[str, str] = {}
    ) -> None:
        self.name = name
        self._rig = rig
        with ExitStack() as resources:
            self._log = Path(resources.enter_context(tempfile.TemporaryDirectory()), "stderr")
            self._profiler = resources.enter_context(ExitStack())
            self.began = time.monotonic()
            with self._log.open("wb") as log:
                self.popen = subprocess.Popen(
                    argv,
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    cwd=_ROOT,
                    env={**environment(), **env},
                )
            resources.enter_context(self.popen)
            resources.callback(self.popen.kill)
            self._resources = resources.pop_all()
        self.pid = self.popen.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def wait(self, goal: str, probe: Callable[[], T | None], interval: float = 0.02) -> T:
        """Like `Rig.wait`, and fails at once if the process ends."""

        def checked() -> T | None:
            if self.popen.poll() is not None:
                raise BenchmarkError(f"its exit code is {self.popen.returncode}")
            return probe()

        try:
            return self._rig.wait(goal, checked, interval)
        except BenchmarkError as error:
            raise self._failure(str(error)) from None

    def cpu(self) -> float:
        """By Linux's clock for that process. /proc counts only in hundredths of a second."""
        return time.clock_gettime(~self.pid << 3 | 2)

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def _failure(self, what: str) -> BenchmarkError:
        tail = self.log().splitlines()[-15:]
        return BenchmarkError("\n".join([f"{self.name}: {what}", *tail]))

    def _start_profiler(self) -> None:
        """py-spy writes its file when the process ends."""
        if self._rig.profile:
            output = self._rig.profile / f"{next(_serial):02}-{self.name}.folded"
            flags = ["--gil", "--nonblocking", "--format=raw", f"--output={output}"]
            argv = ["py-spy", "record", f"--pid={self.pid}", *flags]
            self._profiler.enter_context(subprocess.Popen(argv, stdout=subprocess.DEVNULL))


class Contender(Process):
    """A class from `benchmarks.contenders`, made in a new process. `call` runs its methods."""

    def __init__(self, rig: Rig, name: str, target: str, **arguments: object) -> None:
        argv = [sys.executable, "-m", "benchmarks.contenders", target, json.dumps(arguments)]
        super().__init__(rig, name, argv)

    def __enter__(self) -> Self:
        with ExitStack() as on_error:
            on_error.push(self)
            self.answer()
            self._start_profiler()
            on_error.pop_all()
        return self

    def call(self, method: str, **arguments: object) -> Any:
        self.send(method, **arguments)
        return self.answer()

    def send(self, method: str, **arguments: object) -> None:
        line = json.dumps([method, arguments]) + "\n"
        try:
            cast(IO[bytes], self.popen.stdin).write(line.encode())
        except BrokenPipeError:
            raise self._failure(f"ended before {method}") from None

    def answer(self) -> Any:
        pipe = cast(IO[bytes], self.popen.stdout)
        self.wait("an answer", lambda: select.select([pipe], [], [], 0.2)[0], interval=0)
        if not (line := pipe.readline()):
            raise self._failure("ended without an answer")
        return json.loads(line)


class Controller(Process):
    """`daemonsetjob controller` for one namespace. Entering the block waits until it is ready."""

    start_up: Cost

    def __init__(
        self,
        rig: Rig,
        name: str,
        namespace: str,
        *flags: str,
        kubeconfig: Path | None = None,
        env: Mapping[str, str] = {},
    ) -> None:
        own = [f"--kubeconfig={kubeconfig or rig.sandbox.kubeconfig}", f"--namespace={namespace}"]
        argv = [COMMAND, "controller", *own, "--listen=127.0.0.1:0", "--log-format=json", *flags]
        super().__init__(rig, name, argv, env)
        self.process = psutil.Process(self.pid)

    def __enter__(self) -> Self:
        with ExitStack() as on_error:
            on_error.push(self)
            self._port = self.wait("its port", self._logged_port)
            self.wait("it to be ready", lambda: self._get("/readyz")[0] == 200, interval=0.1)
            self.start_up = Cost(time.monotonic() - self.began, self.cpu())
            self._start_profiler()
            on_error.pop_all()
        return self

    def stopwatch(self) -> Callable[[], Cost]:
        """Returns a function that gives the cost from now until it is called."""
        began, cpu = time.monotonic(), self.cpu()
        return lambda: Cost(time.monotonic() - began, self.cpu() - cpu)

    def activity(self) -> tuple[int, int]:
        """Syncs and writes so far, by its own metrics."""
        syncs = writes = 0
        for family in text_string_to_metric_families(self._get("/metrics")[1]):
            for sample in family.samples:
                if sample.name == "controller_runtime_reconcile_total":
                    syncs += int(sample.value)
                elif sample.name == "rest_client_requests_total":
                    writes += 0 if sample.labels["method"] == "GET" else int(sample.value)
        return syncs, writes

    def _logged_port(self) -> int | None:
        *whole_lines, _ = self.log().split("\n")
        lines = (line for line in whole_lines if "serving probes" in line)
        return next((int(json.loads(line)["port"]) for line in lines), None)

    def _get(self, path: str) -> tuple[int, str]:
        patience = self._rig.size.patience
        with closing(http.client.HTTPConnection("127.0.0.1", self._port, patience)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
