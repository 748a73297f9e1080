"""Stores results, and writes every file that is rendered from them."""

import fcntl
import os
from pathlib import Path

import msgspec

from benchmarks import chart, page
from benchmarks.results import Results
from benchmarks.rig import BenchmarkError

DOCS = Path(__file__).resolve().parent.parent / "docs"
README = DOCS.parent / "README.md"
BEGIN, END = "<!-- benchmark:begin -->", "<!-- benchmark:end -->"
TRAFFIC = "<!-- benchmark:traffic -->"


def load(folder: Path) -> Results:
    path = folder / "performance.json"
    try:
        return msgspec.json.decode(path.read_bytes(), type=Results)
    except FileNotFoundError:
        return Results()
    except msgspec.DecodeError as error:
        raise BenchmarkError(f"cannot read {path}: {error}") from None


def render(results: Results) -> dict[str, str]:
    """The contents of each file, by name."""
    files = {
        "performance.json": msgspec.json.format(msgspec.json.encode(results)).decode() + "\n",
        "performance.md": page.render(results),
    }
    if results.caching:
        files["performance.svg"] = chart.render(results.caching)
    return files


def with_headline(readme: str, results: Results) -> str:
    traffic = results.maintenance.traffic_table() if results.maintenance else ""
    for begin, text in ((BEGIN, page.headline(results)), (TRAFFIC, traffic)):
        before, _, rest = readme.partition(begin)
        _, end, after = rest.partition(END)
        if not end:
            raise BenchmarkError(f"the README has no place for a headline: add {begin} and {END}")
        readme = f"{before}{begin}\n{text}\n{END}{after}"
    return readme


def update(output: Path | None, **groups: object) -> None:
    """Replaces these groups and keeps the others. Without `output`, in the docs and the README."""
    folder = output or DOCS
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another run may be measuring other groups.
        results = msgspec.structs.replace(load(folder), **groups)
        # As it will be read back, so that rendering it again gives the same bytes.
        results = msgspec.json.decode(msgspec.json.encode(results), type=Results)
        for name, text in render(results).items():
            _write(folder / name, text)
        if output is None:
            _write(README, with_headline(README.read_text(encoding="utf-8"), results))
    finally:
        os.close(lock)


def verdicts(output: Path | None) -> str:
    return "\n".join(
        f"{'met   ' if each.met else 'MISSED'} {name}: "
        f"{each.work}: {each.measured} (target: {each.goal})"
        for name, section in load(output or DOCS).sections().items()
        for each in section.targets()
    )


def _write(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.new")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)
