"""What every group needs: the sandbox, the size, and ways to wait and to report progress."""

import os
import platform
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from datetime import UTC, datetime
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import psutil

from api import API_VERSION, KIND
from api.crd import definitions
from benchmarks.section import Setting
from benchmarks.sizes import SIZES
from kubeclient import Client, Object
from kubesandbox import Sandbox, SimulatedNodes

T = TypeVar("T")

_BEGAN = time.monotonic()


class BenchmarkError(Exception):
    """A measurement could not be taken."""


def say(text: str) -> None:
    minutes, seconds = divmod(int(time.monotonic() - _BEGAN), 60)
    print(f"[{minutes:02}:{seconds:02}] {text}", file=sys.stderr, flush=True)


class Rig(ExitStack):
    """The sandbox starts on first use, and stops with the rig."""

    def __init__(self, size: str, repeats: int | None, profile: Path | None) -> None:
        super().__init__()
        self._size_name = size
        self.size = SIZES[size]
        self.repeats = repeats or self.size.repeats
        self.profile = profile
        self._controllers_run = True

    @cached_property
    def sandbox(self) -> Sandbox:
        return self.enter_context(Sandbox(manifests=definitions()))

    @cached_property
    def client(self) -> Client:
        return self.enter_context(self.sandbox.client(timeout=self.size.patience))

    def another(self) -> AbstractContextManager["Rig"]:
        """A rig with a fresh sandbox, unless all groups share this one."""
        if self.size.shares_sandbox:
            return nullcontext(self)
        return Rig(self._size_name, self.repeats, self.profile)

    def run_kubernetes_controllers(self, wanted: bool) -> None:
        """Starts or stops kube-controller-manager and kube-scheduler."""
        if wanted != self._controllers_run:
            plane = self.sandbox._plane
            (plane.start_controllers if wanted else plane.stop_controllers)()
            self._controllers_run = wanted

    def namespace(self) -> str:
        name = f"bench-{uuid.uuid4().hex[:8]}"
        if self._controllers_run:
            return self.sandbox.create_namespace(name)
        self.client.resource("v1", "Namespace").create({"metadata": {"name": name}})
        self.client.resource("v1", "ServiceAccount").create({"metadata": {"name": "default"}}, name)
        return name

    def delete_all(self, group_path: str, namespace: str, plural: str) -> None:
        at_once = {"propagationPolicy": "Background", "gracePeriodSeconds": "0"}
        path = f"{group_path}/namespaces/{namespace}/{plural}"
        self.client.request("DELETE", path, query=at_once)

    @contextmanager
    def nodes(self, prefix: str) -> Iterator[SimulatedNodes]:
        nodes = SimulatedNodes(self.sandbox, prefix=prefix, labels={"benchmark": prefix})
        try:
            yield nodes
        finally:
            nodes.close(remove=False)

    def create_daemonsetjob(
        self, namespace: str, name: str, node_labels: dict[str, str], **spec: object
    ) -> Object:
        container = {"name": "main", "image": "busybox:1.37", "command": ["true"]}
        template: dict[str, Any] = {"spec": {"template": {"spec": {"containers": [container]}}}}
        spec |= {"jobTemplate": template, "nodeSelector": {"matchLabels": node_labels}}
        body = {"metadata": {"name": name}, "spec": spec}
        return self.client.resource(API_VERSION, KIND).create(body, namespace)

    def wait(self, goal: str, probe: Callable[[], T | None], interval: float = 0.02) -> T:
        """Returns the first true value of `probe`."""
        deadline = time.monotonic() + self.size.patience
        while not (value := probe()):
            if time.monotonic() > deadline:
                raise BenchmarkError(f"waited {self.size.patience:.0f} s for {goal}")
            time.sleep(interval)
        return value

    def setting(self, *packages: str, repeats: int | None = None, cluster: bool = True) -> Setting:
        software = [
            f"Python {platform.python_version()}",
            *([f"Kubernetes {self.sandbox.kubernetes}"] if cluster else []),
            *(f"`{name}` {metadata.version(name)}" for name in packages),
        ]
        return Setting(
            date=datetime.now(UTC).date().isoformat(),
            size=self._size_name,
            repeats=repeats or self.repeats,
            hardware=_hardware(),
            software=", ".join(software),
        )


def _hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores ({next(models, 'model unknown')}), "
        f"{memory:.0f} GiB, {platform.system()} {platform.machine()}"
    )
