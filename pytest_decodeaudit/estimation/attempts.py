"""The chance that one or more of k attempts at a prompt show an event, pass@k, or all, pass^k."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace

import numpy as np

from ..common.arrays import Floats, Ints
from ..common.reasons import Code
from ..errors import InputError
from ..scoring.scores import Scores
from ..stats.intervals import Complement, Estimator, Holding
from .direct import direct_estimate, is_averaged_by_row
from .estimate import Estimate


def over_attempts(single: Estimate, attempts: int) -> Estimate:
    """Group the scores of an estimate for single draws by row, into runs of `attempts` draws."""
    own, scored = single.scores, single.scored
    if attempts == 1 or (own and own.is_exact):
        return single
    assert scored is not None
    weighted_events = scored.weights * scored.scores.value
    chance = float(row_chances(weighted_events, scored.scores.rows, attempts).mean())
    if single.weighting:
        own = _blocks(own, attempts) if own and own.counts.min() >= attempts else None
        own_bounds = direct_estimate(own, single.draws).estimator if own else None
        return replace(
            single,
            value=None if single.value is None else chance,
            estimator=_Pooled(single.estimator, own_bounds, attempts),
            scores=own,
            weighting=replace(single.weighting, plain_estimate=chance),
        )
    assert own is not None
    scores = _row_scores(own, attempts) if own.population else _blocks(own, attempts)
    grouped = direct_estimate(scores, single.draws)
    estimator = grouped.estimator
    if not (own.high.any() or own.population or is_averaged_by_row(own)):
        estimator = _NoEvents(estimator, single.estimator, attempts)
    in_blocks = () if own.population else (Code.IN_BLOCKS(blocks=len(scores), attempts=attempts),)
    return replace(
        single,
        method=grouped.method,
        value=chance,
        estimator=Holding(estimator, min(max(chance, 0.0), 1.0)),
        scores=scores,
        basis=(*single.basis, *in_blocks),
    )


def over_all_attempts(single: Estimate, attempts: int) -> Estimate:
    """pass^k, which is 1 less the pass@k of a miss."""
    if attempts == 1 or (single.scores and single.scores.is_exact):
        return single
    return replace(_complement(over_attempts(_complement(single), attempts)), scored=single.scored)


def _complement(estimate: Estimate) -> Estimate:
    scored, weighting = estimate.scored, estimate.weighting
    return replace(
        estimate,
        value=None if estimate.value is None else 1 - estimate.value,
        estimator=Complement(estimate.estimator),
        scores=estimate.scores and estimate.scores.complement(),
        scored=scored and replace(scored, scores=scored.scores.complement()),
        weighting=weighting and replace(weighting, plain_estimate=1 - weighting.plain_estimate),
    )


def _blocks(scores: Scores, attempts: int) -> Scores:
    """Whether each run of that many draws shows the event. Every row has equally many runs."""
    if not scores.is_in_drawn_order:
        # One shared seed keeps two tables paired. Sorted ones need their own, or would still match.
        scores = scores.shuffled(zlib.crc32(scores.columns.tobytes()) if scores.looks_sorted else 0)
    return scores.first(int(scores.counts.min()) // attempts * attempts).in_runs(attempts)


def _row_scores(scores: Scores, attempts: int) -> Scores:
    """One score for each row: its pass@k."""
    if scores.counts.max() == attempts:
        return _blocks(scores, attempts)
    chances = np.stack([row_chances(column, scores.rows, attempts) for column in scores.columns])
    return replace(scores.with_columns(scores.distinct_rows, chances), is_yes_or_no=False)


def row_chances(weighted_events: Floats, rows: Ints, attempts: int) -> Floats:
    """From (N,) weighted events w A, each distinct row's 1 - e_k(1 - w A) / C(n, k).

    e_k is the k-th elementary symmetric sum over the row's n draws. With every weight 1, this is
    the unbiased pass@k of Chen et al., "Evaluating large language models trained on code".
    """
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
class _NoEvents:
    """Bounds for pass@k with no event at all, which also use the draws that fill no block.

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
