"""Make a cluster hold exactly a set of manifests, or one Job, and wait until they work.

- Input is read as kubectl reads it, and all of it before anything is changed.
- An object is recorded in the set's inventory before it is written, so a rerun finishes the job.
- Only what the set itself applied is pruned, and nothing is recreated unless asked for.
- A corrected set goes through its own broken webhooks, policies and APIServices.
- Waits follow watches from the version that was written, and a failure ends them at once.
- Success means that all the objects were ready when they were last read, after every wait.
"""

from kubeinstall._bundle import Bundle
from kubeinstall._crds import wait_for_crd
from kubeinstall._errors import (
    HookError,
    InstallError,
    ManifestError,
    ObjectError,
    WaitTimeout,
    WorkFailed,
)
from kubeinstall._hooks import Hooks
from kubeinstall._inventory import Inventory, list_bundles
from kubeinstall._jobs import Jobs
from kubeinstall._manifests import Manifest, read_manifests
from kubeinstall._model import Outcome, Ref, Status
from kubeinstall._scalars import dump_yaml

__all__ = [
    "Bundle",
    "HookError",
    "Hooks",
    "InstallError",
    "Inventory",
    "Jobs",
    "Manifest",
    "ManifestError",
    "ObjectError",
    "Outcome",
    "Ref",
    "Status",
    "WaitTimeout",
    "WorkFailed",
    "dump_yaml",
    "list_bundles",
    "read_manifests",
    "wait_for_crd",
]
