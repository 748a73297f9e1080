"""The answers to `run`: in groups, line by line, as a document, or as files."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from pathlib import Path
from urllib.parse import quote

from rich.text import Text

from api.reasons import Reason
from api.status import NodeStatus
from daemonsetjob.client.answers import Answer, Output
from daemonsetjob.render.output import count, cut_mark, line, note, print_lines

_LAST_NUMBER = re.compile(r"(.*?)([0-9]*)([^0-9]*)")
_MOST_RANGES = 10


def grouped(answers: Mapping[str, Answer]) -> Iterator[Text]:
    """The commonest come first, so that rare answers and failures end up beside the prompt.

    Only a heading is not indented, so no output can pass for one.
    """
    groups: defaultdict[Answer, list[str]] = defaultdict(list)
    for node, answer in answers.items():
        groups[answer].append(node)
    most = max(map(len, groups.values()), default=0)
    for answer in sorted(groups, key=lambda each: (_rank(each), -len(groups[each]))):
        nodes, remark, style = groups[answer], _trouble(answer), "bold green"
        if remark:
            style = "bold red" if answer.state == NodeStatus.FAILED else "bold yellow"
        elif len(nodes) < len(answers) / 2 < most:
            remark, style = "differs from most", "bold yellow"
        heading = f"{count(len(nodes), 'node')}: {short_names(nodes)}"
        yield line((f"{heading} ({remark})" if remark else heading, style))
        yield from (line("  ", text) for text in _lines(answer.output))
        if answer.output.data == b"":
            yield line(("  [no output]", "dim"))


def print_ungrouped(answers: Mapping[str, Answer]) -> None:
    """As `logs` does: standard output has nothing but the nodes' lines."""
    for node, answer in answers.items():
        print_lines(line((f"[{node}]", "cyan"), " ", text) for text in _lines(answer.output))
        if trouble := _trouble(answer):
            note(f"{node}: {trouble}", "red")


def documents(answers: Mapping[str, Answer]) -> list[dict[str, object]]:
    texts = {output: _text(output) for output in {each.output for each in answers.values()}}
    return [
        {
            "node": node,
            "state": answer.state,
            "exitCode": answer.exit_code,
            "reason": answer.reason,
            "message": answer.message,
            "output": texts[answer.output],
            "truncated": answer.output.truncated,
            "error": answer.output.error,
        }
        for node, answer in answers.items()
    ]


def write_files(answers: Mapping[str, Answer], folder: Path) -> None:
    """A node without output is left no file, not even that of an earlier run."""
    for node, answer in answers.items():
        path = folder / quote(node, safe="")
        path.unlink(missing_ok=True)
        if (data := answer.output.data) is not None:
            mark = f"\n{cut_mark(len(data))}\n" if answer.output.truncated else ""
            path.write_bytes(data + mark.encode())


def short_names(names: Iterable[str]) -> str:
    """`gpu-[01-03,07], web-1 and 12 more`."""
    ranges: list[tuple[tuple[str, str], list[str]]] = []
    split = (found.groups() for name in names if (found := _LAST_NUMBER.fullmatch(name)))
    for prefix, number, suffix in sorted(split, key=lambda p: (p[0] + p[2], p[0], len(p[1]), p[1])):
        if ranges and ranges[-1][0] == (prefix, suffix) and _next(ranges[-1][1][-1]) == number:
            ranges[-1][1].append(number)
        else:
            ranges.append(((prefix, suffix), [number]))
    texts = []
    for (prefix, suffix), alike in groupby(ranges[:_MOST_RANGES], key=lambda each: each[0]):
        inner = ",".join(f"{ns[0]}-{ns[-1]}" if ns[1:] else ns[0] for _, ns in alike)
        texts.append(prefix + (f"[{inner}]" if re.search("[-,]", inner) else inner) + suffix)
    more = sum(len(numbers) for _, numbers in ranges[_MOST_RANGES:])
    return ", ".join(texts) + (f" and {more} more" if more else "")


def _next(number: str) -> str:
    return number and str(int(number) + 1).zfill(len(number))


def _rank(answer: Answer) -> tuple[bool, bool]:
    return answer.state == NodeStatus.FAILED, bool(_trouble(answer))


def _trouble(answer: Answer) -> str:
    """Empty for a node that succeeded, and whose output was read."""
    parts = []
    if answer.state == NodeStatus.FAILED and answer.reason == Reason.ERROR and answer.exit_code:
        parts.append(f"{NodeStatus.FAILED}: exit code {answer.exit_code}")
    elif answer.state != NodeStatus.SUCCEEDED:
        parts.append(": ".join(filter(None, [answer.state, answer.reason, answer.message])))
    if answer.output.error:
        parts.append(f"output not read: {answer.output.error}")
    return "; ".join(parts)


def _text(output: Output) -> str | None:
    return None if output.data is None else output.data.decode(errors="backslashreplace")


def _lines(output: Output) -> Iterator[str]:
    if text := _text(output):
        yield from text.removesuffix("\n").split("\n")
    if output.truncated:
        yield cut_mark(len(output.data or b""))
