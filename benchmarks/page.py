"""Puts the groups' sections together as the page, and their headlines as the README's."""

import re
from collections.abc import Iterator

from benchmarks.results import GROUPS, Results
from benchmarks.section import Section, table, wrap

_INTRODUCTION = """\
`make bench` measures on the [sandbox](authors/testing.md), a real control plane with simulated
nodes, and writes this page. The figures are medians, and [performance.json](performance.json) has
every sample. A MB is a million bytes.

The Pods are those of a mixed cluster. Each workload has 50 replicas, so 10,000 Pods belong to 200
workloads, which differ in their containers, images, environments, volumes and annotations. Each
Pod has its own name, ids, node, addresses and times. To save time, most groups have the API server
store one Pod of each workload, and write the others to etcd."""

_RUNNING = """\
```sh
make bench                                     # every group
make bench ARGS="--only caching --repeats 5"   # one group; the others keep their figures
make bench PYTHON=python3.13                   # with the image's Python
make bench ARGS="--size tiny --output out"     # only shows that it works, as the tests do
make bench ARGS="--only fleet --profile out"   # folded stacks of each process, with py-spy
```

It needs Linux and an otherwise idle machine. With `--output` or `--profile`, the docs stay as they
are."""


def render(results: Results) -> str:
    sections = results.sections().values()
    parts = ["# Performance", *_summary(list(sections))]
    if results.caching:
        parts.append("![CPU and memory of this library and its peers](performance.svg)")
    for section in sections:
        parts += [f"## {section.title()}", *section.paragraphs()]
        if rows := [
            (work, goal, measured if met else f"{measured}, **missed**")
            for work, goal, measured, met in section.targets()
        ]:
            parts.append(table("Figure | Target | Measured", rows))
    parts += ["## Hardware and versions", *_settings(results), "## Running it", _RUNNING]
    return "\n\n".join(parts) + "\n"


def headline(results: Results) -> str:
    sentences = filter(None, (section.headline() for section in results.sections().values()))
    link = "[Performance](docs/performance.md) has the figures and the method."
    return wrap(" ".join([*sentences, link]))


def _summary(sections: list[Section]) -> Iterator[str]:
    if rows := [
        (_link(figure.work, section), figure.ours, figure.peer)
        for section in sections
        for figure in section.figures()
    ]:
        yield table("Work | This project | For comparison", rows)
    yield _INTRODUCTION
    verdicts = [target.met for section in sections for target in section.targets()]
    yield wrap(
        f"Each section ends with its targets, and {sum(verdicts)} of all {len(verdicts)} are met. "
        "A target with no unit is a ratio or a count."
    )


def _link(text: str, section: Section) -> str:
    anchor = re.sub(r"[^\w -]", "", section.title().lower()).replace(" ", "-")
    return f"[{text}](#{anchor})"


def _settings(results: Results) -> Iterator[str]:
    """What several groups share is said once."""
    settings = {f"`{name}`": section.setting for name, section in results.sections().items()}
    groups: dict[str, dict[str, list[str]]] = {}
    for name, each in settings.items():
        facts = {"Hardware": each.hardware, "Date": each.date, "Repeats": str(each.repeats)}
        facts |= dict(program.split() for program in each.software.split(", "))
        for fact, value in facts.items():
            groups.setdefault(fact, {}).setdefault(value, []).append(name)
    if groups:
        yield table("Setting | Value", [(fact, _values(each)) for fact, each in groups.items()])
    if missing := [f"`{name}`" for name in GROUPS if name not in results.sections()]:
        yield f"Not measured: {', '.join(missing)}."


def _values(groups: dict[str, list[str]]) -> str:
    """The commonest value, and then each other with the groups that had it."""
    usual, *others = sorted(groups, key=lambda value: -len(groups[value]))
    return "; ".join([usual, *(f"{value} for {', '.join(groups[value])}" for value in others)])
