"""A rate, mean or pass@k from a tree, whose leaves come round by round with their probabilities."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..common.arrays import Floats, Ints
from ..common.reasons import Code
from ..errors import InputError
from ..sources.rounds import Round, all_leaves
from ..stats.intervals import ALPHA, Estimator, Exact, Scaled
from ..stats.tree_bounds import Tally, TreeBounds, leaf_weights
from .estimate import Estimate, Method, TreeCoverage
from .query import Query
from .sample_query import SampleQuery

# How far rounding may move the gap between two logits. benchmarks/README.md has the measurement.
SLACK = 0.5
_LARGEST_ESS = 1e300


class TreeQuery(SampleQuery):
    """With `slack`, it asks about the decoder's loosened twin."""

    is_tree = True

    def __init__(self, *arguments: Any, slack: float = 0.0) -> None:
        super().__init__(*arguments)
        self.slack = slack
        if self.measure.population or self.scoring.within:
            raise InputError(
                "A tree speaks of whole replies to these prompts. For `population` or `within`, "
                'give the task draw_with = "each".'
            )
        self.is_sequential = not self.is_exact

    @property
    def is_exact(self) -> bool:
        """Whether that is known before any draw."""
        return bool(self.model and self.model.is_exact(self.target)) and not self.slack

    def twin(self) -> Query | None:
        if not self.target.truncates:
            return None
        measure = replace(self.measure, where=f"{self.measure.where} under the loosened twin")
        parts = self.source, self.target, measure, self.scoring, self._subset, self._weigh_all
        return TreeQuery(*parts, slack=SLACK)

    def _estimate(self) -> Estimate:
        if self.is_exact:
            return super()._estimate()
        budget = self.max_draws or 0
        with self.drawing(budget, self.measure.full_title):
            walk = Walk(self, budget)
            while walk.advance():
                pass
        return walk.estimate()


class Walk:
    """One check's way through a tree, from its first round. It never sees later stored ones."""

    def __init__(self, query: TreeQuery, budget: int, limit: float | None = None) -> None:
        assert query.model is not None
        self._query, self._rows, self.drawn = query, query.rows.indices, 0
        self._coming: Iterator[Round] = query.model.rounds(
            query.target, self._rows, query.slack, budget
        )
        self._limit = None if limit is None else float(self._scaled(np.array(limit)))
        self._rounds: list[Round] = []
        self._unseen = [1.0]  # before each round, and after the last
        # Each of these two has unknown leaves at their lowest, and then at their highest.
        self._tallies = Tally(), Tally()
        self._row_hits = np.zeros((2, len(self._rows)))
        self._row_seen, self._row_unseen = np.zeros(len(self._rows)), np.ones(len(self._rows))
        self.has_unknown, self.is_greedy = False, query.is_exact

    def _scaled(self, values: Floats) -> Floats:
        low, high = self._query.measure.between
        return ((values - low) / (high - low)).clip(0, 1)

    @property
    def unseen(self) -> float:
        return self._unseen[-1]

    def advance(self) -> bool:
        """Take in the next round, unless nothing is unseen or the budget has no room for it."""
        if (new := next(self._coming, None)) is None:
            return False
        scores, probabilities = self._query.scoring.scores(new.leaves), new.leaves.probabilities
        assert probabilities is not None
        places, ends = np.searchsorted(self._rows, scores.rows), self._scaled(scores.columns[1:])
        self._row_unseen[places] = new.unseen
        self._row_seen += np.bincount(places, probabilities, len(self._rows))
        self._row_hits += [np.bincount(places, probabilities * y, len(self._rows)) for y in ends]
        self._unseen.append(float(self._row_unseen.mean()))
        among, masses = scores.among | scores.unknown, probabilities / len(self._rows)
        lowest, highest = (
            tally.after(values, among, masses, new.draws, self.unseen)
            for tally, values in zip(self._tallies, ends, strict=True)
        )
        self._tallies, self.drawn = (lowest, highest), self.drawn + int(new.draws.sum())
        self.has_unknown |= bool(scores.unknown.any())
        self._rounds.append(new)
        return True

    def estimator(self, favours_unknown: bool = False) -> Estimator:
        """An alpha of 0 gives its certain bounds.

        With `favours_unknown`, each unknown leaf counts for a bound in place of against it.
        """
        step = -1 if favours_unknown else 1
        if self._query.measure.attempts == 1:
            lowest, highest = self._tallies[::step]
            return Scaled(TreeBounds(lowest, highest, self._limit), self._query.measure.between)
        (least, most), whole = self._row_hits[::step], self._row_seen + self._row_unseen
        return Exact(*map(self._over_attempts, (least / whole, (most + self._row_unseen) / whole)))

    def _over_attempts(self, chances: Floats) -> float:
        """The mean over rows of 1 - (1 - p)^k, or of p^k."""
        if self._query.measure.needs_all:
            return float((chances.clip(0, 1) ** self._query.measure.attempts).mean())
        with np.errstate(divide="ignore"):
            logs = np.log1p(-chances.clip(0, 1))
        return float(-np.expm1(self._query.measure.attempts * logs).mean()) + 0.0

    def estimate(self) -> Estimate:
        query, leaves, count = self._query, all_leaves(self._rounds), len(self._rows)
        by_round = [np.asarray(one.leaves.probabilities) / count for one in self._rounds]
        draws, masses = [one.draws for one in self._rounds], np.concatenate(by_round)
        weights = leaf_weights(by_round, draws, np.array(self._unseen))
        scored = query.scoring.scored(leaves, weights)
        scores, estimator = scored.scores, self.estimator()
        counted, value = int(scores.among.sum()), None
        if counted:
            value = float(weights @ (scores.value * scores.among) / (weights @ scores.among))
            if query.measure.attempts > 1:
                value = self._over_attempts(self._row_means(scores.rows, weights, scores.value))
            lower, upper = estimator.bounds(ALPHA)
            value = min(max(value, lower), upper)
        # In effect, a draw is worth 1 / unseen direct ones.
        ess = min(
            sum(float(n.sum()) / u for n, u in zip(draws, self._unseen, strict=False)), _LARGEST_ESS
        )
        events = np.concatenate(draws)[scores.value != 0].sum() if scores.is_yes_or_no else 0
        estimate = Estimate(
            Method.TREE if counted else Method.NOTHING_COUNTS,
            value,
            estimator,
            self.drawn,
            int(events),
            counted,
            0.0 if not counted else ess if self.unseen else math.inf,
            (Code.LEAVES(leaves=len(leaves), prompts=count, draws=self.drawn),),
            tree=TreeCoverage(
                estimator.bounds(0),
                self.unseen,
                float(masses[leaves.cut].sum()),
                float(masses[scores.unknown].sum()),
                unvisited=count - len(np.unique(scores.rows)),
            ),
        )
        return query.with_sources(estimate, scored)

    def _row_means(self, rows: Ints, weights: Floats, values: Floats) -> Floats:
        """Of the rows that have any weight."""
        hits, totals = (np.bincount(rows, terms) for terms in (weights * values, weights))
        means: Floats = hits[totals > 0] / totals[totals > 0]
        return means
