"""Version 1, which is only read: a letter and up to nine numbers between commas."""

from controller.store.records import NodePhase, NodeRecord, reason_of

_NUMBERS = 9


def parse(text: str) -> NodeRecord:
    """Raises `ValueError`. `D` and the ninth number asked for a live read, as any load now does."""
    numbers = [int(field or 0) for field in text[1:].split(",")]
    if len(numbers) > _NUMBERS or text[:1] not in tuple("WDARSF"):
        raise ValueError(text)
    attempts, seconds, run, reason, code, stuck, retry_at, since, *_ = numbers + [0] * _NUMBERS
    phase = NodePhase.PENDING if text[0] == "D" else NodePhase(text[0])
    return NodeRecord(
        phase, attempts, seconds, run, reason_of(reason), code, bool(stuck), retry_at, since
    )
