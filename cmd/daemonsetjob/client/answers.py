"""What each node answered to `run`: its outcome and its output, read as soon as its Pod ends."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple, Self

from api.status import NodeStatus
from daemonsetjob.client.pod import CONTAINER
from daemonsetjob.client.snapshot import CAME_LATE, NodeRow
from kubeclient import Cancellation, Client, KubeError

_READERS = 16
_POLL_SECONDS = 0.1


class Output(NamedTuple):
    #: None if there is none to read, or if it could not be read.
    data: bytes | None = None
    truncated: bool = False
    error: str = ""


class Answer(NamedTuple):
    """Nodes that answered alike have equal answers."""

    state: str
    exit_code: int | None = None
    reason: str = ""
    message: str = ""
    output: Output = Output()


class Answers:
    """Given `nodes`, it is about those alone. Each output is cut at `limit` bytes."""

    def __init__(self, client: Client, namespace: str, nodes: Sequence[str], limit: int) -> None:
        self._client, self._namespace, self._limit = client, namespace, limit
        self._named = frozenset(nodes)
        self._rows = {node: NodeRow(node, NodeStatus.PENDING) for node in nodes}
        self._reads: dict[str, Future[Output]] = {}
        self._distinct: dict[Output, Output] = {}
        self._cancel = Cancellation()
        self._pool = ThreadPoolExecutor(_READERS, thread_name_prefix="answers")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cancel.cancel()
        self._pool.shutdown(cancel_futures=True)

    def observe(self, rows: Iterable[NodeRow]) -> None:
        """Takes the row of every node that is in the run now. An answer outlasts its node."""
        present = {
            row.node: row
            for row in rows
            if row.reason != CAME_LATE and (row.node in self._named or not self._named)
        }
        for node, row in present.items():
            if row.pod or not (node in self._rows and self._rows[node].pod):
                self._rows[node] = row
            if row.pod and row.pod not in self._reads:
                self._reads[row.pod] = self._pool.submit(self._read, row.pod)
        for node, row in self._rows.items():
            if node not in present and row.state not in (NodeStatus.SUCCEEDED, NodeStatus.FAILED):
                why = "it was deleted, or stopped matching, before it answered"
                self._rows[node] = NodeRow(node, NodeStatus.LOST, message=why)

    def finish(self, check: Callable[[], None]) -> None:
        """Waits for the reads, with a second try for those that failed. `check` raises to stop."""
        for pod, read in self._reads.items():
            if read.done() and read.result().error:
                self._reads[pod] = self._pool.submit(self._read, pod)
        while wait(self._reads.values(), _POLL_SECONDS).not_done:
            check()

    def by_node(self) -> dict[str, Answer]:
        """Those so far."""
        return {
            node: Answer(row.state, row.exit_code, row.reason, row.message, self._output(row))
            for node, row in sorted(self._rows.items())
        }

    def _output(self, row: NodeRow) -> Output:
        if row.pod:
            read = self._reads[row.pod]
            return read.result() if read.done() else Output(error="interrupted")
        has_exited = row.exit_code is not None
        return Output(error="its Pod is gone" if has_exited else "")

    def _read(self, pod: str) -> Output:
        """Not by `pod_logs`, whose lines are text."""
        path = f"/api/v1/namespaces/{self._namespace}/pods/{pod}/log"
        query = {"container": CONTAINER, "limitBytes": self._limit + 1}
        try:
            data = self._client.request("GET", path, query=query, cancel=self._cancel)
        except KubeError as error:
            return Output(error=str(error))
        output = Output(data[: self._limit], truncated=len(data) > self._limit)
        return self._distinct.setdefault(output, output)  # Most nodes say the same: keep one copy.
