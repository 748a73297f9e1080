"""Crash tests: a controller's scenario, run again with one fault at each of its writes.

`_plan` chooses the trials, and `_trial` runs one. In a trial, `_process` runs the command, `_proxy`
injects the fault at the write that `_writes` recognizes, and `_cleanup` removes what was made.
"""

from ._faults import Trial
from ._plan import CrashSummary
from ._run import crash_test
from ._writes import Write

__all__ = ["CrashSummary", "Trial", "Write", "crash_test"]
