"""Version 2: the phase's letter, then a tag and a number for each field that is not zero."""

import re

import msgspec

from controller.store.records import REASONS, STEPS, NodeRecord, reason_at

# One for each field of `NodeRecord` after the phase.
_TAGS = "asrcxktwovdpegmbunlizh"
_FIELD = re.compile(rf"([{_TAGS}])(-?[0-9]+)")


def parse(text: str) -> NodeRecord:
    """Raises `ValueError`, also for a phase, a tag or a step that a later release has added."""
    if _FIELD.sub("", text[1:]):
        raise ValueError(text)
    numbers = dict.fromkeys(_TAGS, 0) | {tag: int(n) for tag, n in _FIELD.findall(text[1:])}
    if any(numbers[tag] not in range(len(STEPS)) for tag in "mz"):
        raise ValueError(text)
    listed = {"c": reason_at(numbers["c"]), "m": STEPS[numbers["m"]], "z": STEPS[numbers["z"]]}
    fields = [text[:1], *(numbers | listed).values()]
    named = dict(zip(NodeRecord.__struct_fields__, fields, strict=True))
    return msgspec.convert(named, NodeRecord, strict=False)


def spell(record: NodeRecord) -> str:
    values = msgspec.structs.astuple(record)[1:]
    steps = {"m": STEPS.index(record.step), "z": STEPS.index(record.resumes_at)}
    listed = steps | {"c": REASONS.index(record.reason)}
    numbers = dict(zip(_TAGS, values, strict=True)) | listed
    return record.phase.value + "".join(
        f"{tag}{number:d}" for tag, number in numbers.items() if number
    )
