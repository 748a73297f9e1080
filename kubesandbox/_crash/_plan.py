"""Which trials are run, and what becomes of one whose write does not occur."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from ._faults import Fault, Trial
from ._writes import StoredWrite, Write

ATTEMPTS = 3


class Observed(NamedTuple):
    """What happened in a trial that passed."""

    writes: Sequence[StoredWrite]
    injected: bool
    watched: bool


class CrashSummary(NamedTuple):
    """What a crash test that passed has tested."""

    #: Every write of the clean trial, or of the one trial that `only` named.
    writes: list[Write]
    #: The trials in which the fault was injected.
    trials: list[Trial]
    #: The trials that tested nothing, because their write did not occur again.
    missed: list[Trial]


RunTrial = Callable[[Trial | None], Observed]


def run_all(
    run: RunTrial, faults: Collection[Fault], is_wanted: Callable[[Write], object]
) -> CrashSummary:
    clean = run(None)
    summary = CrashSummary([each.by_name for each in clean.writes], [], [])
    if not clean.writes:
        raise AssertionError("The controller wrote nothing in the scenario, so nothing was tested.")
    # Names that some trial did not have, such as those that hold a hash of a UID.
    unstable: set[tuple[str, str]] = set()
    for write in (each for each in clean.writes if is_wanted(each.by_name)):
        for fault in (each for each in faults if each != "stale-cache" or clean.watched):
            for _ in range(ATTEMPTS):
                # Before the answer, a write's name may not be known.
                by_order = fault == "kill-before" or _object(write) in unstable
                trial = Trial(fault, write.by_order if by_order else write.by_name)
                observed = run(trial)
                unstable |= set(map(_object, clean.writes)) - set(map(_object, observed.writes))
                if observed.injected:
                    summary.trials.append(trial)
                    break
            else:
                summary.missed.append(trial)
    if summary.missed and not summary.trials:
        raise AssertionError(
            "No chosen write occurred again, so nothing was tested. Does the scenario depend on "
            f"state outside its namespace? The clean trial had:{_listed(clean)}"
        )
    if not summary.trials:
        raise AssertionError(
            "`writes` and `faults` leave no trial, so nothing was tested. The clean trial had "
            f"{'' if clean.watched else 'no watch, and '}these writes:{_listed(clean)}"
        )
    return summary


def run_only(run: RunTrial, trial: Trial) -> CrashSummary:
    for _ in range(ATTEMPTS):
        observed = run(trial)
        if observed.injected:
            return CrashSummary([each.by_name for each in observed.writes], [trial], [])
    raise AssertionError(
        f'The write "{trial.write}" did not occur in {ATTEMPTS} attempts, so nothing was tested. '
        f"The last attempt had:{_listed(observed)}"
    )


def _object(write: StoredWrite) -> tuple[str, str]:
    return write.by_name.resource.partition("/")[0], write.by_name.name


def _listed(observed: Observed) -> str:
    return "".join(f"\n  {each.by_name}" for each in observed.writes) or " no write"
