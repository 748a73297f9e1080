"""The table of steps."""

import pkgutil

import msgspec
import pytest

from api.spec import Drain, Maintenance
from api.steps import NodeIs, Step
from controller.maintenance import steps
from controller.maintenance.step import definition_of, steps_of

COMMAND = {"command": ["true"]}


def test_each_row_has_a_module_and_each_module_a_row():
    modules = {each.name for each in pkgutil.iter_modules(steps.__path__)}
    assert modules == {step.name.lower() for step in Step}


def test_node_is_claimed_then_unverified_then_uncordoned_and_never_goes_back():
    order = [list(NodeIs).index(step.node_is) for step in Step]
    assert order == sorted(order)


@pytest.mark.parametrize(
    ("settings", "taken", "with_job"),
    [
        ({}, "Cordon Run Uncordon Settle", "Run"),
        ({"drain": {}}, "Cordon Drain Run Uncordon Settle", "Run"),
        ({"needed": COMMAND}, "Check Cordon Run Uncordon Settle", "Check Run"),
        ({"reboot": COMMAND}, "Cordon Run Reboot Uncordon Settle", "Run Reboot"),
        (
            {"prepare": COMMAND, "reboot": COMMAND | {"onlyIf": COMMAND}, "cleanup": COMMAND},
            "Prepare Cordon Run RebootCheck Reboot Uncordon Settle Cleanup",
            "Prepare Run RebootCheck Reboot Cleanup",
        ),
        (
            {"reboot": {"byJob": True}, "verify": COMMAND},
            "Cordon Run Reboot Verify Uncordon Settle",
            "Run Verify",
        ),
    ],
)
def test_settings_choose_the_steps_and_their_jobs(settings, taken, with_job):
    settings = msgspec.convert(settings, Maintenance)
    chosen = steps_of(settings)
    assert " ".join(chosen) == taken
    assert " ".join(s for s in chosen if definition_of(s).has_job(settings)) == with_job


@pytest.mark.parametrize(
    ("timeout", "given", "expected"),
    [(600, None, (300, 600)), (120, None, (60, 120)), (600, 0, (0, 600)), (600, 900, (900, 1500))],
)
def test_wait_for_jobs_always_leaves_the_drain_time_to_evict_them(timeout, given, expected):
    drain = Drain(timeout_seconds=timeout, wait_for_jobs_seconds=given)
    assert (drain.job_seconds, drain.total_seconds) == expected
