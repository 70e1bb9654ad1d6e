"""Guess each row's mean and variance from earlier draws. A bad guess only costs draws."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..common.arrays import Floats, Ints

_MOST_ALIKE = 0.99
_LEAST_ALIKE = 0.05
_UNIFORM_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class Prediction:
    """For each of n rows."""

    means: Floats
    variances: Floats

    @staticmethod
    def of(rows: Ints, values: Floats, count: int) -> Prediction:
        """From the values drawn so far, and the row of each."""
        if not len(rows):
            return Prediction(np.zeros(count), np.zeros(count))
        means = _shrunk_means(rows, values, count)
        centre = means.mean()
        variances = _shrunk_means(rows, (values - centre) ** 2, count) - (means - centre) ** 2
        return Prediction(means, variances.clip(0))

    def unbiased(self, rows: Ints, values: Floats | float, chances: Floats) -> Floats:
        """Z = mean(g) + (Y - g_i) / (n s_i), whose mean is the mean over all rows."""
        surprises = (values - self.means[rows]) / (len(chances) * chances[rows])
        found: Floats = self.means.mean() + surprises
        return found


def pick_chances(variances: Floats) -> Floats:
    """In part uniform, so that no row is forgotten, and in part where the values vary."""
    spreads, count = np.sqrt(variances), len(variances)
    if not spreads.any():
        return np.full(count, 1 / count)
    chances: Floats = _UNIFORM_SHARE / count + (1 - _UNIFORM_SHARE) * spreads / spreads.sum()
    return chances


def _shrunk_means(rows: Ints, values: Floats, count: int) -> Floats:
    """Each row's mean, with r / (1 - r) imaginary draws at the mean of all rows.

    r is the share of the variance that lies within rows, so rows that are alike are shrunk most.
    """
    draws, sums, squares = (np.bincount(rows, w, count) for w in (None, values, values**2))
    seen, repeated = draws > 0, draws > 1
    overall = (sums[seen] / draws[seen]).mean()
    total = (squares[seen] / draws[seen]).mean() - overall**2
    alike = _MOST_ALIKE
    if repeated.any() and total > 1e-12:
        deviations = squares[repeated] - sums[repeated] ** 2 / draws[repeated]
        within = (deviations / (draws[repeated] - 1)).mean()
        alike = min(max(within / total, _LEAST_ALIKE), _MOST_ALIKE)
    imaginary = alike / (1 - alike)
    means: Floats = (sums + imaginary * overall) / (draws + imaginary)
    return means
