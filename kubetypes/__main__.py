"""`python -m kubetypes`: prints a module of classes for other people's CRDs."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from kubeclient import Client, KubeError
from kubeinstall import ManifestError, read_manifests
from kubetypes._generator.crds import module_for
from kubetypes._generator.schemas import GeneratorError

_CRD = "CustomResourceDefinition"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m kubetypes", description="Print a module of classes for CRDs."
    )
    given = parser.add_mutually_exclusive_group(required=True)
    given.add_argument(
        "-f",
        "--filename",
        action="append",
        metavar="FILE",
        help="a file or a folder with CRDs, or - for standard input; can be repeated",
    )
    given.add_argument(
        "--kind",
        action="append",
        help="a kind in the cluster, such as Gateway or gateways.example.com; can be repeated",
    )
    parser.add_argument("--kubeconfig", metavar="FILE", help="for --kind")
    parser.add_argument("--context", metavar="NAME", help="for --kind")
    options = parser.parse_args(arguments)
    try:
        if options.filename:
            crds = _from_files(options.filename)
        else:
            with Client.from_config(options.kubeconfig, options.context) as client:
                crds = _from_cluster(client, options.kind)
        sys.stdout.buffer.write(module_for(crds).encode())
    except (GeneratorError, KubeError, ManifestError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


def _from_files(paths: Sequence[str]) -> list[Mapping[str, Any]]:
    """A project's whole installation can be given, so other kinds are passed over."""
    manifests = read_manifests(paths)
    if not (crds := [each.body for each in manifests if each.kind == _CRD]):
        found = ", ".join(sorted({repr(each.kind) for each in manifests})) or "nothing"
        raise GeneratorError(f"there is no {_CRD} in {', '.join(paths)}, only {found}")
    return list(crds)


def _from_cluster(client: Client, kinds: Sequence[str]) -> list[Mapping[str, Any]]:
    crds = client.resource("apiextensions.k8s.io/v1", _CRD).list(managed_fields=False)
    names = [_names_of(crd["spec"]) for crd in crds]
    chosen: list[Mapping[str, Any]] = []
    for kind in kinds:
        match [crd for crd, own in zip(crds, names, strict=True) if kind.lower() in own]:
            case [crd]:
                chosen.append(crd.to_dict())
            case []:
                raise GeneratorError(
                    f"the cluster has no CRD for {kind!r}. The classes of built-in kinds are in "
                    "modules such as kubetypes.apps.v1"
                )
            case several:
                choices = " or ".join(crd.name for crd in several)
                raise GeneratorError(f"{kind!r} is in several groups; say {choices}")
    return chosen


def _names_of(spec: Mapping[str, Any]) -> set[str]:
    """As kubectl takes them, in lower case."""
    names = spec["names"]
    own = [names["kind"], names["plural"], names.get("singular"), *names.get("shortNames", ())]
    return {f"{name}{group}".lower() for name in own if name for group in ("", f".{spec['group']}")}


if __name__ == "__main__":
    sys.exit(main())
