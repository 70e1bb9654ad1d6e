"""Measured values that know their name, so that a check can say what it judged."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self


class Metric(float):
    """An exact value. It is an ordinary float in every other respect."""

    name: str

    def __new__(cls, value: float, name: str = "value") -> Self:
        metric = super().__new__(cls, value)
        metric.name = name
        return metric


@dataclass(frozen=True)
class Witness:
    """A value that really occurs, and the setting at which it does."""

    value: float
    setting: str


@dataclass(frozen=True)
class Bounds:
    """Certain limits on a value, or on all the values of a range of settings.

    A check passes on the limits, and fails on the limits or on a witness.
    """

    name: str
    lower: float
    upper: float
    lowest: Witness | None = None
    highest: Witness | None = None
    method: str = "outer bound"
    remedy: str = ""

    @property
    def exact(self) -> bool:
        """Whether both limits are reached."""
        if self.lowest is None or self.highest is None:
            return False
        return (self.lowest.value, self.highest.value) == (self.lower, self.upper)
