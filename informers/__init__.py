"""Local caches of Kubernetes objects that follow the API server.

- A cache converges on the server after any disconnect, expired version or restart. It may lag,
  and it never shows half a list.
- Each handler sees the changes to one object in order, on a thread of its own. A slow or failing
  handler holds up nothing else, and its backlog is bounded.
- An `async def` handler runs on an event loop, with the same order.
- A large cache compresses its objects, and readers see no difference.
- Users of the same kind and options share one watch and one cache.
- Stopping the factory ends every thread and every watch.
"""

from informers._delivery import Registration
from informers._factory import InformerFactory
from informers._follow import follow
from informers._health import InformerHealth, NotSynced
from informers._informer import Informer, UnreadableObject
from informers._pending import PendingWrite

__all__ = [
    "Informer",
    "InformerFactory",
    "InformerHealth",
    "NotSynced",
    "PendingWrite",
    "Registration",
    "UnreadableObject",
    "follow",
]
