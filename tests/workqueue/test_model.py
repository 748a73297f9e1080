"""The delaying queue against a model that is too simple to be wrong."""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from tests.support.waiting import eventually
from workqueue import DelayingQueue, FakeClock, ShutDown

keys = st.sampled_from("abcd")
priorities = st.integers(-1, 1)
LAST = "marker"


class QueueMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.clock = FakeClock()
        self.queue = DelayingQueue(clock=self.clock)
        self.waiting = {}  # key: priority, in order of arrival
        self.held = {}  # key: the priority at which it was added again, or None
        self.delayed = {}  # key: (due, priority), in order of scheduling
        self.closed = False

    def model_add(self, key, priority):
        if self.closed:
            return
        if key in self.held:
            again = self.held[key]
            self.held[key] = priority if again is None else max(again, priority)
        elif key not in self.waiting or priority > self.waiting[key]:
            self.waiting.pop(key, None)
            self.waiting[key] = priority

    @rule(key=keys, priority=priorities)
    def add(self, key, priority):
        self.queue.add(key, priority)
        self.model_add(key, priority)

    @rule(key=keys, seconds=st.integers(-1, 4), priority=priorities)
    def add_after(self, key, seconds, priority):
        self.queue.add_after(key, seconds, priority)
        due = self.clock.monotonic() + seconds
        if seconds <= 0:
            self.model_add(key, priority)
            return
        old_due, old_priority = self.delayed.get(key, (due, priority))
        if due < old_due:
            del self.delayed[key]
        self.delayed[key] = (min(due, old_due), max(priority, old_priority))

    @precondition(lambda self: not self.closed)
    @rule(seconds=st.integers(1, 3))
    def advance(self, seconds):
        # Delays fire in order, so the marker's arrival shows that all the others have.
        self.queue.add_after(LAST, seconds, priority=9)
        self.clock.advance(seconds)
        for key, (due, priority) in sorted(self.delayed.items(), key=lambda item: item[1][0]):
            if due <= self.clock.monotonic():
                del self.delayed[key]
                self.model_add(key, priority)
        eventually(lambda: len(self.queue) > len(self.waiting), interval=0.0002)
        with self.queue.processing() as key:
            assert key == LAST

    @rule()
    def get(self):
        if not self.waiting:
            with pytest.raises(ShutDown if self.closed else TimeoutError):
                self.queue.get(timeout=0)
            return
        key = max(self.waiting, key=self.waiting.get)
        assert self.queue.get(timeout=0) == key
        del self.waiting[key]
        self.held[key] = None

    @precondition(lambda self: self.held)
    @rule(data=st.data())
    def done(self, data):
        key = data.draw(st.sampled_from(sorted(self.held)))
        self.queue.done(key)
        if (again := self.held.pop(key)) is not None:
            self.model_add(key, again)

    @precondition(lambda self: self.clock.monotonic() > 8)
    @rule()
    def shut_down(self):
        self.queue.shut_down()
        self.closed = True
        self.waiting.clear()

    @invariant()
    def sizes_agree(self):
        assert len(self.queue) == len(self.waiting)
        assert self.queue.in_progress().keys() == self.held.keys()

    def teardown(self):
        self.queue.shut_down()


TestQueueBehavesLikeItsModel = QueueMachine.TestCase
TestQueueBehavesLikeItsModel.settings = settings(stateful_step_count=40)
