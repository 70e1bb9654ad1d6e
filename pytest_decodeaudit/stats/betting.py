"""Confidence bounds on the mean of values Z in [0, 1], by betting.

To test the hypothesis E[Z] >= m, start with a wealth of 1, and multiply it after each value:

    W_t = W_{t-1} * (1 + b_t * (m - Z_t)).

The bet b_t >= 0 is fixed before Z_t is seen, and keeps the factor positive. Under the hypothesis
W is a supermartingale, so by Ville's inequality it ever reaches 1 / alpha with a chance of at most
alpha. So does a weighted average of such wealths. The upper bound is the least m that is rejected,
and the lower bound comes from 1 - Z. See Waudby-Smith and Ramdas, "Estimating means of bounded
random variables by betting".

A `factor` multiplies the log-wealth of each bet, as if there were that many times the draws.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..common.arrays import Floats, log_sum_exp

# A bet is given as a stake: the share of the wealth that the worst possible value would lose.
_LARGEST_STAKE = 0.95
# Times 1 / sqrt(N). A smaller stake cannot reject with N values, and only dilutes the average.
_SMALLEST_STAKE = 0.2

# For sequential tests. The first suits a sample with no events, the last a mean near the limit.
STAKES = np.array([0.999, 0.6, 0.28, 0.14, 0.07, 0.03, 0.015, 0.007, 0.003, 0.001])
# The share of the wealth that each starts with, tuned on `python -m benchmarks draws`.
_SHARES = np.array([15, 22, 15, 3, 1.5, 0.5, 0.15, 0.05, 0.02, 0.01])
_LOG_SHARES = np.log(_SHARES / _SHARES.sum())


@dataclass(frozen=True, eq=False)
class ScoreBets:
    """Bounds on sum(E[scores]) / sum(E[sizes]), from a fixed number of independent pairs.

    0 <= score <= size <= 1, and a plain score has size 1. For a candidate mean m,

        W = prod over pairs of 1 + stake * (m * size - score) / (1 - m),

    averaged over stakes. The pairs need not be identically distributed: by the AM-GM inequality,
    E[W] <= 1 if the factors' means average at most 1. Their order does not matter.
    """

    scores: Floats  # (K,), for K distinct pairs
    sizes: Floats  # (K,)
    repeats: Floats  # (K,), how often each pair occurs

    @staticmethod
    def of(scores: Floats, sizes: Floats | None = None) -> ScoreBets:
        pairs = np.stack([scores, np.ones_like(scores) if sizes is None else sizes])
        distinct, repeats = np.unique(pairs, axis=1, return_counts=True)
        return ScoreBets(distinct[0], distinct[1], repeats.astype(float))

    def bounds(self, alpha: float, factor: float = 1) -> tuple[float, float]:
        """The lower and the upper bound. Each errs with a chance of at most `alpha`."""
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

        return _least_rejected(log_wealth, alpha)


@dataclass(frozen=True, eq=False)
class Wealth:
    """The wealth of each of the S `STAKES` against E[Z] >= `limit`, valid at any stopping time.

    For another mean m, W(m) = W(limit) * exp(bets * (m - limit)) is a supermartingale too, since
    1 + x <= exp(x). So one pass over the values gives a bound as well as a test.
    """

    limit: float
    logs: Floats  # (S,), the log of each stake's wealth, with its starting share
    bets: Floats  # (S,), the sum of each stake's bets b_t

    @staticmethod
    def start(limit: float) -> Wealth:
        return Wealth(limit, _LOG_SHARES, np.zeros(len(STAKES)))

    def paths(self, values: Floats, largest: float) -> tuple[Floats, Floats]:
        """`logs` and `bets` after each of the (T,) values, both (T, S).

        b = stake / (largest - limit), where `largest` is the most that a value could have been.
        """
        # Where nothing can be lost, any finite bet will do.
        bets = STAKES / max(largest - self.limit, 1e-6)
        logs = np.log1p(np.outer(self.limit - values, bets)).cumsum(0)
        return self.logs + logs, self.bets + np.outer(np.arange(1, len(values) + 1), bets)

    @property
    def log_total(self) -> float:
        return float(log_sum_exp(self.logs))

    def log_against(self, mean: float, factor: float = 1) -> float:
        """log W(mean), summed over the stakes."""
        gains = self.logs - _LOG_SHARES + self.bets * (mean - self.limit)
        return float(log_sum_exp(_LOG_SHARES + factor * gains))

    def upper(self, alpha: float, factor: float = 1) -> float:
        return _least_rejected(lambda mean: self.log_against(mean, factor), alpha)


def _least_rejected(log_wealth: Callable[[float], float], alpha: float) -> float:
    """The least m in [0, 1] with W(m) >= 1 / alpha, or else 1. W must increase with m."""
    from scipy.optimize import brentq  # slow to import, and most audits never need it

    def excess(mean: float) -> float:
        return log_wealth(mean) + math.log(alpha)

    almost_one = 1 - 1e-12
    if excess(almost_one) <= 0:
        return 1.0
    return 0.0 if excess(0) >= 0 else float(brentq(excess, 0, almost_one, xtol=1e-15))
