"""The work of `logs`."""

from collections import defaultdict
from collections.abc import Iterator

from rich.text import Text

from daemonsetjob._errors import Failure
from daemonsetjob._signals import Interruption
from daemonsetjob.client.logs import LONGEST_LOG, Gap, Line, LogReader, Source, Wanted
from daemonsetjob.render.output import Format, cut_mark, line, note, print_document, print_lines
from kubeclient import Client, Object


def print_logs(
    client: Client, obj: Object, wanted: Wanted, stop: Interruption, output: Format | None = None
) -> None:
    logs: defaultdict[Source, list[Line | Gap]] = defaultdict(list)
    anything, faults = False, 0
    with LogReader(client, obj, wanted) as reader:
        for batch in reader.batches():
            stop.check()
            if output:
                for each in batch:
                    logs[each.source].append(each)
            else:
                print_lines(_prefixed([each for each in batch if isinstance(each, Line)]))
            for gap in (each for each in batch if isinstance(each, Gap)):
                note(": ".join(filter(None, ["warning", str(gap.source), gap.text])), "yellow")
                faults += gap.fault
            anything = anything or bool(batch)
    if output:
        print_document({"items": [_document(*each) for each in logs.items()]}, output)
    if faults:
        raise Failure(f"{faults} of the logs could not be read")
    if not anything:
        note(f"{obj.key} has no logs{' of failed Jobs' if wanted.failed else ''}")


def _prefixed(lines: list[Line]) -> Iterator[Text]:
    for each in lines:
        prefix = (f"[{each.source}]", "cyan")
        yield line(prefix, " ", each.text)
        if each.cut:
            yield line(prefix, " ", cut_mark(LONGEST_LOG))


def _document(source: Source, items: list[Line | Gap]) -> dict[str, object]:
    lines = [each for each in items if isinstance(each, Line)]
    return {
        "node": source.node,
        "pod": source.pod,
        "container": source.container,
        "step": str(source.step),
        "output": "".join(f"{each.text}\n" for each in lines),
        "truncated": any(each.cut for each in lines),
        "fromReport": bool(lines) and not source.pod,
        "warning": "; ".join(each.text for each in items if isinstance(each, Gap)),
    }
