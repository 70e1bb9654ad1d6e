"""The checks under --audit-plan: whether each limit can pass at all, and what a run would cost."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..common.arrays import Floats, Ints
from ..estimation.attempts import require_enough
from ..estimation.direct import direct_estimate
from ..estimation.estimate import Estimate, Method, Pairing
from ..estimation.matching import RowSet
from ..estimation.pairs import Change
from ..estimation.query import Query, ShowProgress
from ..estimation.sample_query import SampleQuery
from ..estimation.settling import require_budget
from ..project.plan import about
from ..scoring.scores import Scores
from ..stats.intervals import Binomial, Difference, Estimator
from ..stats.sequential import FIRST_ROUND
from .audit import Audit
from .findings import Finding, PlannedDraws
from .limits import Limit


class PlannedAudit(Audit):
    """It judges the best case of each query on a model, and records no finding."""

    def _query_to_judge(self, query: Query, limit: Limit | None) -> Query:
        kind = _BestTree if query.is_tree else _BestCase
        return kind(query, bool(limit and limit.is_floor)) if query.can_draw_more else query

    def reproduces(self, *arguments: Any, **rules: Any) -> None:
        """A plan has no results to compare."""

    def _conclude(self, *findings: Finding) -> None:
        subject = self._recorder.subject
        self._recorder.observations.plan += [
            f"{subject.model}, {subject.task}: {finding.requirement}: {outlook}"
            for finding in findings
            if (outlook := _outlook(finding))
        ]


class _BestCase(Query):
    """A query as if its every draw were direct and had the wanted score; of a change, none."""

    def __init__(self, query: Query, is_floor: bool) -> None:
        self._query, self.measure, self.is_sequential = query, query.measure, query.is_sequential
        self.max_draws, self.seed, self.sides = query.max_draws, query.seed, query.sides
        self._best = 0.0 if query.sides else query.measure.between[is_floor]

    @property
    def rows(self) -> RowSet:
        return self._query.rows

    def _estimate(self) -> Estimate:
        query, rows, attempts = self._query, np.arange(len(self.rows)), self.measure.attempts
        if query.is_exact:
            return self.estimate_at(rows, rows)
        is_unpaired = isinstance(query, Change) and (
            query.may_reweigh or self.measure.is_conditional
        )
        sides = [
            one for one in query.sides or [query] if isinstance(one, SampleQuery) and one.model
        ]
        sizes = [side.draws_per_row() for side in sides if not side.is_exact] or [(1, 1)]
        is_pooled = any(own < used for used, own in sizes)
        if is_unpaired and (is_pooled or self.measure.is_conditional):
            silent = [Binomial(0, used * len(rows)) for used, _ in sizes]
            best = self.estimate_at(rows.repeat(min(sizes)[0]), rows)
            return replace(best, estimator=Difference(silent[0], silent[-1]))
        per_row = min(own if query.sides else used for used, own in sizes)
        require_enough(per_row, attempts)
        best = self.estimate_at(rows.repeat(per_row // attempts), rows)
        best = replace(best, draws=per_row * len(rows))
        return replace(best, weighting=best.diagnostics) if is_pooled and not query.sides else best

    def drawing(self, budget: int, title: str | None) -> AbstractContextManager[ShowProgress]:
        return self._query.drawing(budget, title)  # which counts the cost

    def scores_at(self, rows: Ints, indices: Ints) -> Floats:
        return np.full((3, len(rows)), self._best)

    def estimate_at(self, rows: Ints, indices: Ints) -> Estimate:
        measure = self.measure
        scores = Scores(
            rows,
            self.scores_at(rows, indices),
            np.ones(len(rows), bool),
            measure.between,
            is_yes_or_no=not measure.is_score,
            is_exact=self._query.is_exact,
            population=measure.population,
        )
        best = direct_estimate(scores, len(rows) * measure.attempts)
        return replace(best, pairing=Pairing((), ()) if self.sides else None)


class _BestTree(_BestCase):
    """As if each row had one completion, which its first draw finds."""

    def __init__(self, query: Query, is_floor: bool) -> None:
        super().__init__(query, is_floor)
        self._is_floor, self.is_sequential = is_floor, False

    def twin(self) -> Query | None:
        twin = self._query.twin()
        return twin and _BestTree(twin, self._is_floor)

    def _estimate(self) -> Estimate:
        if self._query.is_exact:
            return super()._estimate()
        budget, rows = self.max_draws or 0, len(self.rows)
        require_budget([self._query] * self.measure.groups, budget)
        with self.drawing(budget // self.measure.groups, self.measure.full_title):
            drawn = np.arange(min(max(rows, FIRST_ROUND), budget)) % rows
        best = self.estimate_at(drawn, drawn)
        estimator = _EveryRowOnce(best.estimator, self._best, rows / len(drawn))
        ess = math.inf if rows <= budget else best.ess
        return replace(best, method=Method.TREE, draws=len(drawn), estimator=estimator, ess=ess)


@dataclass(frozen=True)
class _EveryRowOnce:
    """The bounds of direct draws, until there are `enough` times as many to see every row."""

    direct: Estimator
    value: float
    enough: float

    def bounds(self, alpha: float, factor: float = 1) -> tuple[float, float]:
        return (self.value,) * 2 if factor >= self.enough else self.direct.bounds(alpha, factor)


def _outlook(finding: Finding) -> str:
    """Whether a check on sampled draws can pass at all. Other checks have no size to plan."""
    rate = finding.rate
    if rate is None or not finding.requirement or rate.method == Method.EXACT:
        return ""
    if finding.verdict == "PASS":
        said = f"can pass with {rate.draws:,} draws{'' if finding.changes else ', at best'}"
    elif rate.draws_needed is None:
        said = "CANNOT PASS with any number of draws"
    else:
        said = (
            f"CANNOT PASS with {rate.draws:,} draws; it needs at least about {rate.draws_needed:,}"
        )
    return f"{said}, if the two models never differ" if finding.changes else said


def total_cost(planned: Sequence[PlannedDraws]) -> list[str]:
    """The least and the most that a run can draw, if any of its checks draw until settled."""
    if all(one.is_shared for one in planned):
        return []
    least: dict[tuple[str, int], int] = defaultdict(int)
    for one in planned:  # at best, all the checks on one decoder share their draws
        least[one.label, one.length] = max(least[one.label, one.length], one.least)
    shared = {one.label: one for one in planned if one.is_shared}
    separate = [*shared.values(), *(one for one in planned if not one.is_shared)]
    draws = sum(least.values()), sum(one.most for one in separate)
    tokens = (
        sum(count * length for (_, length), count in least.items()),
        sum(one.most * one.length for one in separate),
    )
    return [
        f"In all, at least {draws[0]:,} and at most {draws[1]:,} draws to record: at full length, "
        f"about {about(tokens[0])} to {about(tokens[1])} tokens."
    ]
