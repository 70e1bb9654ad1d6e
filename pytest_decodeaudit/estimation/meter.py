"""Answer one query: from a sample of fixed size, or from the draws that a check picks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..common.arrays import Floats, Ints
from ..decoders.decoder import Decoder
from ..errors import InputError
from ..scoring.scorer import booleans
from ..scoring.stored import StoredDetector
from ..scoring.watch import Watch, detectors_at_work
from ..sources.draws import Draws
from ..sources.source import OnDemand, ShowProgress, Source, decodes_exactly
from ..sources.table_rows import require_one_model
from ..stats.intervals import SHARE
from . import caveats
from .attempts import in_runs
from .matching import RowSet
from .measuring import measure, measure_single_draws, planned, values_of
from .population import require_distinct_prompts
from .query import Judge, Judged, Query
from .rate import Rate
from .settling import UnsettledRate
from .weighing import Weighed, weigh

# Told of each rate, and of what a report should say about it whatever the verdict.
Observer = Callable[[Rate, Sequence[str]], None]


def watch_detectors(query: Query, source: Source) -> Watch:
    events = filter(callable, (query.event, query.given))
    detectors = [one.detector if isinstance(one, StoredDetector) else one for one in events]
    return Watch(detectors, run_late=source.on_demand is not None)


class Meter:
    """`weigh_all` weighs every draw of a target, and may have done so before."""

    def __init__(
        self,
        query: Query,
        source: Source,
        watch: Watch,
        weigh_all: Callable[[Decoder, int | None], Weighed],
        observer: Observer,
    ) -> None:
        self.query, self.source, self.watch = query, source, watch
        self._weigh_all, self._observer = weigh_all, observer
        self.judge = Judge(query, source)

    def rate(self) -> Rate:
        query, on_demand = self.query, self.source.on_demand
        is_exact = decodes_exactly(self.source, query.target)
        is_of_fixed_size = is_exact or query.population or query.given is not None
        if on_demand is None or is_of_fixed_size:
            return self.fixed()
        return UnsettledRate(RowStream(self, on_demand))

    def fixed(self) -> Rate:
        query, source = self.query, self.source
        whole = source.draws(query.target)
        positions = query.subset.positions(whole) if query.subset else None
        if query.needs_direct_draws and not whole.are_from(query.target):
            positions, weighed = self._own_draws(whole, positions)
        elif whole.is_placeholder:
            return planned(query, source, whole if positions is None else whole.take(positions))
        elif positions is None:
            weighed = self._weigh_all(query.target, query.within)
        else:
            weighed = weigh(source, query.target, whole, query.within, positions)
        if whole.is_placeholder:
            return planned(query, source, weighed.draws)
        require_one_model(weighed.draws)
        if query.population:
            _require_distinct_prompts(weighed.draws)
        judge = self.judge
        if query.has_booleans and positions is not None:
            judge = Judge(_with_some_booleans(query, len(whole), positions), source)
        judged = self.judged(judge, weighed.draws)
        return self.observed(measure(query, source, weighed, judged), weighed.draws, judged)

    def _own_draws(self, whole: Draws, among: Ints | None) -> tuple[Ints, Weighed]:
        target, among = self.query.target, np.arange(len(whole)) if among is None else among
        positions = np.intersect1d(whole.drawn_by_like(target), among)
        if not np.isin(whole.prompt_index[among], whole.prompt_index[positions]).all():
            raise InputError(
                f"The {self.query.title} is not reweighted, so it needs draws of every prompt by "
                f'{target} itself. Add it to draw_with, or set draw_with = "each".'
            )
        own = whole.take_own(target, positions)
        note = caveats.own_draws_note(target.id, len(own), len(among))
        return positions, replace(weigh(self.source, target, own, None), notes=[note])

    def judged(self, judge: Judge, draws: Draws) -> Judged:
        with detectors_at_work():
            if self.watch.has_changed or self.watch.reads_otherwise:
                raise InputError(
                    f"The detector of the {self.query.title} has changed since that was asked for, "
                    "and under max_draws it runs only when a check needs it. In a loop, check each "
                    "rate at once, or bind the loop's variable as a default argument."
                )
            return judge.judge(draws)

    @property
    def detectors(self) -> frozenset[str]:
        """Empty for booleans, which do not show what decided them."""
        return frozenset(() if self.query.has_booleans else self.watch.fingerprints)

    def observed(self, rate: Rate, draws: Draws, judged: Judged) -> Rate:
        warnings = list(judged.warnings)
        warnings += caveats.unread_notes(judged.unread, draws, judged.served)
        rate = replace(rate, detectors=self.detectors)
        self._observer(rate, warnings)
        return rate


def _require_distinct_prompts(draws: Draws) -> None:
    if draws.rows is not None:
        rows = np.unique(draws.prompt_index).tolist()
        require_distinct_prompts([draws.rows[row].prompt for row in rows])


def _with_some_booleans(query: Query, count: int, positions: Ints) -> Query:
    event, given = (
        one if one is None or callable(one) else booleans(one, count)[positions] == 1
        for one in (query.event, query.given)
    )
    assert event is not None
    return replace(query, event=event, given=given)


class RowStream:
    """A query's values for whichever rows are picked. For pass@k, each takes k draws."""

    is_change = False

    def __init__(self, meter: Meter, on_demand: OnDemand) -> None:
        self._meter, self._on_demand, query = meter, on_demand, meter.query
        self.name, self.decoder, self.groups = query.name, query.target.id, query.groups
        self.between, self.attempts = query.between or SHARE, query.attempts
        self.titles = query.titles
        self.seed, self.max_draws = on_demand.seed, on_demand.max_draws
        self.is_planned = on_demand.is_planned
        chosen = query.subset.chosen if query.subset else np.arange(len(on_demand.rows))
        self.rows = RowSet(chosen, on_demand.rows)

    @property
    def detectors(self) -> frozenset[str]:
        return self._meter.detectors

    @cached_property
    def fixed(self) -> Rate:
        return self._meter.fixed()

    def drawing(self, budget: int, title: str | None) -> AbstractContextManager[ShowProgress]:
        return self._on_demand.drawing(self._meter.query.target, budget, title)

    def values(self, rows: Ints, indices: Ints) -> Floats:
        meter, draws = self._meter, self._draws(rows, indices)
        if self.is_planned:
            return np.full((3, len(rows)), self.between[0])
        outcomes = meter.judged(meter.judge, draws).outcomes
        return in_runs(values_of(meter.query, meter.source, draws, outcomes), self.attempts).figures

    def described(self, rows: Ints, indices: Ints) -> Rate:
        meter, draws = self._meter, self._draws(rows, indices)
        query, source = meter.query, meter.source
        if self.is_planned:
            rate = planned(replace(query, attempts=1), source, draws)
        else:
            judged = meter.judged(meter.judge, draws)
            weighed = weigh(source, query.target, draws, None)
            rate = measure_single_draws(query, source, weighed, judged)
            rate = meter.observed(rate, draws, judged)
        assert rate.values is not None
        events = f"{caveats.counted(rate.events, 'event')} in " if rate.values.is_yes_or_no else ""
        return replace(
            rate,
            attempts=self.attempts,
            values=in_runs(rate.values, self.attempts),
            basis=events + caveats.counted(rate.draws, "draw"),
        )

    def _draws(self, rows: Ints, indices: Ints) -> Draws:
        runs = indices[:, None] * self.attempts + np.arange(self.attempts)
        repeated = self.rows.indices[rows].repeat(self.attempts)
        return self._on_demand.draws_at(self._meter.query.target, repeated, runs.ravel())
