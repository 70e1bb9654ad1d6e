"""Grow a query's tree, or both trees of a change, until its bounds lie on one side of a limit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..common.reasons import Code
from ..stats.intervals import Difference, Estimator, Span
from ..stats.sequential import HOPELESS_ALPHA
from ..stats.tree_bounds import Snapped
from .estimate import Estimate, Settling
from .pairs import unpaired
from .query import Aim, Query
from .tree_query import TreeQuery, Walk

_ROUNDING = 1e-9


class TreeStanding:
    """Verdicts come only after whole rounds, as a round's leaves are in no random order."""

    def __init__(self, query: Query, aim: Aim, budget: int) -> None:
        self._query, self._limit = query, aim.limit
        limit = None if query.sides else aim.limit
        sides = [side for side in query.sides or [query] if isinstance(side, TreeQuery)]
        self._between = sides[0].measure.between
        self._earlier: list[tuple[int, Estimator]] = []
        self.is_decided = self.is_hopeless = False
        with query.drawing(budget, query.measure.full_title) as show:
            self._walks = walks = [Walk(side, budget, limit) for side in sides]
            while not (self.is_decided or self.is_hopeless) and sum(map(Walk.advance, walks)):
                self._earlier.append((self.drawn, estimator := self._estimator()))
                lower = estimator.bounds(aim.alpha_of_lower)[0]
                upper = estimator.bounds(aim.alpha_of_upper)[1]
                unseen = max(walk.unseen for walk in walks)
                self.is_decided = not lower <= aim.limit <= upper or (lower == upper and not unseen)
                if not self.is_decided and any(walk.has_unknown for walk in walks):
                    at_best = self._estimator(favours_unknown=True).bounds(HOPELESS_ALPHA)
                    self.is_hopeless = at_best[1] <= aim.limit <= at_best[0]
                show(self.drawn, f"{lower:.3g} to {upper:.3g}, with {unseen:.3g} unseen")

    @property
    def drawn(self) -> int:
        """Of each model."""
        return max(walk.drawn for walk in self._walks if not walk.is_greedy)

    def _estimator(self, favours_unknown: bool = False) -> Estimator:
        sides = [walk.estimator(favours_unknown) for walk in self._walks]
        whole = Difference(*sides) if self._query.sides else sides[0]
        return Snapped(whole, self._limit, self._tolerance([side.bounds(0) for side in sides]))

    def _tolerance(self, certain: Sequence[Span]) -> float:
        """Relative to how far the figures lie from the ends of their range, so rare ones count."""
        low, high = self._between
        figures = [self._limit] if len(certain) == 1 else [lower for lower, _ in certain]
        return _ROUNDING * max(min(figure - low, high - figure) for figure in figures)

    def estimate(self) -> Estimate:
        sides = [walk.estimate() for walk in self._walks]
        estimate = unpaired(*sides) if self._query.sides else sides[0]
        estimator, budget = self._estimator(), self._query.max_draws or 0
        assert estimate.tree is not None
        lower, upper = certain = estimator.bounds(0)
        is_open = estimate.tree.unseen and not self._query.sides
        return replace(
            estimate,
            value=None if estimate.value is None else min(max(estimate.value, lower), upper),
            estimator=estimator,
            basis=(*estimate.basis, Code.OF_BUDGET(max_draws=budget))
            if is_open
            else estimate.basis,
            tree=replace(estimate.tree, certain=certain),
            settling=Settling(
                budget, estimate.tree.unvisited, self.is_hopeless, tuple(self._earlier[:-1])
            ),
        )
