"""Put a rate together from the draws, their outcomes and their weights."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ..common.arrays import Floats
from ..common.rows import prompt_text
from ..scoring.marks import finder_of
from ..sources.draws import Draws
from ..sources.source import Source, decodes_exactly
from ..stats.intervals import BestCase, Binomial, Exact
from ..stats.weights import kish
from . import caveats
from .attempts import blocks, over_attempts, require_enough
from .estimators import Method, Outcomes, estimate, reweighted_estimator, screened_ess
from .judged_draws import JudgedDraws
from .matching import RowSet
from .query import Judged, Query
from .rate import Example, Rate, RowSums, rate_of_values
from .values import Values
from .weighing import Weighed

_EXAMPLES = 3


def measure(query: Query, source: Source, weighed: Weighed, judged: Judged) -> Rate:
    """From a sample of fixed size."""
    rate = measure_single_draws(query, source, weighed, judged)
    weighted_events = weighed.weights.values * judged.outcomes.values
    rate = over_attempts(rate, query.attempts, weighted_events, weighed.draws.prompt_index)
    return replace(rate, notes=(*rate.notes, *caveats.method_notes(rate, query.target, source)))


def measure_single_draws(query: Query, source: Source, weighed: Weighed, judged: Judged) -> Rate:
    draws, outcomes = weighed.draws, judged.outcomes
    values = values_of(query, source, draws, outcomes)
    if draws.are_from(query.target):
        rate = rate_of_values(query.name, query.target.id, values, len(draws))
        rate = replace(rate, basis=_basis(rate, values))
    else:
        rate = _reweighted(query, weighed, outcomes, values)
    counted = weighed.weights.values * outcomes.among
    by_row = _sum_by_row(draws, counted, counted * outcomes.values)
    notes = [*source.origin.notes, *judged.warnings, *(query.subset.notes if query.subset else ())]
    notes += caveats.decoder_notes(query.target, source.provenance())
    excess = counted * (outcomes.values - values.between[0])
    return replace(
        _as_asked(rate, query, source, draws),
        notes=(*notes, *weighed.notes),
        worst_prompts=_worst_prompts(draws, by_row, excess),
        unfinished=0.0 if draws.cut is None else float(draws.cut.mean()),
        unknown=int(outcomes.unknown.sum()),
        thinking=int(judged.served.still_thinking.sum()),
        failed=0 if draws.failed is None else int(draws.failed.sum()),
        unread=int((judged.unread & outcomes.unknown).sum()),
        is_mostly_empty=_is_mostly_empty(draws, weighed.weights.values),
        coverage=caveats.coverage(draws, judged.served, outcomes.unknown, judged.unread),
        by_row=by_row,
        judged=JudgedDraws.of(
            draws, judged.served, outcomes, weighed.weights.values, finder_of(query.event)
        ),
    )


def _is_mostly_empty(draws: Draws, weights: Floats) -> bool:
    if draws.rows is None:
        return False
    served = draws.served()
    empty = weights[caveats.are_empty(served)].sum()
    return bool(empty and 2 * empty >= weights[~served.unanswered].sum())


def values_of(query: Query, source: Source, draws: Draws, outcomes: Outcomes) -> Values:
    return replace(
        Values.of(outcomes, draws.prompt_index, query.between),
        is_exact=decodes_exactly(source, query.target),
        population=query.population,
        rows_count_equally=draws.rows is not None,
        is_in_drawn_order=draws.rows is not None and not source.is_imported,
    )


def planned(query: Query, source: Source, draws: Draws) -> Rate:
    """The best that so many draws could show. No real sample does better."""
    count, lowest = len(draws), query.between[0] if query.between else 0.0
    outcomes = Outcomes(np.full(count, lowest), np.ones(count, bool), np.zeros(count, bool))
    values = values_of(query, source, draws, outcomes)
    if query.attempts > 1 and not values.is_exact:
        require_enough(int(values.counts.min()), query.attempts)
        values = blocks(values, query.attempts)
    rate = rate_of_values(query.name, query.target.id, values, count)
    is_reweighted, own = not draws.are_from(query.target), draws.drawn_by_like(query.target)
    best = Binomial(0, count / query.attempts) if rate.method is Method.DIRECT else rate.estimator
    if is_reweighted and query.attempts == 1:
        values = values.take(own)
    return replace(
        _as_asked(rate, query, source, draws),
        method=Method.PLANNED,
        estimator=BestCase(best, rate.between),
        ess=math.inf if rate.exact else count,
        is_reweighted=is_reweighted,
        values=values if len(own) else None,
    )


def _as_asked(rate: Rate, query: Query, source: Source, draws: Draws) -> Rate:
    return replace(
        rate,
        is_score=query.between is not None,
        is_conditional=query.given is not None,
        groups=query.groups,
        titles=query.titles,
        files=source.origin.files,
        rows=RowSet(np.unique(draws.prompt_index), draws.rows, source.is_imported),
        max_draws=source.on_demand.max_draws if source.on_demand else None,
    )


def _basis(rate: Rate, values: Values) -> str:
    count = int(values.among.sum())
    if rate.exact:
        return caveats.counted(count, "prompt")
    basis = caveats.counted(count, "draw")
    if values.is_yes_or_no:
        basis = f"{caveats.counted(rate.events, 'event')} in {basis}"
    return basis + (f" of {len(values.counts):,} rows" if values.is_judged_by_row else "")


def _reweighted(query: Query, weighed: Weighed, outcomes: Outcomes, values: Values) -> Rate:
    draws, weights = weighed.draws, weighed.weights
    value, counted = estimate(outcomes, weights), weights.values * outcomes.among
    weighted_events, own = counted * outcomes.values, draws.drawn_by_like(query.target)
    events = int(np.count_nonzero(weighted_events))
    ess = screened_ess(outcomes, weights, len(draws.decoders))
    has_every_row = np.isin(draws.prompt_index, draws.prompt_index[own]).all()
    return Rate(
        name=query.name,
        decoder=query.target.id,
        method=Method.NOTHING_COUNTS if value is None else Method.REWEIGHTED,
        estimator=Exact(0.0, 1.0) if value is None else reweighted_estimator(outcomes, weights),
        estimate=value if weights.supported else None,
        plain_estimate=float(weighted_events.mean()) if outcomes.among.all() else value or 0.0,
        events=events,
        draws=len(draws),
        ess=ess,
        measured_ess=kish(counted),
        predicted_ess=weights.predicted_ess,
        decodeshift_ess=weights.decodeshift_ess,
        supported=weights.supported,
        missing_mass=weights.missing_mass,
        objection=weighed.objection,
        in_pool=bool(len(own)),
        basis=f"{events:,} events in {outcomes.among.sum():,} draws, ESS {ess:,.0f}",
        is_reweighted=True,
        values=values.take(own) if has_every_row else None,
    )


def _sum_by_row(draws: Draws, counted: Floats, weighted_values: Floats) -> RowSums:
    indices, group = np.unique(draws.prompt_index, return_inverse=True)
    sums = (np.bincount(group, one).astype(float) for one in (counted, weighted_values))
    return RowSums(indices, *sums)


def _worst_prompts(draws: Draws, by_row: RowSums, excess: Floats) -> tuple[Example, ...]:
    """`excess` is each draw's weight, times how far its value is above the lowest."""
    examples = []
    totals = np.bincount(np.searchsorted(by_row.prompt_index, draws.prompt_index), excess)
    for at in np.argsort(-totals, kind="stable")[: min(_EXAMPLES, np.count_nonzero(totals))]:
        index = int(by_row.prompt_index[at])
        draw = int(np.argmax(excess * (draws.prompt_index == index)))
        prompt = completion = ""
        if draws.rows is not None:
            prompt, completion = prompt_text(draws.rows[index].prompt), draws.served().answers[draw]
        share, pointer = float(by_row.values[at] / by_row.weights[at]), draws.pointer(draw)
        examples.append(Example(index, share, prompt, completion, pointer.path, pointer.prompt_key))
    return tuple(examples)
