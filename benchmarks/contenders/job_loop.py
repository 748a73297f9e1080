"""The floor for a fan-out: threads that post ready-made Jobs, and do nothing else."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kubeclient import Client

_THREADS = 16


class JobLoop:
    def __init__(self, kubeconfig: str, jobs_file: str, qps: float, burst: int) -> None:
        client = Client.from_config(kubeconfig, qps=qps or None, burst=burst)
        self._api = client.resource("batch/v1", "Job")
        self._jobs = json.loads(Path(jobs_file).read_text())

    def post(self) -> float:
        """Returns the CPU used."""
        cpu = time.process_time()
        with ThreadPoolExecutor(_THREADS, "post-jobs") as pool:
            for _ in pool.map(self._api.create, self._jobs):
                pass
        return time.process_time() - cpu
