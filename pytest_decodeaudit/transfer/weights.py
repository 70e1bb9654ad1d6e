"""Importance weights, and what they say about support and effective sample size."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..common.arrays import Floats, log_sum_exp
from .draws import StepScores

MIN_ESS = 100
# Keeps sums of squared weights finite. A weight this large already makes every bound trivial.
_MAX_LOG_WEIGHT = 300.0


@dataclass(frozen=True, eq=False)
class Weights:
    """Per draw, through the first `within` tokens: w = product of q/p, and its diagnostics."""

    values: Floats
    reach: Floats  # the largest weight that was ever one token away
    supported: bool
    missing_mass: float  # upper bound on the target's mass that the pool cannot produce
    d2_per_step: Floats  # averaged with squared weights, over the pool's support
    decodeshift_d2_per_step: Floats  # averaged over the audit's prefixes

    @staticmethod
    def from_scores(scores: StepScores, within: int | None = None) -> Weights:
        ratio, spread, largest, missing = scores.stacked()[..., :within]
        after = ratio.cumsum(1)
        before = np.concatenate([np.zeros((len(ratio), 1)), after[:, :-1]], 1)
        squared, grown = log_sum_exp(2 * before, 0), log_sum_exp(2 * before + spread, 0)
        alive = grown > -np.inf
        lost = _exp(before + missing).sum(1)
        deviation = lost.std(ddof=1) if len(lost) > 1 else math.inf
        supported = bool((before + missing == -np.inf).all())
        margin = 0 if supported else 1.96 * deviation / math.sqrt(len(lost))
        return Weights(
            _exp(after[:, -1]),
            _exp((before + largest).max(1)),
            supported,
            min(1.0, float(lost.mean() + margin)),
            np.where(alive, grown - np.where(alive, squared, 0), np.inf),
            np.where(missing > -np.inf, np.inf, spread).mean(0),
        )

    @property
    def measured_ess(self) -> float:
        return kish(self.values)

    @property
    def predicted_ess(self) -> float:
        """N exp(-D), from E[w_t^2] = E[w_(t-1)^2 g_t]."""
        return len(self.values) * math.exp(-max(self.d2_per_step.sum(), 0))

    @property
    def decodeshift_ess(self) -> float:
        """DecodeShift's predictor: 0 at a support barrier, where D2 is infinite."""
        return len(self.values) * math.exp(-max(self.decodeshift_d2_per_step.sum(), 0))


def kish(weights: Floats) -> float:
    """(sum w)^2 / sum w^2, or 0 with no weight at all."""
    if not weights.any():
        return 0.0
    scaled = weights / weights.max()
    return float(scaled.sum() ** 2 / (scaled**2).sum())


def _exp(logs: Floats) -> Floats:
    return np.exp(np.minimum(logs, _MAX_LOG_WEIGHT))
