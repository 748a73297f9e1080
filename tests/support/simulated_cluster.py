"""A cluster in memory, made of the controller's facts, with caches that can be left behind."""

import itertools
from collections import deque
from datetime import UTC, datetime
from functools import partial

from msgspec.structs import replace

from controller.cache.facts import JobFacts, NodeFacts, PodFacts, Taint
from controller.store.v1 import node_id

EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
UNREACHABLE = Taint("node.kubernetes.io/unreachable", "", "NoExecute")


class Store(dict):
    """The server's objects by name. `cache` follows them when told to."""

    def __init__(self):
        super().__init__()
        self.cache = {}
        self.backlog = deque()

    def put(self, obj, **changes):
        self[obj.name] = replace(obj, **changes)
        self.backlog.append((obj.name, self[obj.name]))

    def remove(self, obj):
        del self[obj.name]
        self.backlog.append((obj.name, None))

    def deliver(self, count=None):
        """Applies the next events to the cache. Returns them as (old, new)."""
        events = []
        while self.backlog and len(events) != count:
            name, new = self.backlog.popleft()
            events.append((self.cache.pop(name, None), new))
            if new:
                self.cache[name] = new
        return events

    def forget(self, obj):
        """Drops the waiting events that would show it."""
        self.backlog = deque(each for each in self.backlog if not each[1] or each[1].uid != obj.uid)

    def relist(self):
        """Catches up, and skips the states in between."""
        self.backlog = deque({name: self.get(name) for name, _ in self.backlog}.items())


class Cluster:
    """Kubernetes' side: the Job controller, the kubelets and the garbage collectors."""

    def __init__(self, start=EPOCH):
        self.now = start.timestamp()
        self.nodes, self.jobs, self.pods = Store(), Store(), Store()
        #: The nodes on which Pods cannot start, never end by themselves, or do not go away.
        self.cannot_pull, self.endless, self.lingering = set(), set(), set()
        #: The nodes on which the script fails.
        self.failing = set()
        #: Every Job that ever succeeded.
        self.successes = []
        self._serial = itertools.count()

    @property
    def stamp(self):
        return float(int(self.now))

    def add_node(self, name, labels=None, taints=()):
        """Replaces any machine of that name."""
        uid = f"machine-{next(self._serial)}"
        self.nodes.put(NodeFacts(name, uid, node_id(uid), self.stamp, labels or {}, tuple(taints)))

    def remove_node(self, name):
        self.nodes.remove(self.nodes[name])

    def change_node(self, name, **changes):
        self.nodes.put(self.nodes[name], **changes)

    def set_dead(self, name, dead=True):
        taints = tuple(each for each in self.nodes[name].taints if each != UNREACHABLE)
        since = self.stamp if dead else None
        self.change_node(name, unreachable_since=since, taints=taints + (UNREACHABLE,) * dead)

    def add_job(self, name, node, **facts):
        facts = {"created": self.stamp, **facts}
        self.jobs.put(JobFacts(name, f"job-{next(self._serial)}", node, **facts))
        return self.jobs[name]

    def delete_job(self, job, background=False):
        if background:
            self.jobs.remove(job)
        elif job.deleted is None:
            self.jobs.put(job, deleted=self.stamp)

    def end_pod(self, pod, exit_code):
        if exit_code:
            message = f"container main exited with code {exit_code}"
            self.pods.put(pod, phase="Failed", reason="Error", message=message, exit_code=exit_code)
        else:
            self.pods.put(pod, phase="Succeeded")

    def alive(self):
        """The unfinished Jobs and the live Pods."""
        jobs = [job for job in self.jobs.values() if job.finished is None]
        return jobs + [pod for pod in self.pods.values() if pod.live]

    def steps(self, scripts_end=True):
        """What Kubernetes could do next. Taking one step invalidates the others."""
        pods = {pod.job_uid: pod for pod in self.pods.values()}
        jobs = {job.uid: job for job in self.jobs.values()}
        steps = [self._job_step(job, pods.get(job.uid)) for job in jobs.values()]
        steps += [self._pod_step(pod, jobs.get(pod.job_uid), scripts_end) for pod in pods.values()]
        return [step for step in steps if step]

    def _job_step(self, job, pod):
        if job.deleted is not None:
            return None if pod else partial(self.jobs.remove, job)
        if job.finished is not None or (pod and pod.live):
            return None
        return partial(self._finish, job, pod) if job.had_pod else partial(self._create_pod, job)

    def _pod_step(self, pod, job, scripts_end):
        node = self.nodes.get(pod.node)
        if node is None:
            return partial(self.pods.remove, pod)
        frozen = node.unreachable_since is not None
        if pod.deleted is not None:
            stays = frozen or pod.node in self.lingering
            return None if stays else partial(self.pods.remove, pod)
        if job is None or job.deleted is not None:
            delete = partial(self.pods.put, pod, deleted=self.stamp)
            return delete if pod.live else partial(self.pods.remove, pod)
        if frozen:
            return None
        if pod.phase == "Pending" and pod.node in self.cannot_pull:
            return None if pod.reason else partial(self.pods.put, pod, reason="ImagePullBackOff")
        if pod.phase == "Pending":
            running = {"phase": "Running", "began": True, "idle_since": None, "reason": ""}
            return partial(self.pods.put, pod, **running)
        if pod.phase == "Running" and scripts_end and pod.node not in self.endless:
            return partial(self.end_pod, pod, int(pod.node in self.failing))
        return None

    def _create_pod(self, job):
        name = f"{job.name}-{next(self._serial)}"
        self.pods.put(PodFacts(name, job.node, self.stamp, job.uid, idle_since=self.stamp))
        self.jobs.put(job, had_pod=True)

    def _finish(self, job, pod):
        if pod and pod.phase == "Succeeded":
            self.jobs.put(job, finished=self.stamp, succeeded=True)
            self.successes.append(job)
        else:
            self.jobs.put(job, finished=self.stamp, reason="BackoffLimitExceeded")
