"""A cluster in memory, made of the controller's facts, with caches that can be left behind."""

import itertools
from collections import deque
from datetime import UTC, datetime
from functools import partial

from msgspec.structs import replace

from controller.cache.facts import Disruption, JobFacts, NodeFacts, PodFacts, Taint
from controller.store.records import node_id

EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
UNREACHABLE = Taint("node.kubernetes.io/unreachable", "", "NoExecute")


class Store(dict):
    """The server's objects by name. `cache` follows them when told to."""

    def __init__(self):
        super().__init__()
        self.cache = {}
        self.backlog = deque()
        self.version = 0
        #: The stores of all controllers that watch these objects.
        self.replicas = [self]

    def put(self, obj, **changes):
        for store in self.replicas:
            store[obj.name] = replace(obj, **changes) if changes else obj
            store._publish(obj.name)

    def remove(self, obj):
        for store in self.replicas:
            del store[obj.name]
            store._publish(obj.name)

    def deliver(self, count=None):
        """Applies the next events to the cache. Yields them as an informer does, as (old, new)."""
        for _ in range(min(len(self.backlog), count or len(self.backlog))):
            version, name, new = self.backlog.popleft()
            old = self.cache.pop(name, None)
            if new:
                self.cache[name] = new
            if old and new and old.uid != new.uid:
                yield from ((old, None), (None, new))
            elif old and version and not new:
                yield (
                    replace(old),
                    None,
                )  # A watch brings a last state of its own. A relist has none.
            elif old or new:
                yield old, new

    def has_shown(self, version):
        return not self.backlog or self.backlog[0][0] > version

    def relist(self):
        """Catches up, and skips the states in between."""
        names = dict.fromkeys(name for _, name, _ in self.backlog)
        self.backlog = deque((0, name, self.get(name)) for name in names)

    def _publish(self, name):
        self.version += 1
        self.backlog.append((self.version, name, self.get(name)))


