"""Greedy's exact values, as the partners of whichever draws a check picks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ..common.arrays import Floats, Ints
from ..sources.source import ShowProgress
from .rate import Rate
from .settling import Stream
from .values import Values


def has_one_exact_value_per_row(rate: Rate) -> bool:
    if rate.stream or rate.is_conditional or rate.values is None:
        return False
    return bool(rate.values.is_exact and rate.values.counts.max() == 1)


class GreedyStream:
    """It draws nothing, so the seed and the budget are those of its `partner`."""

    is_change = False

    def __init__(self, rate: Rate, partner: Stream) -> None:
        assert rate.rows is not None
        self.fixed, self.rows, self.detectors = rate, rate.rows, rate.detectors
        self.name, self.titles, self.decoder = rate.name, rate.titles, rate.decoder
        self.between, self.groups = rate.between, rate.groups
        self.attempts, self.is_planned = partner.attempts, partner.is_planned
        self.seed, self.max_draws = partner.seed, partner.max_draws

    @contextmanager
    def drawing(self, budget: int, title: str | None) -> Iterator[ShowProgress]:
        yield lambda draws, standing: None

    def values(self, rows: Ints, indices: Ints) -> Floats:
        return self._of(rows).figures

    def described(self, rows: Ints, indices: Ints) -> Rate:
        picked = replace(self.rows, indices=self.rows.indices[np.unique(rows)])
        return replace(self.fixed, values=self._of(rows), rows=picked)

    def _of(self, places: Ints) -> Values:
        values = self.fixed.values
        assert values is not None
        return values.take(np.argsort(values.rows)[places])
