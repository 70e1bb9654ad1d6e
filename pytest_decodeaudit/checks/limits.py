"""Judge a value, certain bounds or a rate against a limit."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

from ..common.measures import Bounds, SampledEstimate
from ..common.reasons import Code
from ..errors import InputError
from ..policy.metrics import SHARES
from ..policy.outcome import point
from ..policy.ranges import ReturnRange
from .findings import Finding, Verdict, said


@dataclass(frozen=True)
class Limit:
    check: str
    value: float
    is_floor: bool

    def __post_init__(self) -> None:
        if not isinstance(self.value, Real) or not math.isfinite(self.value):
            raise InputError(
                f"The limit of {self.check} must be a finite number; got {self.value!r}."
            )

    def __str__(self) -> str:
        return f"at {'least' if self.is_floor else 'most'} {self.value:.12g}"

    def require_room_to_fail(self, name: str, low: float, high: float) -> None:
        """`low` and `high` are the ends of all that the figure could be."""
        if self.allows(low) and self.allows(high):
            hint = " For 1%, write 0.01." if high == 1 and self.value else ""
            raise InputError(
                f"This check cannot fail: the {name} lies from {low:g} to {high:g}, and so is "
                f"always {self}. Give a limit or margin inside that range.{hint}"
            )

    def allows(self, value: float) -> bool:
        return value >= self.value if self.is_floor else value <= self.value

    def worst_first(self, low: Any, high: Any) -> tuple[Any, Any]:
        return (low, high) if self.is_floor else (high, low)


def is_share(metric: str) -> bool:
    return metric in SHARES or metric.startswith("task_")


def as_bounds(value: Any) -> Bounds:
    if isinstance(value, Bounds):
        return value
    if isinstance(value, SampledEstimate):
        raise InputError(
            "This is a bare figure from draws, so it proves nothing. Pass the rate "
            "itself, as in audit.at_most(rate, 0.001), or for a difference rate.minus(other). "
            "at_most(rate, 0) cannot pass on draws, so give the largest rate that you accept."
        )
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InputError(
            f"Cannot judge a {type(value).__name__} against a limit. Give one number, a range or "
            "a rate; rate ratios are for reports only."
        )
    return point(float(value), getattr(value, "name", "value"))


def judge_bounds(bounds: Bounds, limit: Limit, name: str | None = None) -> Finding:
    name = name or bounds.name
    worst, best = limit.worst_first(bounds.lower, bounds.upper)
    witness, _ = limit.worst_first(bounds.lowest, bounds.highest)
    single = bounds.lower == bounds.upper or math.isnan(worst)
    verdict: Verdict = "INCONCLUSIVE"
    remedy: object = bounds.remedy
    if math.isnan(worst):
        remedy = Code.UNDEFINED()
    elif limit.allows(worst):
        verdict = "PASS"
    elif not limit.allows(best if witness is None else witness.value):
        verdict = "FAIL"
    asked = {"name": name, "limit": limit.value, "required": limit}
    span = {"lower": bounds.lower, "upper": bounds.upper, "method": bounds.method}
    message = [Code.VALUE(value=worst, **asked) if single else Code.RANGE(**span, **asked)]
    if witness is not None and witness.setting and (not single or isinstance(bounds, ReturnRange)):
        message += [Code.REACHES(value=witness.value, setting=witness.setting, limit=limit.value)]
    return Finding(
        check=limit.check,
        verdict=verdict,
        reasons=said(message, remedy=[remedy] if verdict == "INCONCLUSIVE" else ()),
        name=name,
        value=worst if single else None,
        lower=bounds.lower,
        upper=bounds.upper,
        limit=limit.value,
        is_floor=limit.is_floor,
    )
