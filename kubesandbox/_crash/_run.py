"""`crash_test` as its users see it."""

import inspect
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from .._sandbox import Sandbox
from ._faults import DEFAULT_FAULTS, FAULTS, Fault, Trial
from ._plan import ATTEMPTS, CrashSummary, run_all, run_only
from ._trial import Arguments, Fixture, Setup, Step, run_trial
from ._writes import Write


def crash_test(
    sandbox: Sandbox,
    command: Arguments | Callable[[str], Arguments],
    scenario: Step,
    check: Step,
    *,
    only: str | Trial | None = None,
    writes: Callable[[Write], object] | None = None,
    faults: Iterable[Fault] = DEFAULT_FAULTS,
    fixture: Fixture | None = None,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    quiet: float = 0.5,
    timeout: float = 60.0,
    check_timeout: float = 10.0,
) -> CrashSummary:
    """Tests that a controller survives a kill, a lost answer and a stale cache at each write.

    Each trial starts `command` with a KUBECONFIG for a fresh namespace, and calls
    `scenario(client, namespace)`. Once the controller has been quiet for `quiet` seconds,
    `check(client, namespace)` has `check_timeout` seconds to pass. The first trial that fails
    raises an AssertionError, which says what to pass as `only` to repeat it.

    `command` may be a function of the namespace. `fixture(client, namespace)` returns a context
    manager that surrounds each trial. `writes` and `faults` choose among the trials. `timeout`
    limits each wait: for the start, the scenario, quiet, and one call of `check`.

    `writes` is a function that says whether to try a `Write`. `env` adds variables to the command's
    environment, and `cwd` is its folder.
    """
    __tracebackhide__ = True
    faults = list(dict.fromkeys(faults))
    if not faults or not set(faults) <= set(FAULTS):
        raise ValueError(f"faults must be a list of some of {', '.join(FAULTS)}")
    if not (0 < quiet < timeout and check_timeout >= 0):
        raise ValueError("crash_test needs 0 < quiet < timeout, and check_timeout >= 0")
    for step in (scenario, check):
        if inspect.iscoroutinefunction(step) or inspect.isgeneratorfunction(step):
            raise TypeError("scenario and check must be plain functions, or they would not run")
    if not callable(command):
        _checked(command)

    def arguments(namespace: str) -> Arguments:
        return _checked(command(namespace)) if callable(command) else command

    setup = Setup(
        sandbox, arguments, scenario, check, fixture, env or {}, cwd, quiet, timeout, check_timeout
    )
    run = partial(run_trial, setup)
    if only is not None:
        return run_only(run, Trial.parse(str(only)))
    summary = run_all(run, faults, writes or (lambda _: True))
    if summary.missed:
        missed = "".join(f"\n  {trial}" for trial in summary.missed)
        warnings.warn(
            f"These trials tested nothing, since their write did not occur in {ATTEMPTS} "
            f"attempts:{missed}",
            stacklevel=2,
        )
    return summary


def _checked(command: Arguments) -> Arguments:
    if isinstance(command, str | os.PathLike) or not command:
        raise TypeError('command must be a list of arguments, such as ["sh", "operator.sh"]')
    return command
