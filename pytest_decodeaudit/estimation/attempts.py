"""The chance of one or more events in k attempts at a prompt: pass@k, or a risk."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace

import numpy as np

from ..common.arrays import Floats, Ints
from ..errors import InputError
from ..stats.intervals import Estimator, Holding
from .rate import Rate
from .values import MOST, Values


def over_attempts(rate: Rate, attempts: int, weighted_events: Floats, rows: Ints) -> Rate:
    """From the rate of single draws, and each draw's weight times its event, and its row."""
    if attempts == 1 or (rate.values and rate.values.is_exact):
        return rate
    chance = float(row_chances(weighted_events, rows, attempts).mean())
    estimate = None if rate.estimate is None else chance
    rate = replace(rate, estimate=estimate, plain_estimate=chance, attempts=attempts)
    own, single = rate.values, rate.estimator
    if rate.is_reweighted:
        has_blocks = own is not None and own.counts.min() >= attempts
        own = blocks(own, attempts) if own and has_blocks else None
        estimator = _Pooled(single, own.estimator if own else None, attempts)
        return replace(rate, estimator=estimator, values=own)
    assert own is not None
    values = _row_scores(own, attempts) if own.population else blocks(own, attempts)
    is_silent = not (own.figures[MOST].any() or own.population or own.is_judged_by_row)
    bounded = _Silent(values.estimator, single, attempts) if is_silent else values.estimator
    return replace(
        rate,
        method=values.method,
        estimator=Holding(bounded, min(max(chance, 0.0), 1.0)),
        values=values,
        basis=rate.basis + ("" if own.population else f", as {len(values):,} blocks of {attempts}"),
    )


def blocks(values: Values, attempts: int) -> Values:
    """Whether each run of that many draws shows the event. Every row has equally many runs."""
    if not values.is_in_drawn_order:
        # One shared seed keeps two tables paired. Sorted ones need their own, or would still match.
        seed = zlib.crc32(values.figures.tobytes()) if values.looks_grouped else 0
        values = values.shuffled(seed)
    return in_runs(values.first(int(values.counts.min()) // attempts * attempts), attempts)


def in_runs(values: Values, attempts: int) -> Values:
    """The same, where each run's draws are neighbours."""
    figures = values.figures.reshape(3, -1, attempts).max(-1)
    return values.with_figures(values.rows[::attempts], figures)


def _row_scores(values: Values, attempts: int) -> Values:
    if values.counts.max() == attempts:
        return blocks(values, attempts)
    chances = np.stack([row_chances(one, values.rows, attempts) for one in values.figures])
    return replace(values.with_figures(values.distinct_rows, chances), is_yes_or_no=False)


def row_chances(weighted_events: Floats, rows: Ints, attempts: int) -> Floats:
    """For each row, 1 - e_k(1 - w A) / C(n, k), which is the unbiased pass@k for unit weights."""
    order = np.argsort(rows, kind="stable")
    groups = np.split(1 - weighted_events[order], np.flatnonzero(np.diff(rows[order])) + 1)
    require_enough(min(map(len, groups)), attempts)
    degrees = np.arange(1, attempts + 1)
    chances = []
    for clean in groups:
        # means[j] is e_j / C(i, j) over the first i draws, which cannot overflow as e_j would.
        means = np.append(1.0, np.zeros(attempts))
        for seen, value in enumerate(clean, 1):
            means[1:] += np.minimum(degrees / seen, 1) * (value * means[:-1] - means[1:])
        chances.append(1 - means[-1])
    return np.array(chances)


def require_enough(fewest: int, attempts: int) -> None:
    if fewest < attempts:
        raise InputError(
            f"The chance over {attempts} attempts needs as many draws of each prompt; one has "
            f"{fewest}. Raise draws_per_prompt, or give a table more of them."
        )


def _by_concavity(single: Estimator, attempts: int, alpha: float, factor: float) -> float:
    """The mean of 1 - (1 - p)^k is at most its value at the mean of p."""
    return 1 - (1 - single.bounds(alpha, factor)[1]) ** attempts


@dataclass(frozen=True)
class _Silent:
    """With no event at all, the draws that fill no block count too.

    That adds no error: if the blocks can refute a chance at all, they do so with no event.
    """

    blocks: Estimator
    single: Estimator
    attempts: int

    def bounds(self, alpha: float, factor: float = 1) -> tuple[float, float]:
        by_draws = _by_concavity(self.single, self.attempts, alpha, factor)
        return 0.0, min(self.blocks.bounds(alpha, factor)[1], by_draws)


@dataclass(frozen=True)
class _Pooled:
    """From below by one attempt, or by blocks of the decoder's own draws, at half of alpha each."""

    single: Estimator
    own_blocks: Estimator | None
    attempts: int

    def bounds(self, alpha: float, factor: float = 1) -> tuple[float, float]:
        ways = [self.single, self.own_blocks] if self.own_blocks else [self.single]
        lower = max(way.bounds(alpha / len(ways), factor)[0] for way in ways)
        upper = _by_concavity(self.single, self.attempts, alpha, factor)
        return min(lower, upper), upper
