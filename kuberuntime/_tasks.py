"""Background tasks: functions that run beside the controllers for as long as the manager does."""

import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass

from kubeclient import Cancelled
from kuberuntime._errors import LeadershipLost, ManagerError
from kuberuntime._log import log
from kuberuntime._runtime import Runtime
from kuberuntime._threads import spawn


@dataclass(frozen=True)
class Task:
    name: str
    function: Callable[[], object]
    needs_leadership: bool

    def start(self, runtime: Runtime, fail: Callable[[ManagerError], None]) -> threading.Thread:
        """The thread of an `async def` only waits for it."""

        def run() -> None:
            runtime.enter()
            try:
                runtime.loop.finish(self.function(), runtime.stopping)
            except LeadershipLost as error:
                fail(error)
            except BaseException as error:
                if not (isinstance(error, Cancelled) and runtime.stopping.cancelled):
                    log.error("task failed", task=self.name, exception=traceback.format_exc())
                    failure = ManagerError(f"the task {self.name} failed: {error!r}")
                    failure.__cause__ = error
                    fail(failure)

        return spawn(f"task-{self.name}", run)
