"""Read manifests as kubectl does."""

from kubeinstall._errors import InstallError, ManifestError
from kubeinstall._manifests import Manifest, read_manifests
from kubeinstall._scalars import dump_yaml

__all__ = ["InstallError", "Manifest", "ManifestError", "dump_yaml", "read_manifests"]
