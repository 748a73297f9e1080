"""What a group stores, and the means to write its section of the page.

Times are in seconds, and a MB is a million bytes.
"""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from benchmarks.targets import Target

S = TypeVar("S", bound=Struct)


class Setting(Struct):
    """When and where a group was measured."""

    date: str
    size: str
    repeats: int
    hardware: str
    software: str


class Cost(Struct):
    wall: float
    cpu: float

    def __str__(self) -> str:
        return f"{self.wall:.2f} s ({self.cpu:.2f} s CPU)"


class Figure(NamedTuple):
    """A row of the table that opens the page."""

    work: str
    ours: str
    peer: str = ""


class Section(Struct):
    """A group's result. Its fields are stored in performance.json."""

    setting: Setting

    def title(self) -> str:
        raise NotImplementedError

    def paragraphs(self) -> Iterator[str]:
        """The tables and the method, in Markdown. The page adds the targets below them."""
        raise NotImplementedError

    def targets(self) -> Iterator[Target]:
        yield from ()

    def figures(self) -> Iterator[Figure]:
        """Only those that a user would choose by: the whole page has a dozen."""
        yield from ()

    def headline(self) -> str:
        """Sentences for the README."""
        return ""


def medians(samples: Sequence[S]) -> S:
    """The median of each field."""
    columns = zip(*map(astuple, samples), strict=True)
    return type(samples[0])(*map(median, columns))


def spread(seconds: Sequence[float]) -> str:
    return f"{median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})"


def wrap(text: str) -> str:
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)


def table(header: str, rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {header} |", "|---" * (header.count("|") + 1) + "|"]
    return "\n".join(lines + [f"| {' | '.join(map(str, row))} |" for row in rows])
