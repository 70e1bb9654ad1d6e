"""Estimates for a target decoder from the draws of a pool, by importance weights.

A draw y weighs w = q(y) / sum(s p(y)), over the pool's decoders p with their shares s. The bounds
are Fay and Feuer's, with one imaginary event as heavy as the reach: the largest weight that was
ever one token away. With W = sum(w), the estimate y, v = sum(w^2 A) / W^2, m = reach / W, and G the
gamma quantile for a mean and a variance:

    upper = min(1, G(1 - alpha; y + m, v + m^2))        lower = min(1, W / N) G(alpha; y, v)

The event's absence is bounded likewise, and the tighter bounds count. ESS alone never justifies a
pass, since it cannot see mass that was never sampled.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ..common.arrays import Bools, Floats, Ints
from ..common.reasons import Code, Reason
from ..decoders.decoder import Decoder
from ..scoring.scores import Scores
from ..sources.source import Rescoring, SampleSet
from ..stats.intervals import Bracket, Estimator, Exact, FayFeuer, WithComplement
from ..stats.weights import StepScores, Weights, kish
from .estimate import Estimate, Method, Weighting

# Above this share of draws, rescoring no longer describes the model that drew them.
_MAX_DISPUTED = 0.01
_NOTABLE_GAP = 0.05
_Blocks = Iterable[tuple[Ints, StepScores]]


@dataclass(frozen=True, eq=False)
class Weighed:
    samples: SampleSet
    weights: Weights
    notes: tuple[Reason, ...] = ()
    disputes: tuple[Reason, ...] = ()


def weigh(
    whole: SampleSet, target: Decoder, within: int | None = None, positions: Ints | None = None
) -> Weighed:
    """Weigh the first `within` tokens of the samples at `positions`; by default, all of each."""
    samples = whole if positions is None else whole.take(positions)
    count, steps = len(samples), min(within or whole.max_new_tokens, whole.max_new_tokens)
    if samples.are_from(target):
        return Weighed(samples, Weights.equal(count, steps))
    assert whole.rescore is not None
    rescoring = whole.rescore(target)
    blocks = rescoring.blocks if positions is None else _among(rescoring.blocks, positions)
    weights = Weights.from_scores(blocks, count, steps)
    disputes = tuple(_disputes(rescoring, len(whole)))
    notes = () if within else _weighted_cut(target, samples.cut, weights.values)
    is_refuted = rescoring.disputed > _MAX_DISPUTED * len(whole)
    return Weighed(samples, weights, (*notes, *disputes), disputes if is_refuted else ())


def _among(blocks: _Blocks, positions: Ints) -> Iterator[tuple[Ints, StepScores]]:
    for held, scores in blocks:
        if (kept := np.isin(held, positions)).any():
            yield np.searchsorted(positions, held[kept]), StepScores(*scores.stacked()[:, kept])


def _disputes(rescoring: Rescoring, total: int) -> Iterator[Reason]:
    if drifted := rescoring.disputed - rescoring.outside_support:
        yield Code.RESCORING_DRIFTED(draws=drifted, total=total)
    if rescoring.outside_support:
        yield Code.RESCORING_OUTSIDE_SUPPORT(draws=rescoring.outside_support, total=total)


def _weighted_cut(target: Decoder, cut: Bools, weights: Floats) -> Iterator[Reason]:
    """A pool's share of cut draws can be far from that of one decoder, which may loop."""
    if (
        weights.any()
        and abs((share := np.average(cut, weights=weights)) - cut.mean()) >= _NOTABLE_GAP
    ):
        yield Code.WEIGHTED_CUT(decoder=target, share=share)


def reweighted_estimate(scores: Scores, weighed: Weighed, target: Decoder) -> Estimate:
    """sum(w A) / sum(w), for (N,) weights w and events A, over those that meet the condition."""
    samples, weights = weighed.samples, weighed.weights
    counted = weights.values * scores.among
    weighted_events, own = counted * scores.value, samples.drawn_by_like(target)
    value = float(weighted_events.sum() / counted.sum()) if counted.any() else None
    # A pool's weights are bounded, so the ESS that they measure can be trusted. One decoder's are
    # not, and its heaviest draws may be the ones that never came.
    measured_ess, is_pool = kish(counted), len(samples.decoders) > 1
    ess = measured_ess if is_pool else min(measured_ess, weights.predicted_ess)
    events, among = int(np.count_nonzero(weighted_events)), int(scores.among.sum())
    has_every_row = np.isin(samples.row_index, samples.row_index[own]).all()
    return Estimate(
        Method.NOTHING_COUNTS if value is None else Method.REWEIGHTED,
        value if weights.supported else None,
        Exact(0.0, 1.0) if value is None else _estimator(scores, weights),
        len(samples),
        events,
        among,
        ess,
        (Code.EVENTS_IN(events=events), Code.DRAWS(draws=among), Code.WITH_ESS(ess=ess)),
        scores=scores.take(own) if has_every_row else None,
        weighting=Weighting(
            float(weighted_events.mean()) if scores.among.all() else value or 0.0,
            measured_ess,
            weights.predicted_ess,
            weights.decodeshift_ess,
            weights.supported,
            weights.missing_mass,
            bool(len(own)),
            weighed.disputes,
        ),
    )


def _estimator(scores: Scores, weights: Weights) -> Estimator:
    """An unknown score meets the condition, and counts against each bound in turn."""
    among = scores.among | scores.unknown

    def bounding(values: Floats) -> Estimator:
        event = _gamma(values, among, weights)
        if not weights.supported:
            return event
        return WithComplement(event, _gamma(1 - values, among, weights))

    lowest = bounding(scores.low)
    return Bracket(lowest, bounding(scores.high)) if scores.unknown.any() else lowest


def _gamma(values: Floats, among: Bools, weights: Weights) -> FayFeuer:
    """Gamma bounds from (N,) values, under a condition that the weighted draws meet with chance c.

    At worst, all the mass m outside the pool's support meets the condition, and is a share
    m / (m + (1 - m) c) of it. So may the mass u = 1 - W / N that the draws failed to find. What
    they did find is then a share c' / (c' + u), where c' = c W / N.
    """
    counted = weights.values * among
    total, missing = float(counted.sum()), weights.missing_mass
    shares = counted * values / total
    condition = total / weights.values.sum()
    missing_share = missing / (missing + (1 - missing) * condition) if missing else 0.0
    seen = float(weights.values.mean())
    if seen < 1 and not among.all():
        seen = float(seen * condition / (seen * condition + 1 - seen))
    return FayFeuer(
        float(shares.sum()),
        float((shares**2).sum()),
        float(weights.reach.max()) / total,
        seen,
        float(missing_share),
    )
