"""Two replicas of the installed chart, and what befalls the leader in the middle of a rollout.

The Lease lasts an hour and the tests move each replica's clock, so they show what a handover waits
for, whatever the machine's load.
"""

import os
import signal

import pytest

from kubesandbox import FaultProxy, Outcome
from tests.support.chart import LEASE_SECONDS, RENEW_SECONDS, Installation, audited_sandbox
from tests.support.waiting import eventually

# Still more than a test may take.
MARGIN_SECONDS = 600


@pytest.fixture(scope="module")
def sandbox():
    with audited_sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def chart(sandbox):
    with Installation(sandbox) as chart:
        yield chart


def begin_rollout(chart, leader_server=None):
    """Returns the leader and the standby, once two nodes are at work and two wait."""
    fleet = chart.fleet
    fleet.nodes.add(4)
    fleet.hold_pods()
    fleet.create(maxParallel=2)
    leader = chart.start_leader(leader_server)
    fleet.running_pods(2)
    return leader, chart.start_standby()


def wait_until_nothing_is_left_to_write(fleet):
    # A pass stores its status before it acts, so only the second proves the first is over.
    for nudge in "12":
        fleet.edit(metadata={"nudge": nudge})
        fleet.wait(phase="Running", active=2, pending=2)
    eventually(lambda: fleet.events("RunStarted"))


def let_pods_end(fleet):
    fleet.nodes.behaviour = lambda _: Outcome()
    fleet.nodes.finish()


def assert_completes_with_each_node_run_once(fleet):
    fleet.wait(phase="Complete", succeeded=4)
    assert fleet.nodes.run_counts() == dict.fromkeys(fleet.nodes.names, 1)
    assert fleet.nodes.max_concurrent() == 2


def wait_for_a_whole_try(standby):
    """A try begins with a read, so two new reads enclose one. The watch's reads look alike."""
    reads = len(standby.requests("leases", "get"))
    standby.until(lambda: len(standby.requests("leases", "get")) >= reads + 4)


def assert_takes_over_when_the_lease_expires(chart, leader, standby):
    wait_for_a_whole_try(standby)  # It counts from when it saw the last renewal.
    standby.advance_clock(LEASE_SECONDS - MARGIN_SECONDS)
    wait_for_a_whole_try(standby)
    assert (chart.holder(), standby.writes()) == (leader.identity, [])

    standby.advance_clock(MARGIN_SECONDS)
    standby.wait_until_working()
    assert chart.holder() == standby.identity


def test_after_sigterm_the_standby_waits_for_neither_the_lease_nor_a_retry(chart):
    fleet = chart.install(retry_period=f"{MARGIN_SECONDS}s")
    leader, standby = begin_rollout(chart)
    assert standby.writes() == []

    assert leader.stop(signal.SIGTERM) == 0
    standby.wait_until_working()
    let_pods_end(fleet)
    assert_completes_with_each_node_run_once(fleet)


def test_after_sigkill_the_standby_takes_over_when_the_lease_expires(chart):
    fleet = chart.install()
    leader, standby = begin_rollout(chart)

    leader.kill()
    let_pods_end(fleet)
    assert_takes_over_when_the_lease_expires(chart, leader, standby)
    assert_completes_with_each_node_run_once(fleet)


def test_leader_that_is_cut_off_exits_before_the_standby_takes_over(chart):
    fleet = chart.install()
    proxy = chart.enter_context(FaultProxy(chart.sandbox))
    leader, standby = begin_rollout(chart, proxy.server)

    proxy.blackhole()
    let_pods_end(fleet)
    leader.advance_clock(RENEW_SECONDS)
    assert leader.wait() == 1
    assert "lost the Lease" in leader.stderr
    assert_takes_over_when_the_lease_expires(chart, leader, standby)
    assert_completes_with_each_node_run_once(fleet)


def test_leader_frozen_past_its_lease_begins_no_write_when_it_thaws(chart):
    fleet = chart.install()
    leader, standby = begin_rollout(chart)
    wait_until_nothing_is_left_to_write(fleet)

    leader.process.send_signal(signal.SIGSTOP)
    os.waitpid(leader.pid, os.WUNTRACED)
    let_pods_end(fleet)  # The news waits in its sockets, and calls for a status and two Jobs.
    assert_takes_over_when_the_lease_expires(chart, leader, standby)
    writes = len(leader.writes())
    leader.advance_clock(LEASE_SECONDS)
    leader.process.send_signal(signal.SIGCONT)

    assert leader.wait() == 1
    assert "lost the Lease" in leader.stderr
    assert len(leader.writes()) == writes > 0
    assert chart.holder() == standby.identity
    assert_completes_with_each_node_run_once(fleet)


def test_rollout_survives_an_api_server_restart_under_the_same_leader(chart):
    fleet = chart.install()
    leader, standby = begin_rollout(chart)

    chart.sandbox.restart_apiserver()
    let_pods_end(fleet)
    assert_completes_with_each_node_run_once(fleet)
    assert chart.holder() == leader.identity
    assert [replica.get("/livez")[0] for replica in (leader, standby)] == [200, 200]
