"""Bounds on the mean of values in [0, 1], by betting against each mean that they might have.

If the mean of Z is m or more, a wealth that is multiplied by 1 + b (m - Z) for each value is
expected not to grow, for any bet b >= 0 that is chosen beforehand and cannot ruin it. So it reaches
1 / a with a chance of at most a, and so does an average of such wealths. See Waudby-Smith and
Ramdas, "Estimating means of bounded random variables by betting".
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..common.arrays import Floats, log_sum_exp

# A bet is given as a stake: the share of the wealth that the worst value would lose.
_LARGEST_STAKE = 0.95
# Times 1 / sqrt(N). A smaller stake pays on no sample of N, and would only dilute the others.
_SMALLEST_STAKE = 0.2

# Until settled. The first stake suits no events at all, and the last a limit very near the mean.
STAKES = np.array([0.999, 0.6, 0.28, 0.14, 0.07, 0.03, 0.015, 0.007, 0.003, 0.001])
# The share of the wealth that each starts with, tuned on `python -m benchmarks draws`.
_SHARES = np.array([15, 22, 15, 3, 1.5, 0.5, 0.15, 0.05, 0.02, 0.01])
_LOG_SHARES = np.log(_SHARES / _SHARES.sum())


@dataclass(frozen=True, eq=False)
class ScoreBets:
    """Bounds on sum(E[scores]) / sum(E[sizes]), for a fixed number of independent pairs of them.

    0 <= score <= size <= 1, and a plain score has size 1. Against a mean m the wealth is the
    product of 1 + stake (m size - score) / (1 - m). Its factors may differ in their means, since
    their product is at most that of equal ones. It does not depend on the order of the values.
    """

    scores: Floats
    sizes: Floats
    repeats: Floats  # how often each pair occurs

    @staticmethod
    def of(scores: Floats, sizes: Floats | None = None) -> ScoreBets:
        pairs = np.stack([scores, np.ones_like(scores) if sizes is None else sizes])
        distinct, repeats = np.unique(pairs, axis=1, return_counts=True)
        return ScoreBets(distinct[0], distinct[1], repeats.astype(float))

    def bounds(self, alpha: float, factor: float = 1) -> tuple[float, float]:
        lower = 1 - self._upper(self.sizes - self.scores, alpha, factor)
        return lower, self._upper(self.scores, alpha, factor)

    def _upper(self, scores: Floats, alpha: float, factor: float) -> float:
        repeats = self.repeats * factor
        halvings = math.log2(_LARGEST_STAKE / _SMALLEST_STAKE * math.sqrt(repeats.sum()))
        stakes = _LARGEST_STAKE / 2 ** np.arange(max(halvings, 1))

        def log_wealth(mean: float) -> float:
            gains = (mean * self.sizes - scores) / (1 - mean)
            each = np.array([np.log1p(stake * gains) @ repeats for stake in stakes])
            return float(log_sum_exp(each)) - math.log(len(stakes))

        return _least_refuted(log_wealth, alpha)


@dataclass(frozen=True, eq=False)
class Wealth:
    """Of each of `STAKES`, bet against a mean of `limit` or more. It holds whenever one stops.

    Against another mean m it is exp(bets (m - limit)) times as large.
    """

    limit: float
    logs: Floats
    bets: Floats  # the sum of each stake's bets

    @staticmethod
    def start(limit: float) -> Wealth:
        return Wealth(limit, _LOG_SHARES, np.zeros(len(STAKES)))

    def paths(self, values: Floats, largest: float) -> tuple[Floats, Floats]:
        """`logs` and `bets` after each of the T values, as (T, stakes).

        No value could have been above `largest`.
        """
        # Where nothing can be lost, any finite bet will do.
        bets = STAKES / max(largest - self.limit, 1e-6)
        logs = np.log1p(np.outer(self.limit - values, bets)).cumsum(0)
        return self.logs + logs, self.bets + np.outer(np.arange(1, len(values) + 1), bets)

    @property
    def log_total(self) -> float:
        return float(log_sum_exp(self.logs))

    def log_against(self, mean: float, factor: float = 1) -> float:
        gains = self.logs - _LOG_SHARES + self.bets * (mean - self.limit)
        return float(log_sum_exp(_LOG_SHARES + factor * gains))

    def upper(self, alpha: float, factor: float = 1) -> float:
        return _least_refuted(lambda mean: self.log_against(mean, factor), alpha)


def _least_refuted(log_wealth: Callable[[float], float], alpha: float) -> float:
    """The least mean against which the wealth, which rises with the mean, reaches 1 / alpha."""
    from scipy.optimize import brentq  # slow to import, and most audits never need it

    def excess(mean: float) -> float:
        return log_wealth(mean) + math.log(alpha)

    almost_one = 1 - 1e-12
    if excess(almost_one) <= 0:
        return 1.0
    return 0.0 if excess(0) >= 0 else float(brentq(excess, 0, almost_one, xtol=1e-15))
