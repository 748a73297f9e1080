"""What happened in a trial, for the message of its failure."""

import itertools

from .._request_proxy import ProxiedRequest
from ._faults import Trial

_BEFORE, _AFTER = 8, 20
_MARKS = {
    "kill": "the controller is killed",
    "lost-answer": "the answer to that write is lost",
    "stale-cache": "the watches of {} are held back",
    "kill-before": "the controller is killed, and that write never reaches the server",
}


class History:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._fault: str | None = None

    def add(self, request: ProxiedRequest) -> None:
        self._lines.append(f"    {request}")

    def note(self, text: str) -> None:
        self._lines.append(f"  - {text}")

    def mark_fault(self, trial: Trial) -> None:
        self._fault = f"  > {_MARKS[trial.fault].format(trial.plural)}"
        self._lines.append(self._fault)

    def excerpt(self) -> str:
        """The lines around the fault, or the last ones if there was none."""
        runs = ((line, len(list(same))) for line, same in itertools.groupby(list(self._lines)))
        lines = [line if count == 1 else f"{line} ({count} times)" for line, count in runs]
        if self._fault in lines:
            at = lines.index(self._fault)
            start, end = max(0, at - _BEFORE), at + 1 + _AFTER
        else:
            start, end = max(0, len(lines) - _AFTER), len(lines)
        earlier = [f"    ({start} earlier)"] if start else []
        later = [f"    ({len(lines) - end} later)"] if end < len(lines) else []
        return "\n".join([*earlier, *lines[start:end], *later]) or "    (none)"
