"""A real Kubernetes control plane on loopback, for tests and demonstrations.

etcd, the API server, the controller manager and the scheduler are Kubernetes' own programs.
Simulated nodes report Pod statuses and serve logs, and never execute a container. Real nodes run
containers under a kubelet, in namespaces from which they cannot change the host.
No process or folder outlives the program that started the sandbox, however that program ends.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "CrashSummary",
    "FaultProxy",
    "Outcome",
    "PodRun",
    "ProxiedRequest",
    "RealNodes",
    "RequestProxy",
    "Requests",
    "Sandbox",
    "SandboxError",
    "SimulatedNodes",
    "Traffic",
    "Trial",
    "Write",
    "crash_test",
]

if TYPE_CHECKING:
    from ._crash import CrashSummary, Trial, Write, crash_test
    from ._errors import SandboxError
    from ._nodes import SimulatedNodes
    from ._proxy import FaultProxy
    from ._real_nodes import RealNodes
    from ._request_proxy import ProxiedRequest, RequestProxy
    from ._runs import Outcome, PodRun
    from ._sandbox import Sandbox
    from ._traffic import Requests, Traffic
else:
    # pytest imports this package in every run of every project that has it installed.
    _HOMES = {
        "CrashSummary": "._crash",
        "FaultProxy": "._proxy",
        "Outcome": "._runs",
        "PodRun": "._runs",
        "ProxiedRequest": "._request_proxy",
        "RealNodes": "._real_nodes",
        "RequestProxy": "._request_proxy",
        "Requests": "._traffic",
        "Sandbox": "._sandbox",
        "SandboxError": "._errors",
        "SimulatedNodes": "._nodes",
        "Traffic": "._traffic",
        "Trial": "._crash",
        "Write": "._crash",
        "crash_test": "._crash",
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)

    def __dir__():
        return sorted({*globals(), *__all__})
