"""Reads and writes a kubeconfig's YAML so that it means the same here as to kubectl."""

import re
from pathlib import Path
from typing import Any

import yaml

from kubeclient._errors import ConfigError


class _Loader(yaml.CSafeLoader):
    """libyaml takes tabs wherever kubectl does. For kubectl, a date is a string."""


class _Dumper(yaml.SafeDumper):
    """Also quotes the strings that only kubectl would misread, such as `n` and `1e3`."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
_Dumper.add_implicit_resolver("!ambiguous", re.compile(r"[yYnN]$|[-+.0-9]"), None)


def read(path: Path) -> Any:
    try:
        return next(yaml.load_all(path.read_bytes(), _Loader), None) or {}
    except (yaml.YAMLError, ValueError) as error:
        # The error's own text can quote the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        where = f"line {mark.line + 1} of {path.name}" if mark else path.name
        raise ConfigError(f"{where} is not valid YAML") from None


def write(path: Path, document: Any) -> None:
    """Writes in place, as kubectl does, which keeps the file's mode, links and mounts."""
    path.write_bytes(yaml.dump(document, Dumper=_Dumper, sort_keys=False, encoding="utf-8"))
