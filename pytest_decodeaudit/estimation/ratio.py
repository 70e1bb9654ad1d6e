"""The ratio of two decoders' rates, from one pool's weighted events."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..common.arrays import Bools, Floats
from ..common.measures import SampledEstimate
from ..errors import EvidenceError
from ..sources.source import SampleSet
from ..stats.intervals import gamma_quantile


@dataclass(frozen=True)
class RateRatio:
    """For reports alone: it misses events that the draws never show, so no check accepts it."""

    estimate: float
    interval: tuple[float, float]  # two-sided, 95%
    events: int


def rate_ratio(target: Floats, baseline: Floats, reach: Floats, scale: float) -> RateRatio:
    """`scale` times R = sum(target) / sum(baseline), from the (K,) weights of K events.

    Its gamma bounds have the variance sum((target - R baseline)^2) / sum(baseline)^2 K / (K - 1).
    The upper one adds an imaginary event, as heavy as the largest of the target's (K,) `reach`.
    """
    count, total = int(np.count_nonzero(baseline)), baseline.sum()
    if count < 2:
        raise EvidenceError(f"A rate ratio needs at least 2 events; there are {count}. Draw more.")
    ratio = float(target.sum() / total)
    variance = float(((target - ratio * baseline) ** 2).sum() / total**2) * count / (count - 1)
    extra = float(reach.max() / total)
    lower = gamma_quantile(0.025, ratio, variance)
    upper = gamma_quantile(0.975, ratio + extra, variance + extra**2)
    return RateRatio(SampledEstimate(ratio * scale), (lower * scale, upper * scale), count)


def held_out_low_rate(draws: SampleSet, weights: Floats, hits: Bools, at_most: float) -> Bools:
    """The draws whose prompt has a low rate in the other half of its draws.

    Selecting and estimating on the same draws would bias the ratio.
    """
    _, prompt = np.unique(draws.row_index, return_inverse=True)
    half = np.empty(len(draws), int)
    half[np.lexsort((draws.drawn_by, prompt))] = np.arange(len(draws)) % 2
    size = 2 * (prompt.max() + 1)
    events, totals = (np.bincount(2 * prompt + half, w, size) for w in (weights * hits, weights))
    low: Bools = (totals > 0) & (events <= at_most * totals)
    return low[2 * prompt + 1 - half]
