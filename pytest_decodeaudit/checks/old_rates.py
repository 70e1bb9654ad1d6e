"""Compare a rate with one that was accepted before a correction moved its bounds.

Revision 2 counts unknown draws against both. Revision 3 mends those of a single event or miss, of
a reweighted rate that is common or conditional, and of a risk.
"""

from __future__ import annotations

from collections.abc import Set
from typing import Any

from ..estimation.rate import ALPHA, Rate
from ..reproduce.document import RATE_FIELDS, parts
from ..stats.intervals import Binomial, Bracket, Estimator, FayFeuer, WithComplement

_BOUNDS = ("lower", "upper")
# Each bound that has moved, by its name and its value now.
Moved = Set[tuple[str, float]]


def moved_bounds(actual: Any) -> Moved:
    rates = (part for part in parts(actual) if isinstance(part, Rate))
    return {
        (name, rate.bounds()[side])
        for rate in rates
        for side, name in enumerate(_BOUNDS)
        if rate.attempts > 1 or _has_moved(rate.estimator, side, rate.is_conditional)
    }


def _has_moved(estimator: Estimator, side: int, is_conditional: bool) -> bool:
    if isinstance(estimator, Bracket):
        return _has_moved((estimator.lowest, estimator.highest)[side], side, is_conditional)
    if isinstance(estimator, Binomial):
        return (estimator.events, estimator.draws - estimator.events)[side] == 1
    event = estimator.event if isinstance(estimator, WithComplement) else estimator
    is_scaled = (
        isinstance(event, FayFeuer)
        and is_conditional
        and side == 0
        and event.estimate > 0
        and event.seen < 1
    )
    return is_scaled or estimator.bounds(ALPHA)[side] != event.bounds(ALPHA)[side]


def without_moved_bounds(actual: Any, accepted: Any, moved: Moved = frozenset()) -> tuple[Any, Any]:
    """Both values, less each bound that has moved."""
    if isinstance(actual, dict) and isinstance(accepted, dict):
        if all(rate.keys() - {"unknown"} == {*RATE_FIELDS} for rate in (actual, accepted)):
            left_out = {name for name in _BOUNDS if (name, actual[name]) in moved}
            if "unknown" in actual.keys() - accepted.keys():
                left_out = {*_BOUNDS, "unknown"}
            new, old = (
                {k: v for k, v in d.items() if k not in left_out} for d in (actual, accepted)
            )
            return new, old
        shared = actual.keys() & accepted.keys()
        pairs = {key: without_moved_bounds(actual[key], accepted[key], moved) for key in shared}
        return (
            actual | {key: new for key, (new, _) in pairs.items()},
            accepted | {key: old for key, (_, old) in pairs.items()},
        )
    if isinstance(actual, list) and isinstance(accepted, list) and len(actual) == len(accepted):
        both = [without_moved_bounds(*pair, moved) for pair in zip(actual, accepted, strict=True)]
        return [new for new, _ in both], [old for _, old in both]
    return actual, accepted
