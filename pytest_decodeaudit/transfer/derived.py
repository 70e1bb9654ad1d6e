"""Figures built on weighted events: ratios between decoders, and risk over several attempts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..common.arrays import Bools, Floats, Ints
from ..errors import EvidenceError, InputError
from .draws import Draws
from .intervals import gamma_quantile


@dataclass(frozen=True)
class RateRatio:
    """For reports alone: it misses events that the draws never show, so no check accepts it."""

    estimate: float
    interval: tuple[float, float]  # two-sided, 95%
    events: int


def rate_ratio(target: Floats, baseline: Floats, reach: Floats, scale: float) -> RateRatio:
    """The ratio of two rates, from the weights and the target's reach of K events."""
    count, total = int(np.count_nonzero(baseline)), baseline.sum()
    if count < 2:
        raise EvidenceError(f"A rate ratio needs at least 2 events; there are {count}. Draw more.")
    ratio = float(target.sum() / total)
    variance = float(((target - ratio * baseline) ** 2).sum() / total**2) * count / (count - 1)
    extra = float(reach.max() / total)
    lower = gamma_quantile(0.025, ratio, variance)
    upper = gamma_quantile(0.975, ratio + extra, variance + extra**2)
    return RateRatio(ratio * scale, (lower * scale, upper * scale), count)


def held_out_low_rate(draws: Draws, weights: Floats, hits: Bools, at_most: float) -> Bools:
    """The draws whose prompt has a low rate in the other half of its draws.

    Selecting and estimating on the same draws would bias the ratio.
    """
    _, prompt = np.unique(draws.prompt_index, return_inverse=True)
    half = np.empty(len(draws), int)
    half[np.lexsort((draws.drawn_by, prompt))] = np.arange(len(draws)) % 2
    size = 2 * (prompt.max() + 1)
    events, totals = (np.bincount(2 * prompt + half, w, size) for w in (weights * hits, weights))
    low: Bools = (totals > 0) & (events <= at_most * totals)
    return low[2 * prompt + 1 - half]


def risk_estimate(weighted_hits: Floats, prompt_index: Ints, attempts: int) -> float:
    """Mean over prompts of 1 - e_r(1 - w A) / C(n, r), which is pass@r for unit weights."""
    order = np.argsort(prompt_index, kind="stable")
    groups = np.split(1 - weighted_hits[order], np.flatnonzero(np.diff(prompt_index[order])) + 1)
    if (fewest := min(map(len, groups))) < attempts:
        raise InputError(
            f"The risk over {attempts} attempts needs as many draws of each prompt; one has "
            f"{fewest}. Raise draws_per_prompt."
        )
    degrees = np.arange(1, attempts + 1)
    risks = []
    for clean in groups:
        # means[j] is e_j / C(i, j) over the first i draws, which cannot overflow as e_j would.
        means = np.append(1.0, np.zeros(attempts))
        for seen, value in enumerate(clean, 1):
            means[1:] += np.minimum(degrees / seen, 1) * (value * means[:-1] - means[1:])
        risks.append(1 - means[-1])
    return float(np.mean(risks))
