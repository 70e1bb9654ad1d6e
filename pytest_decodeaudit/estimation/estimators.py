"""From each draw's outcome and weight to a reweighted estimate with bounds."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from ..common.arrays import Bools, Floats
from ..stats.intervals import Bracket, Estimator, FayFeuer, WithComplement
from ..stats.weights import Weights, kish


class Method(StrEnum):
    EXACT = "exact"
    DIRECT = "direct draws, binomial"
    BETTING = "direct draws, betting"
    SETTLED = "drawn until settled"
    UNPAIRED = "two rates, unpaired"
    REWEIGHTED = "reweighted, Fay-Feuer"
    NOTHING_COUNTS = "no draw counts"
    PLANNED = "planned"


@dataclass(frozen=True, eq=False)
class Outcomes:
    """(N,) for each draw."""

    values: Floats  # its score, or 1 for an event, as it stands; 0 outside the condition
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


def reweighted_estimator(outcomes: Outcomes, weights: Weights) -> Estimator:
    """Unknown draws count against each bound in turn."""
    if outcomes.unknown.any():
        return Bracket(*(reweighted_estimator(outcomes.assuming(v), weights) for v in (0, 1)))
    event = _gamma(outcomes.values, outcomes.among, weights)
    if not weights.supported:
        return event
    return WithComplement(event, _gamma(1 - outcomes.values, outcomes.among, weights))


def _gamma(values: Floats, among: Bools, weights: Weights) -> FayFeuer:
    """At worst all the missing mass m meets the condition, which the rest meets with chance c.

    Its share of the condition is then m / (m + (1 - m) c). So may the mass u = 1 - W / N, which
    the draws failed to find, and what they did find is then a share c' / (c' + u) of it.
    """
    counted = weights.values * among
    total, missing = float(counted.sum()), weights.missing_mass
    shares = counted * values / total
    condition = total / weights.values.sum()
    missing_share = missing / (missing + (1 - missing) * condition) if missing else 0.0
    seen = float(weights.values.mean())
    if seen < 1 and not among.all():
        seen = float(seen * condition / (seen * condition + 1 - seen))
    return FayFeuer(
        float(shares.sum()),
        float((shares**2).sum()),
        float(weights.reach.max()) / total,
        seen,
        float(missing_share),
    )


def screened_ess(outcomes: Outcomes, weights: Weights, pool_size: int) -> float:
    """The effective sample size that a check judges."""
    measured = kish(weights.values * outcomes.among)
    # A pool's weights are bounded, so what they measure can be trusted.
    if pool_size > 1:
        return measured
    return min(measured, weights.predicted_ess)