class Cluster:
    """Kubernetes' side: the Job controller, the kubelets and the garbage collectors."""

    namespace = "default"

    def __init__(self, start=EPOCH):
        self.now = start.timestamp()
        self.nodes, self.jobs, self.pods = Store(), Store(), Store()
        #: The nodes on which Pods cannot start, never end by themselves, or do not go away.
        self.cannot_pull, self.endless, self.lingering = set(), set(), set()
        #: The nodes on which the script fails, and those on which it exits with 0 on SIGTERM.
        self.failing, self.trapping = set(), set()
        #: The nodes whose Pods a quota refuses.
        self.no_pods = set()
        #: Whether a cleaner deletes each Job once it has finished ("job") or its Pod has ("pod").
        self.cleaner = None
        #: Every Job there ever was, in order, and the exit code of those whose Pod ended by itself.
        self.history, self.exit_codes = {}, {}
        #: By name, when each Job last had an Event. The server keeps those for an hour.
        self.job_events = {}
        #: By Pod UID, when the kubelet stopped a script with nothing but an Event to show it.
        self.killings = {}
        #: The nodes whose kubelet refuses Pods, and those whose scripts have a liveness probe.
        self.refusing, self.probed = set(), set()
        self.owner_uid = "owner-uid"
        self.home = {"namespace": self.namespace, "label": "task"}
        self._serial = itertools.count()
        #: The Jobs whose Pod exited with 0, even on SIGTERM. Kubernetes completes them.
        self.had_a_success = set()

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
        owner = {"owner_uid": self.owner_uid, "owner_key": f"{self.namespace}/task"}
        facts = {"created": self.stamp, **self.home, **owner, **facts}
        job = JobFacts(name=name, uid=f"job-{next(self._serial)}", node=node, **facts)
        self.jobs.put(job)
        self.history[job.uid] = job
        return job

    def delete_job(self, job, background=False):
        if background:
            self.jobs.remove(job)
        elif job.deleted is None:
            self.jobs.put(job, deleted=self.stamp)

    def end_pod(self, pod, exit_code, output=None):
        if pod.deleted is None:
            self.exit_codes[pod.job_uid] = exit_code
            is_unchecked = pod.node in self.probed and not exit_code
            pod = replace(
                pod, finished=self.stamp, unchecked_since=pod.created if is_unchecked else None
            )
        if exit_code:
            message = f"container main exited with code {exit_code}"
            cause = {"reason": "Error", "message": message, "exit_code": exit_code}
            output = f"last words on {pod.node}" if output is None else output
            self.pods.put(pod, phase="Failed", output=output, **cause)
        else:
            self.had_a_success.add(pod.job_uid)
            self.pods.put(pod, phase="Succeeded")

    def evict(self, pod, reason="Evicted"):
        self.pods.put(pod, deleted=self.stamp, disruption=Disruption(reason, "it had to go"))

    def cut_short(self, pod, *, by_probe=False):
        """The kubelet stops a script, which exits with 0 on SIGTERM. The Pod is not deleted."""
        self.had_a_success.add(pod.job_uid)
        if by_probe:
            self.killings[pod.uid] = self.stamp
            self.pods.put(pod, phase="Succeeded", finished=self.stamp, unchecked_since=pod.created)
        else:
            self.pods.put(pod, phase="Succeeded", disruption=Disruption("Evicted", "low on memory"))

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
        pod_ended = pod and pod.finished is not None
        if self.cleaner and (job.finished is not None or (self.cleaner == "pod" and pod_ended)):
            return partial(self.jobs.remove, job)
        if job.finished is not None or job.unrecorded or (pod and pod.live):
            return None
        if job.node in self.no_pods and not job.had_pod:
            return None
        return partial(self._finish, job) if job.had_pod else partial(self.create_pod, job)

    def _pod_step(self, pod, job, scripts_end):
        node = self.nodes.get(pod.node)
        if node is None and pod.live and pod.deleted is None:
            return partial(self.evict, pod, "PodDeleted")
        if node is None:
            return partial(self.pods.remove, pod)
        frozen = node.unreachable_since is not None
        if pod.deleted is not None:
            stays = frozen or pod.node in self.lingering
            if not stays and pod.phase == "Running" and pod.node in self.trapping:
                return partial(self.end_pod, pod, 0)
            return None if stays else partial(self.pods.remove, pod)
        if job is None or job.deleted is not None:
            delete = partial(self.evict, pod, "PodDeleted")
            return delete if pod.live else partial(self.pods.remove, pod)
        if frozen:
            return None
        if pod.phase == "Pending" and pod.node in self.cannot_pull:
            waiting = {"accepted": True, "reason": "ImagePullBackOff"}
            return None if pod.reason else partial(self.pods.put, pod, **waiting)
        if pod.phase == "Pending" and pod.node in self.refusing:
            refusal = {"phase": "Failed", "reason": "Evicted", "message": "DiskPressure"}
            return partial(self.pods.put, pod, accepted=True, finished=self.stamp, **refusal)
        if pod.phase == "Pending":
            return partial(self.begin_script, pod)
        if pod.phase == "Running" and scripts_end and pod.node not in self.endless:
            return partial(self.end_script, pod)
        return None

    def begin_script(self, pod):
        self.pods.put(pod, phase="Running", accepted=True, began=True, idle_since=None, reason="")

    def end_script(self, pod):
        self.end_pod(pod, int(pod.node in self.failing))

    def create_pod(self, job):
        name = f"{job.name}-{next(self._serial)}"
        times = {"created": self.stamp, "idle_since": self.stamp}
        self.pods.put(
            PodFacts(name=name, uid=name, node=job.node, job_uid=job.uid, **times, **self.home)
        )
        self.jobs.put(job, had_pod=True)
        self.job_events[job.name] = self.now

    def _finish(self, job):
        if job.uid in self.had_a_success:
            self.jobs.put(job, finished=self.stamp, succeeded=True)
        else:
            self.jobs.put(job, finished=self.stamp, reason="BackoffLimitExceeded")
