"""Importance weights, and what they say about support and effective sample size."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..common.arrays import Floats, Ints, log_sum_exp

MIN_ESS = 100
# Keeps sums of squared weights finite. A weight this large already makes every bound trivial.
_MAX_LOG_WEIGHT = 300.0


@dataclass(frozen=True, eq=False)
class StepScores:
    """(N, L) logs for a target q against the pool's next-token distribution p."""

    ratio: Floats  # q/p of the drawn token
    spread: Floats  # sum of q^2/p over p's support; the Renyi divergence D2 if nothing is missing
    largest: Floats  # the largest q/p over p's support
    missing: Floats  # q's mass outside p's support

    @staticmethod
    def neutral(count: int, length: int) -> StepScores:
        """The scores of steps that change nothing, as after a completion has ended."""
        ratio, spread, largest = np.zeros((3, count, length))
        return StepScores(ratio, spread, largest, np.full((count, length), -np.inf))

    def stacked(self) -> Floats:
        return np.stack([self.ratio, self.spread, self.largest, self.missing])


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
    def equal(count: int, steps: int) -> Weights:
        """Those of draws from the target itself."""
        return Weights(np.ones(count), np.ones(count), True, 0.0, np.zeros(steps), np.zeros(steps))

    @staticmethod
    def from_scores(blocks: Iterable[tuple[Ints, StepScores]], count: int, steps: int) -> Weights:
        """Through `steps` tokens of `count` draws, which come in blocks to bound the memory."""
        values, reach, lost = np.zeros((3, count))
        # For each step, the logs of sum(w^2) and sum(w^2 g), with w the weight before it.
        squared, grown = np.full((2, steps), -np.inf)
        plain_total, supported = np.zeros(steps), True
        for positions, scores in blocks:
            ratio, spread, largest, missing = scores.stacked()[..., :steps]
            after = ratio.cumsum(1)
            before = np.concatenate([np.zeros((len(ratio), 1)), after[:, :-1]], 1)
            values[positions] = _exp(after[:, -1])
            reach[positions] = _exp((before + largest).max(1))
            lost[positions] = _exp(before + missing).sum(1)
            supported &= bool((before + missing == -np.inf).all())
            squared = np.logaddexp(squared, log_sum_exp(2 * before, 0))
            grown = np.logaddexp(grown, log_sum_exp(2 * before + spread, 0))
            plain_total += np.where(missing > -np.inf, np.inf, spread).sum(0)
        deviation = lost.std(ddof=1) if count > 1 else math.inf
        margin = 0 if supported else 1.96 * deviation / math.sqrt(count)
        alive = grown > -np.inf
        return Weights(
            values,
            reach,
            supported,
            min(1.0, float(lost.mean() + margin)),
            np.where(alive, grown - np.where(alive, squared, 0), np.inf),
            plain_total / count,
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
