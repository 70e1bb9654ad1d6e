"""Answer queries under `max_draws`, drawing only as much as a verdict needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..common.arrays import Floats, Ints
from ..common.reasons import Code
from ..errors import InputError
from ..stats.intervals import ALPHA, Scaled
from ..stats.sequential import FIRST_ROUND, Goal, Standing, draw_until_settled
from .estimate import Estimate, Method, Settling
from .query import Aim, Measure, Query
from .tree_settling import TreeStanding


def require_within_range(measure: Measure, limit: float) -> None:
    low, high = measure.between
    if not low <= limit <= high:
        hint = " For 2%, write 0.02." if high == 1 else ""
        raise InputError(
            f"The limit of the {measure.full_title} lies from {low:g} to {high:g}; got "
            f"{limit:g}.{hint}"
        )


def settle_together(queries: Sequence[Query], aims: Sequence[Aim]) -> list[Estimate]:
    """One check's queries, on one budget. What one leaves of its share goes to the others."""
    unsettled = [at for at, query in enumerate(queries) if query.is_sequential]
    left = min((queries[at].max_draws or 0 for at in unsettled), default=0)
    require_budget([queries[at] for at in unsettled], left)
    standings: dict[int, Standing | TreeStanding] = {}
    while unsettled:
        each, spare = divmod(left, len(unsettled))
        for place, at in enumerate(unsettled):
            draw = TreeStanding if queries[at].is_tree else _draw
            standings[at] = draw(queries[at], aims[at], each + (place < spare))
        done = [at for at in unsettled if standings[at].is_decided or standings[at].is_hopeless]
        if not done:  # each has spent its share, and none has left any
            break
        left -= sum(standings[at].drawn * _draws_per_pick(queries[at]) for at in done)
        unsettled = [at for at in unsettled if at not in done]
    return [
        _settled(query, standings[at]) if at in standings else query.fixed
        for at, query in enumerate(queries)
    ]


def require_budget(queries: Sequence[Query], budget: int) -> None:
    """Each gets an equal share, which must cover its first pick or round."""
    each = max((FIRST_ROUND if q.is_tree else q.measure.attempts for q in queries), default=0)
    if budget < (least := each * len(queries)):
        groups = f", for its {len(queries):,} groups" if len(queries) > 1 else ""
        raise InputError(
            f"The {queries[0].measure.title} needs a max_draws of {least:,} or more{groups}, to "
            "begin."
        )


def _draws_per_pick(query: Query) -> int:
    return 1 if query.is_tree else query.measure.attempts


def _draw(query: Query, aim: Aim, budget: int) -> Standing:
    (low, high), attempts = query.measure.between, query.measure.attempts
    limit = (aim.limit - low) / (high - low)
    is_floor = limit > 0.5 if aim.is_floor is None else aim.is_floor
    goal = Goal(limit, aim.alpha_of_lower, aim.alpha_of_upper, is_floor)

    def fetch(rows: Ints, indices: Ints) -> Floats:
        return ((query.scores_at(rows, indices) - low) / (high - low)).clip(0, 1)

    def report(standing: Standing) -> None:
        estimate = low + min(max(standing.estimate, 0), 1) * (high - low)
        progress = f"{standing.progress(goal):.0%} of the way to a verdict"
        show(standing.drawn * attempts, f"{estimate:.3g} against {aim.limit:g}, {progress}")

    with query.drawing(budget, query.measure.full_title) as show:
        picks = max(budget // attempts, 1)
        return draw_until_settled(fetch, len(query.rows), goal, query.seed, picks, report)


def _settled(query: Query, standing: Standing | TreeStanding) -> Estimate:
    if isinstance(standing, TreeStanding):
        return standing.estimate()
    picked, measure = query.estimate_at(standing.rows, standing.indices), query.measure
    (low, high), estimator = measure.between, Scaled(standing, measure.between)
    lower, upper = estimator.bounds(ALPHA)
    # Rounded, since the terms that cancel for equal values leave a trace.
    value = min(max(low + round(standing.estimate, 12) * (high - low), lower), upper)
    if not (measure.is_score or query.sides or picked.events):
        value = lower  # the predictions would leave a trace of their prior
    unvisited, max_draws = len(query.rows) - len(np.unique(standing.rows)), query.max_draws or 0
    notes = [Code.UNVISITED(unvisited=unvisited, rows=len(query.rows))] if unvisited else []
    earlier = tuple(
        (count * measure.attempts, Scaled(bets, measure.between))
        for count, bets in standing.earlier
    )
    return replace(
        picked,
        method=Method.SETTLED,
        value=value,
        estimator=estimator,
        basis=(*picked.basis, Code.OF_BUDGET(max_draws=max_draws)),
        notes=(*notes, *picked.notes),
        scores=None,
        settling=Settling(max_draws, unvisited, standing.is_hopeless, earlier),
    )
