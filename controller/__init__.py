"""The DaemonSetJob controller.

It never has two live Jobs on a node, never starts one above `maxParallel`, and never runs a node
again unasked once its result is recorded. All progress lives in the cluster.
"""

from controller.setup import register

__all__ = ["register"]
