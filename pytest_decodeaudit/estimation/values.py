"""The values of direct draws by row, and the exact bounds that suit them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..common.arrays import Bools, Floats, Ints, numbered_within
from ..common.digests import digest
from ..stats.betting import ScoreBets
from ..stats.intervals import (
    SHARE,
    Binomial,
    Bracket,
    Estimator,
    Exact,
    PairedBinomial,
    Scaled,
    Span,
)
from .estimators import Method, Outcomes

STATED, LEAST, MOST = range(3)
_TRIAL_SHUFFLES = 20
_SUSPECT_DEVIATIONS = 3


@dataclass(frozen=True, eq=False)
class Values:
    """N independent values."""

    rows: Ints
    # (3, N): as each stands, at the least and at the most. Only an unknown draw's differ.
    figures: Floats
    among: Bools  # whether it meets the condition; if not, it stands at 0
    between: Span = SHARE
    is_yes_or_no: bool = True  # or the difference of two such
    is_exact: bool = False  # another run would give the same
    population: bool = False  # the rows are a sample too
    rows_count_equally: bool = True  # else each value does
    # Others' draws may have been sorted or grouped by how they came out.
    is_in_drawn_order: bool = True

    @staticmethod
    def of(outcomes: Outcomes, rows: Ints, between: Span | None) -> Values:
        extremes = (outcomes.assuming(end).values for end in between or SHARE)
        figures = np.stack([outcomes.values, *extremes])
        return Values(rows, figures, outcomes.among, between or SHARE, between is None)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: Ints) -> Values:
        rows, among = self.rows[positions], self.among[positions]
        return replace(self, rows=rows, figures=self.figures[:, positions], among=among)

    def shuffled(self, seed: int = 0) -> Values:
        """Ordered by row, and at random within each."""
        # Through a digest, since a plain seed may be the very one that made the draws.
        places = np.random.default_rng(int(digest(["shuffle", seed]), 16)).random(len(self))
        return self.take(np.lexsort((places, self.rows)))

    @property
    def looks_grouped(self) -> bool:
        """Whether neighbours within a row are more alike or in order than after a shuffle."""
        if self.is_in_drawn_order or self.counts.max() < 2:
            return False
        by_row = self.first(self.counts)
        is_same_row = np.diff(by_row.rows) == 0

        def signs(ordered: Values) -> Floats:
            rises = np.diff(ordered.figures[STATED])[is_same_row]
            return np.array([-np.abs(rises).sum(), rises.sum(), -rises.sum()])

        shuffled = np.array([signs(by_row.shuffled(seed + 1)) for seed in range(_TRIAL_SHUFFLES)])
        suspect = shuffled.mean(0) + _SUSPECT_DEVIATIONS * shuffled.std(0) + 1e-9
        return bool((signs(by_row) > suspect).any())

    def first(self, counts: Ints | int) -> Values:
        """That many of each row, ordered by row."""
        allowed = np.broadcast_to(counts, self.counts.shape)[self._grouped[1]]
        kept = np.flatnonzero(numbered_within(self.rows) < allowed)
        return self.take(kept[np.argsort(self.rows[kept], kind="stable")])

    def with_figures(self, rows: Ints, figures: Floats) -> Values:
        return replace(self, rows=rows, figures=figures, among=np.ones(len(rows), bool))

    @cached_property
    def _grouped(self) -> tuple[Ints, Ints, Ints]:
        return np.unique(self.rows, return_inverse=True, return_counts=True)

    @property
    def distinct_rows(self) -> Ints:
        return self._grouped[0]

    @property
    def counts(self) -> Ints:
        """Of each of `distinct_rows`."""
        return self._grouped[2]

    def row_means(self, values: Floats | Bools) -> Floats:
        means: Floats = np.bincount(self._grouped[1], values) / self.counts
        return means

    def by_row(self) -> Values:
        """Each row's mean as its one score."""
        means = np.stack(list(map(self.row_means, self.figures)))
        return replace(self.with_figures(self.distinct_rows, means), is_yes_or_no=False)

    @property
    def is_judged_by_row(self) -> bool:
        if self.population:
            return bool(self.counts.max() > 1)
        return self.rows_count_equally and bool(self.counts.min() < self.counts.max())

    @property
    def method(self) -> Method:
        if not self.among.any():
            return Method.NOTHING_COUNTS
        if self.is_exact and not self.population:
            return Method.EXACT
        return Method.DIRECT if self.is_yes_or_no and not self.is_judged_by_row else Method.BETTING

    @property
    def estimate(self) -> float | None:
        return self._mean(self.figures[STATED], self.among) if self.among.any() else None

    def _mean(self, values: Floats, among: Bools) -> float:
        if self.is_judged_by_row:
            return math.fsum(self.row_means(values)) / math.fsum(self.row_means(among))
        return math.fsum(values) / int(among.sum())

    @property
    def estimator(self) -> Estimator:
        """Unknown draws meet the condition, and count against each bound in turn."""
        if self.method is Method.NOTHING_COUNTS:
            return Exact(*self.between)
        unknown = self.figures[LEAST] < self.figures[MOST]
        if not unknown.any():
            return self._estimator(self.figures[LEAST], self.among)
        among = self.among | unknown
        return Bracket(*(self._estimator(self.figures[at], among) for at in (LEAST, MOST)))

    def _estimator(self, values: Floats, among: Bools) -> Estimator:
        (low, high), method = self.between, self.method
        if method is Method.EXACT:
            mean = self._mean(values, among)
            return Exact(mean, mean)
        if method is Method.DIRECT and low < 0:
            return PairedBinomial(int((values > 0).sum()), int((values < 0).sum()), len(values))
        if method is Method.DIRECT:
            return Binomial(int(values.sum()), int(among.sum()))
        scores = ((values - low) / (high - low)).clip(0, 1)
        if self.population:
            return Scaled(ScoreBets.of(self.row_means(scores), self.row_means(among)), self.between)
        # Every row's values add up to the same size.
        sizes = self.counts.min() / self.counts[self._grouped[1]] if self.is_judged_by_row else 1.0
        return Scaled(ScoreBets.of(scores * sizes, among * sizes), self.between)
