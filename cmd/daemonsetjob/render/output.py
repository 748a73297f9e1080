"""Writing to the terminal or a pipe. All text is literal: no markup, no control characters.

Every command imports this, so rich is imported where it is used, and `--help` does without it.
"""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

#: Text, or text with a rich style such as "bold red".
Cell = str | tuple[str, str]

# C0 and C1 controls but the tab, line separators, bidirectional overrides and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_GAP = "   "


class Format(StrEnum):
    JSON = "json"
    YAML = "yaml"


def clean(text: str) -> str:
    """One line that cannot steer a terminal: what could is spelt out, as in `\\x1b`."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def line(*cells: Cell) -> "Text":
    from rich.text import Text

    pairs = (_pair(cell) for cell in cells)
    return Text.assemble(*((clean(text), style) for text, style in pairs))


def console(*, stderr: bool = False) -> "Console":
    """It honours NO_COLOR, and writes no escape codes to a pipe."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_lines(lines: "Iterable[Text]", *, stderr: bool = False) -> None:
    """Lines are neither wrapped nor cut, so they can be searched and copied."""
    out = console(stderr=stderr)
    for each in lines:
        if out.is_terminal:
            out.print(each, soft_wrap=True)
        else:
            out.file.write(each.plain + "\n")
    out.file.flush()


def say(text: str, style: str = "") -> None:
    """One line of the answer, on standard output."""
    print_lines([line((text, style))])


def note(text: str, style: str = "") -> None:
    """One line beside the answer, on standard error."""
    print_lines([line((text, style))], stderr=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> "list[Text]":
    """Aligned columns, as kubectl prints them."""
    from rich.cells import cell_len

    cells = [[line((header, "bold")) for header in headers]]
    cells += [[line(cell) for cell in row] for row in rows]
    widths = [max(cell_len(cell.plain) for cell in column) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        for cell, width in zip(row, widths, strict=True):
            cell.pad_right(width - cell_len(cell.plain))
        lines.append(line(_GAP).join(row))
        lines[-1].rstrip()
    return lines


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    print_lines(table(headers, rows))


def print_document(document: object, form: Format) -> None:
    """`document` is made of JSON's types."""
    if form is Format.JSON:
        json.dump(document, sys.stdout, indent=2)
        sys.stdout.write("\n")
    else:
        from kubeinstall import dump_yaml

        # In UTF-8 whatever the locale: an escape would change the text, and it may be a script.
        sys.stdout.buffer.write(dump_yaml(document).encode())
    sys.stdout.flush()


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def cut_mark(size: int) -> str:
    """Follows the beginning of an output that was longer."""
    return f"[cut at {size} bytes]"


def _pair(cell: Cell) -> tuple[str, str]:
    return (cell, "") if isinstance(cell, str) else cell
