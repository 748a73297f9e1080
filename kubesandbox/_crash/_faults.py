"""The faults, and how a trial is named."""

import re
from typing import Literal, NamedTuple, Self, cast

from .._request_proxy import WRITE_VERBS
from ._writes import Write

Fault = Literal["kill", "lost-answer", "stale-cache", "kill-before"]

DEFAULT_FAULTS: tuple[Fault, ...] = ("kill", "lost-answer", "stale-cache")
FAULTS: tuple[Fault, ...] = (*DEFAULT_FAULTS, "kill-before")

_TRIAL = re.compile(r"(\S+) at (\S+) (\S+)(?: (.+))? #([1-9]\d*)")
_IN_WORDS = {
    "kill": "the controller was killed once {} was stored, and was started again",
    "lost-answer": "{} was stored, but the answer was lost",
    "stale-cache": "{} was stored, and the watches of {plural} were then held back",
    "kill-before": "the controller was killed just before {} was stored, and was started again",
}


class Trial(NamedTuple):
    """One fault at one write. Its `str` is what `crash_test` takes as `only`."""

    fault: Fault
    write: Write

    def __str__(self) -> str:
        return f"{self.fault} at {self.write}"

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _TRIAL.fullmatch(text.strip())
        if not match or match[1] not in FAULTS or match[2] not in WRITE_VERBS:
            raise ValueError(
                f'{text!r} names no trial. Write it as in "kill at create configmaps web #1", '
                f"with one of the faults {', '.join(FAULTS)}"
            )
        fault, verb, resource, name, number = match.groups("")
        if fault == "kill-before" and name:
            raise ValueError(f"kill-before counts the writes to all {resource}: leave out {name!r}")
        return cls(cast(Fault, fault), Write(verb, resource, name, int(number)))

    @property
    def plural(self) -> str:
        return self.write.resource.partition("/")[0]

    def in_words(self) -> str:
        verb, resource, name, number = self.write
        write = f"the {_ordinal(number)} {verb} of {resource} {name}".rstrip()
        return _IN_WORDS[self.fault].format(write, plural=self.plural)


def _ordinal(number: int) -> str:
    endings = {} if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}
    return f"{number}{endings.get(number % 10, 'th')}"
