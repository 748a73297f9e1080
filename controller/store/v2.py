"""Version 2: the phase's letter, then a tag and a number for each field that is not zero."""

import re

import msgspec

from api.steps import Step
from controller.store.records import REASON_CODES, NodeRecord, reason_of

# One for each field of `NodeRecord` after the phase.
_TAGS = "asrcxktwovdpegmbunlizhfqj"
_CAUSE_TAGS, _STEP_TAGS = "cf", "mz"
_STEPS = {0: None} | {step.code: step for step in Step}
_FIELD = re.compile(rf"([{_TAGS}])(-?[0-9]+)")


def parse(text: str) -> NodeRecord:
    """Raises `ValueError`, also for a phase, a tag or a step that a later release has added."""
    if _FIELD.sub("", text[1:]):
        raise ValueError(text)
    numbers = dict.fromkeys(_TAGS, 0) | {tag: int(n) for tag, n in _FIELD.findall(text[1:])}
    if any(numbers[tag] not in _STEPS for tag in _STEP_TAGS):
        raise ValueError(text)
    causes = {tag: reason_of(numbers[tag]) for tag in _CAUSE_TAGS}
    steps = {tag: _STEPS[numbers[tag]] for tag in _STEP_TAGS}
    fields = [text[:1], *(numbers | causes | steps).values()]
    named = dict(zip(NodeRecord.__struct_fields__, fields, strict=True))
    return msgspec.convert(named, NodeRecord, strict=False)


def spell(record: NodeRecord) -> str:
    numbers = dict(zip(_TAGS, msgspec.structs.astuple(record)[1:], strict=True))
    numbers |= {tag: REASON_CODES[numbers[tag]] for tag in _CAUSE_TAGS}
    numbers |= {tag: numbers[tag].code for tag in _STEP_TAGS if numbers[tag]}
    return record.phase.value + "".join(
        f"{tag}{number:d}" for tag, number in numbers.items() if number
    )
