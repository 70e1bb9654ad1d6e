"""Predict each row's mean and variance from earlier draws, to reduce a sequential test's variance.

The means are control variates, and the variances set the chances of picking each row. The
estimate stays unbiased whatever they are, so a bad prediction costs only draws.

Shapes: n rows, T draws.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..common.arrays import Floats, Ints

# Limits on the share of the variance that is taken to lie within rows.
_MOST_WITHIN = 0.99
_LEAST_WITHIN = 0.05
_UNIFORM_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class Prediction:
    means: Floats  # (n,)
    variances: Floats  # (n,)

    @staticmethod
    def of(rows: Ints, values: Floats, count: int) -> Prediction:
        """From the (T,) values so far and the (T,) row of each. `count` is n."""
        if not len(rows):
            return Prediction(np.zeros(count), np.zeros(count))
        means = _shrunk_means(rows, values, count)
        centre = means.mean()
        variances = _shrunk_means(rows, (values - centre) ** 2, count) - (means - centre) ** 2
        return Prediction(means, variances.clip(0))

    def unbiased(self, rows: Ints, values: Floats | float, chances: Floats) -> Floats:
        """(T,), the doubly robust estimate of the mean over all rows, from each draw:

            Z = mean(g) + (Y - g[i]) / (n * s[i]),

        for a value Y of row i, the predicted means g, and the (n,) `chances` s of being picked.
        """
        residuals = (values - self.means[rows]) / (len(chances) * chances[rows])
        found: Floats = self.means.mean() + residuals
        return found


def pick_chances(variances: Floats) -> Floats:
    """(n,), s = u / n + (1 - u) * sd / sum(sd), with u the uniform share.

    The second term is Neyman's allocation. The first keeps every row's weight 1 / (n s) bounded.
    """
    spreads, count = np.sqrt(variances), len(variances)
    if not spreads.any():
        return np.full(count, 1 / count)
    chances: Floats = _UNIFORM_SHARE / count + (1 - _UNIFORM_SHARE) * spreads / spreads.sum()
    return chances


def _shrunk_means(rows: Ints, values: Floats, count: int) -> Floats:
    """(n,), each row's mean shrunk to the overall one: (sum + k * overall) / (draws + k).

    k = r / (1 - r) counts pseudo-draws, where r is the share of the variance within rows.
    """
    draws, sums, squares = (np.bincount(rows, w, count) for w in (None, values, values**2))
    seen, repeated = draws > 0, draws > 1
    overall = (sums[seen] / draws[seen]).mean()
    total = (squares[seen] / draws[seen]).mean() - overall**2
    share = _MOST_WITHIN
    if repeated.any() and total > 1e-12:
        deviations = squares[repeated] - sums[repeated] ** 2 / draws[repeated]
        within = (deviations / (draws[repeated] - 1)).mean()
        share = min(max(within / total, _LEAST_WITHIN), _MOST_WITHIN)
    pseudo_draws = share / (1 - share)
    means: Floats = (sums + pseudo_draws * overall) / (draws + pseudo_draws)
    return means
