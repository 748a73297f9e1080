"""What everything that runs a user's function has from its manager."""

from contextvars import ContextVar
from dataclasses import dataclass, field

from informers import NotSynced
from kubeclient import Cancellation
from kuberuntime._loop import EventLoop
from workqueue import Clock

# Not a thread-local: it has to follow a call onto the event loop, and from there to `to_thread`.
_current: ContextVar["Runtime | None"] = ContextVar("kuberuntime", default=None)


@dataclass(frozen=True, eq=False)
class Runtime:
    clock: Clock
    loop: EventLoop
    #: The shutdown has begun. Tasks end, and no further key is taken.
    stopping: Cancellation = field(default_factory=Cancellation)
    #: Reconciles get no more time, so those that are coroutines are cancelled.
    aborting: Cancellation = field(default_factory=Cancellation)

    def enter(self) -> None:
        """Marks this thread as one that runs user code, for which the shutdown waits."""
        _current.set(self)

    def is_inside(self) -> bool:
        """Whether the caller is a reconcile function, a task or a webhook of this manager."""
        return _current.get() is self

    def reads_wait(self) -> bool:
        """For the read of a cache that has not synced. On the loop, that would hold up all else."""
        if self.is_inside() and self.loop.is_current:
            raise NotSynced("this cache has not synced yet, and a coroutine cannot wait for it")
        return self.is_inside()
