"""The DaemonSetJob resource: its structs, defaults, validation and CRD.

The resource itself is the contract (docs/reference/daemonsetjob.md). This package serves the
controller and the command line, and promises other programs only what `__all__` lists.
"""

from api.crd import crd_yaml
from api.labels import API_VERSION, KIND

__all__ = ["API_VERSION", "KIND", "crd_yaml"]
