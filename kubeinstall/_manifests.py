"""Files, folders and standard input to manifests."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kubeinstall._documents import Parser
from kubeinstall._errors import ManifestError

MAX_BYTES = 32 * 2**20

_SUFFIXES = (".json", ".yaml", ".yml")
_STDIN = "<stdin>"


@dataclass(frozen=True)
class Manifest:
    """One object, and where it starts. Raises `ManifestError` unless the body identifies itself."""

    body: dict[str, Any] = field(repr=False)
    source: str = ""
    line: int = 0

    def __post_init__(self) -> None:
        if problem := _problem(self.body):
            raise self.error(problem)

    @property
    def api_version(self) -> str:
        """The body's `apiVersion`."""
        return str(self.body["apiVersion"])

    @property
    def kind(self) -> str:
        """The body's `kind`."""
        return str(self.body["kind"])

    @property
    def name(self) -> str:
        """The body's `metadata.name`."""
        return str(self.body["metadata"]["name"])

    @property
    def namespace(self) -> str:
        """As written: empty when the manifest names none."""
        return self.body["metadata"].get("namespace") or ""

    @property
    def place(self) -> str:
        """`file:line`, or nothing for a manifest that was not read from a file."""
        return f"{self.source}:{self.line}" if self.source else ""

    def error(self, problem: str) -> ManifestError:
        """An error that points here."""
        return ManifestError(problem, self.source, self.line)


def _problem(body: object) -> str | None:
    if not isinstance(body, dict):
        found = "a list" if isinstance(body, list) else "a single value"
        return f"expected an object with apiVersion, kind and metadata, found {found}"
    metadata = body.get("metadata") or {}
    if not isinstance(metadata, dict):
        return "metadata must be a mapping"
    required = {
        "kind": body.get("kind"),
        "apiVersion": body.get("apiVersion"),
        "metadata.name": metadata.get("name"),
    }
    for path, value in required.items():
        if value is None or value == "":
            generated = path == "metadata.name" and "generateName" in metadata
            return f"{path} is missing" + ("; generateName cannot be applied" if generated else "")
    texts = required | {"metadata.namespace": metadata.get("namespace")}
    for section in ("labels", "annotations"):
        if not isinstance(entries := metadata.get(section) or {}, dict):
            return f"metadata.{section} must be a mapping"
        texts |= {f"metadata.{section}[{key!r}]": value for key, value in entries.items()}
    for path, value in texts.items():
        if not isinstance(value, str | None):
            return f"{path} must be a string; put it in quotes"
    return None


def read_manifests(sources: Iterable[str | Path]) -> list[Manifest]:
    """Reads files, folders (their .yaml, .yml and .json files, by name) and "-", as kubectl does.

    Lists are flattened and empty documents skipped. Any fault, the same object twice, or no
    object at all raises `ManifestError`.

    It takes YAML with anchors and merge keys, and JSON, in UTF-8 or UTF-16. `2026-01-02`,
    `12:30:45` and `=` are strings; `yes`, `on` and `n` are booleans; `0644` is octal, and `1e3` is
    a number. Of a repeated key, the last wins.
    """
    given = [sources] if isinstance(sources, str | Path) else list(sources)
    parser = Parser()
    manifests: list[Manifest] = []
    room = MAX_BYTES
    for path in (path for source in given for path in _files(source)):
        name = _STDIN if path is None else str(path)
        data = _read(path, name, room)
        room -= len(data)
        for value, line, item_lines in parser.parse(data, name):
            manifests += _flatten(value, name, line, item_lines)
    if not manifests:
        names = ", ".join(_STDIN if source == "-" else str(source) for source in given)
        raise ManifestError("no objects found", names)
    refuse_duplicates((manifest, manifest.namespace) for manifest in manifests)
    return manifests


def refuse_duplicates(placed: Iterable[tuple[Manifest, str]]) -> None:
    """Takes each manifest with its namespace. Two versions of one kind are the same object."""
    seen: dict[tuple[str, ...], Manifest] = {}
    for manifest, namespace in placed:
        key = (manifest.api_version.rpartition("/")[0], manifest.kind, namespace, manifest.name)
        if first := seen.get(key):
            where = f"; the first is at {first.place}" if first.place else ""
            raise manifest.error(f"{manifest.kind} {manifest.name!r} is given twice{where}")
        seen[key] = manifest


def _files(source: str | Path) -> Sequence[Path | None]:
    if source == "-":
        return [None]
    if source == "":
        raise ManifestError("the file name is empty")
    if os.fspath(source).startswith(("http://", "https://")):
        raise ManifestError("URLs are not fetched; pipe the download into -f -", str(source))
    path = Path(source)
    try:
        if not path.is_dir():
            return [path]
        return sorted(p for p in path.iterdir() if p.suffix in _SUFFIXES and not p.is_dir())
    except OSError as error:
        raise ManifestError(error.strerror or str(error), str(source)) from None


def _read(path: Path | None, name: str, room: int) -> bytes:
    try:
        if path is None:
            data = sys.stdin.buffer.read(room + 1)
        else:
            with path.open("rb") as file:
                data = file.read(room + 1)
    except OSError as error:
        raise ManifestError(error.strerror or str(error), name) from None
    if len(data) > room:
        raise ManifestError(f"the input is larger than the limit of {MAX_BYTES >> 20} MiB", name)
    return data


def _flatten(
    value: Any, source: str, line: int, item_lines: Sequence[int], within: str = ""
) -> Iterator[Manifest]:
    """`within` says which item this is, where the line is only that of its List."""
    if value is None:
        return
    kind = value.get("kind") if isinstance(value, dict) else None
    if not (isinstance(kind, str) and kind.endswith("List") and "items" in value):
        if problem := _problem(value):
            raise ManifestError(within + problem, source, line)
        yield Manifest(value, source, line)
        return
    if not isinstance(items := value["items"] or [], list):
        raise ManifestError(f"the items of a {kind} must be a list", source, line)
    for index, item in enumerate(items):
        # The server leaves the type out of the items of a typed list, such as a ConfigMapList.
        if isinstance(item, dict) and not item.get("kind") and not item.get("apiVersion"):
            item = item | {"apiVersion": value.get("apiVersion"), "kind": kind.removesuffix("List")}
        known = index < len(item_lines)
        path = within if known else f"{within}items[{index}]: "
        yield from _flatten(item, source, item_lines[index] if known else line, (), path)
