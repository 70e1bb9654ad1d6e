"""A table of scores, each with the lowest and the highest value that it might really have."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..common.arrays import Bools, Floats, Ints, numbered_within
from ..common.digests import digest
from ..stats.intervals import SHARE, Span

_TRIAL_SHUFFLES = 20
_SUSPECT_DEVIATIONS = 3


@dataclass(frozen=True, eq=False)
class Scores:
    """N independent scores. A yes or no is a score of 1 or 0."""

    rows: Ints  # (N,) the row that each is of
    columns: Floats  # (3, N): `value`, `low` and `high`
    among: Bools  # (N,) whether it meets the query's condition; if not, its value is 0
    between: Span = SHARE
    is_yes_or_no: bool = True  # or the difference of two such
    is_exact: bool = False  # another run would give the same
    population: bool = False  # the rows are a sample too
    rows_count_equally: bool = True  # else each score does
    is_in_drawn_order: bool = True

    @property
    def value(self) -> Floats:
        value: Floats = self.columns[0]
        return value

    @property
    def low(self) -> Floats:
        low: Floats = self.columns[1]
        return low

    @property
    def high(self) -> Floats:
        high: Floats = self.columns[2]
        return high

    @cached_property
    def unknown(self) -> Bools:
        return self.low < self.high

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: Ints) -> Scores:
        rows, among = self.rows[positions], self.among[positions]
        return replace(self, rows=rows, columns=self.columns[:, positions], among=among)

    def with_columns(self, rows: Ints, columns: Floats) -> Scores:
        return replace(self, rows=rows, columns=columns, among=np.ones(len(rows), bool))

    def minus(self, other: Scores) -> Scores:
        """The differences of scores in the same place."""
        return replace(
            self.with_columns(self.rows, differences(self.columns, other.columns)),
            between=span_of_change(self.between),
            is_yes_or_no=self.is_yes_or_no and other.is_yes_or_no,
            is_exact=self.is_exact and other.is_exact,
        )

    def in_runs(self, length: int, needs_all: bool = False) -> Scores:
        """One score for each run of that many neighbours: whether any is a yes, or all are."""
        runs = self.columns.reshape(3, -1, length)
        return self.with_columns(self.rows[::length], runs.min(-1) if needs_all else runs.max(-1))

    def complement(self) -> Scores:
        return replace(self, columns=1 - self.columns[[0, 2, 1]])

    @cached_property
    def _grouped(self) -> tuple[Ints, Ints, Ints]:
        return np.unique(self.rows, return_inverse=True, return_counts=True)

    @property
    def distinct_rows(self) -> Ints:
        return self._grouped[0]

    @property
    def row_places(self) -> Ints:
        """(N,) each score's place in `distinct_rows`."""
        return self._grouped[1]

    @property
    def counts(self) -> Ints:
        """The number of scores of each of `distinct_rows`."""
        return self._grouped[2]

    def row_means(self, values: Floats | Bools) -> Floats:
        means: Floats = np.bincount(self.row_places, values) / self.counts
        return means

    def by_row(self) -> Scores:
        """Each row's mean as its one score."""
        means = np.stack(list(map(self.row_means, self.columns)))
        return replace(self.with_columns(self.distinct_rows, means), is_yes_or_no=False)

    def first(self, counts: Ints | int) -> Scores:
        """That many of each row, ordered by row."""
        allowed = np.broadcast_to(counts, self.counts.shape)[self.row_places]
        kept = np.flatnonzero(numbered_within(self.rows) < allowed)
        return self.take(kept[np.argsort(self.rows[kept], kind="stable")])

    def shuffled(self, seed: int = 0) -> Scores:
        """Ordered by row, and at random within each."""
        # Through a digest, since a plain seed may be the very one that made the draws.
        places = np.random.default_rng(int(digest(["shuffle", seed]), 16)).random(len(self))
        return self.take(np.lexsort((places, self.rows)))

    @property
    def looks_sorted(self) -> bool:
        """Whether neighbours within a row are more alike, or more in order, than after shuffles."""
        if self.is_in_drawn_order or self.counts.max() < 2:
            return False
        by_row = self.first(self.counts)
        is_same_row = np.diff(by_row.rows) == 0

        def signs(ordered: Scores) -> Floats:
            rises = np.diff(ordered.value)[is_same_row]
            return np.array([-np.abs(rises).sum(), rises.sum(), -rises.sum()])

        shuffled = np.array([signs(by_row.shuffled(seed + 1)) for seed in range(_TRIAL_SHUFFLES)])
        suspect = shuffled.mean(0) + _SUSPECT_DEVIATIONS * shuffled.std(0) + 1e-9
        return bool((signs(by_row) > suspect).any())


def differences(new: Floats, old: Floats) -> Floats:
    """Of two (3, N) `columns`: value - value, low - high, and high - low."""
    return new - old[[0, 2, 1]]


def span_of_change(between: Span) -> Span:
    return between[0] - between[1], between[1] - between[0]
