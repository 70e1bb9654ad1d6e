"""From each draw's outcome and weight to an estimate with bounds. These are pure functions."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from ..common.arrays import Bools, Floats
from .intervals import Binomial, Bracket, Estimator, Exact, FayFeuer
from .weights import Weights, kish


class Method(StrEnum):
    EXACT = "exact"
    DIRECT = "direct draws, binomial"
    REWEIGHTED = "reweighted, Fay-Feuer"
    NOTHING_COUNTS = "no draw counts"
    PLANNED = "planned"


@dataclass(frozen=True, eq=False)
class Outcomes:
    """(N,) for each draw."""

    values: Floats  # 1 for an event, as the draw stands; 0 outside the condition
    among: Bools  # whether it meets the condition
    unknown: Bools  # whether the whole completion might have been judged otherwise

    def assuming(self, value: float) -> Outcomes:
        """As if every unknown draw met the condition and had `value`: the worst for one bound."""
        values = np.where(self.unknown, value, self.values)
        return Outcomes(values, self.among | self.unknown, np.zeros_like(self.unknown))


def estimate(outcomes: Outcomes, weights: Weights) -> float | None:
    """sum(w A) / sum(w) over the draws that meet the condition; None if they have no weight."""
    counted = weights.values * outcomes.among
    return float((counted * outcomes.values).sum() / counted.sum()) if counted.any() else None


def estimator_for(method: Method, outcomes: Outcomes, weights: Weights) -> Estimator:
    """Unknown draws count against each bound in turn."""
    if method is Method.NOTHING_COUNTS:
        return Exact(0.0, 1.0)
    if outcomes.unknown.any():
        lowest, highest = (estimator_for(method, outcomes.assuming(v), weights) for v in (0, 1))
        return Bracket(lowest, highest)
    if method is Method.REWEIGHTED:
        return _reweighted(outcomes, weights)
    events, draws = int(outcomes.values.sum()), int(outcomes.among.sum())
    if method is Method.EXACT:
        return Exact(events / draws, events / draws)
    return Binomial(events, draws)


def _reweighted(outcomes: Outcomes, weights: Weights) -> FayFeuer:
    """At worst all the missing mass m meets the condition, which the rest meets with chance c.

    Its share of the condition is then m / (m + (1 - m) c).
    """
    counted = weights.values * outcomes.among
    total, missing = float(counted.sum()), weights.missing_mass
    shares = counted * outcomes.values / total
    condition = total / weights.values.sum()
    missing_share = missing / (missing + (1 - missing) * condition) if missing else 0.0
    return FayFeuer(
        float(shares.sum()),
        float((shares**2).sum()),
        float(weights.reach.max()) / total,
        float(weights.values.mean()),
        float(missing_share),
    )


def screened_ess(method: Method, outcomes: Outcomes, weights: Weights, pool_size: int) -> float:
    """The effective sample size that a check judges."""
    if method is Method.EXACT:
        return math.inf
    measured = kish(weights.values * outcomes.among)
    # A pool's weights are bounded, so what they measure can be trusted.
    if pool_size > 1:
        return measured
    return min(measured, weights.predicted_ess)
