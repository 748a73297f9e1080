"""The promise that outlasts a status: no script follows its own success unless it is asked to."""

from api.labels import RERUN_ANNOTATION


class RunsOnce:
    def __init__(self):
        #: What each script that has succeeded was run for.
        self._done, self._forgiven = set(), set()

    def forgive(self, jobs):
        """A fresh manifest or the `rerun` command may run any node again."""
        self._done.clear()
        self._forgiven |= set(jobs)

    def succeeded(self, job, owner):
        # A request's run may have yet to begin, and the end of a schedule runs a new template anew.
        is_partial = owner.status.record and owner.status.record.partly_outdated
        if (
            job.trigger
            and job.uid not in self._forgiven
            and not (RERUN_ANNOTATION in owner.annotations or is_partial)
        ):
            self._done.add(_purpose(job))

    def starts(self, job):
        assert _purpose(job) not in self._done, f"{job.node} runs again unasked"


def _purpose(job):
    trigger = job.trigger
    return job.node_id, job.revision, trigger.run_id, trigger.rerun_id, trigger.tick
