"""A target, and whether a figure meets it."""

import math
from typing import NamedTuple


class Target(NamedTuple):
    work: str
    goal: str
    measured: str
    met: bool


def ratio(over: float, under: float) -> float:
    """NaN, which meets no target, where the divisor was too small to measure."""
    return over / under if under > 0 else math.nan


def at_least(work: str, bound: float, value: float, unit: str = "") -> Target:
    return Target(work, f"at least {bound:g}{unit}", f"{value:.2f}{unit}", value >= bound)


def at_most(work: str, bound: float, value: float, unit: str = "") -> Target:
    return Target(work, f"at most {bound:g}{unit}", f"{value:.2f}{unit}", value <= bound)


def under(work: str, bound: float, value: float, unit: str) -> Target:
    return Target(work, f"under {bound:g}{unit}", f"{value:.1f}{unit}", value < bound)


def none(work: str, count: int) -> Target:
    return Target(work, "0", str(count), count == 0)
