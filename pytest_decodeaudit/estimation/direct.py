"""Estimates from a decoder's own draws, whose bounds hold at any sample size."""

from __future__ import annotations

import math

import numpy as np

from ..common.arrays import Bools, Floats
from ..common.reasons import Code, Reason
from ..scoring.scores import Scores
from ..stats.betting import ScoreBets
from ..stats.intervals import Binomial, Bracket, Estimator, Exact, PairedBinomial, Scaled
from .estimate import Estimate, Method


def direct_estimate(scores: Scores, draws: int) -> Estimate:
    """The mean of the scores that meet the condition, which took `draws` draws."""
    method, counted = _method(scores), int(scores.among.sum())
    events = int(np.count_nonzero(scores.value)) if scores.is_yes_or_no else 0
    ess = len(scores.counts) if scores.population and counted else counted
    return Estimate(
        method,
        _mean(scores, scores.value, scores.among) if counted else None,
        _estimator(scores, method),
        draws,
        events,
        counted,
        math.inf if method is Method.EXACT else float(ess),
        _basis(scores, method, events, counted),
        scores=scores,
    )


def is_averaged_by_row(scores: Scores) -> bool:
    """Whether the mean is one of row means, since rows differ in size or are a sample too."""
    if scores.population:
        return bool(scores.counts.max() > 1)
    return scores.rows_count_equally and bool(scores.counts.min() < scores.counts.max())


def _method(scores: Scores) -> Method:
    if not scores.among.any():
        return Method.NOTHING_COUNTS
    if scores.is_exact and not scores.population:
        return Method.EXACT
    is_binomial = scores.is_yes_or_no and not is_averaged_by_row(scores)
    return Method.DIRECT if is_binomial else Method.BETTING


def _mean(scores: Scores, values: Floats, among: Bools) -> float:
    """sum(values) / sum(among), with each of the (N,) terms over its row's size if rows count."""
    if is_averaged_by_row(scores):
        return math.fsum(scores.row_means(values)) / math.fsum(scores.row_means(among))
    return math.fsum(values) / int(among.sum())


def _estimator(scores: Scores, method: Method) -> Estimator:
    """An unknown score meets the condition, and counts against each bound in turn."""
    if method is Method.NOTHING_COUNTS:
        return Exact(*scores.between)
    among = scores.among | scores.unknown
    lowest = _bounding(scores, method, scores.low, among)
    if not scores.unknown.any():
        return lowest
    return Bracket(lowest, _bounding(scores, method, scores.high, among))


def _bounding(scores: Scores, method: Method, values: Floats, among: Bools) -> Estimator:
    low, high = scores.between
    if method is Method.EXACT:
        mean = _mean(scores, values, among)
        return Exact(mean, mean)
    if method is Method.DIRECT and low < 0:
        return PairedBinomial(int((values > 0).sum()), int((values < 0).sum()), len(values))
    if method is Method.DIRECT:
        return Binomial(int(values.sum()), int(among.sum()))
    scaled = ((values - low) / (high - low)).clip(0, 1)
    if scores.population:
        bets = ScoreBets.of(scores.row_means(scaled), scores.row_means(among))
    else:
        counts = scores.counts  # every row's sizes add up to the same
        sizes = counts.min() / counts[scores.row_places] if is_averaged_by_row(scores) else 1.0
        bets = ScoreBets.of(scaled * sizes, among.astype(float) * sizes)
    return Scaled(bets, scores.between)


def _basis(scores: Scores, method: Method, events: int, counted: int) -> tuple[Reason, ...]:
    if method is Method.EXACT:
        return (Code.PROMPTS(prompts=counted),)
    return (
        *([Code.EVENTS_IN(events=events)] if scores.is_yes_or_no else ()),
        Code.DRAWS(draws=counted),
        *([Code.OF_ROWS(rows=len(scores.counts))] if is_averaged_by_row(scores) else ()),
    )
