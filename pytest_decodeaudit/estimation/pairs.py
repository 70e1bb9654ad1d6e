"""The change between two rates or means, with their draws paired by row and index."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..common.arrays import Floats, Ints
from ..errors import InputError
from ..sources.source import ShowProgress
from ..stats.intervals import Binomial, Difference, Estimator, Holding, Span
from . import caveats
from .caveats import counted
from .estimators import Method
from .greedy_stream import GreedyStream, has_one_exact_value_per_row
from .groups import are_named_alike
from .matching import RowSet, UnmatchedRows, are_nearly_the_same, partners
from .rate import Rate, rate_of_values
from .settling import Stream, UnsettledRate
from .values import LEAST, MOST, STATED, Values

_BY_ROW = "The sides differ in their numbers of draws, so each row's mean is paired."


def change_for_check(new: Rate, old: Rate) -> Rate:
    """Paired where both sides have direct draws of the same rows, and otherwise unpaired."""
    _require_comparable(new, old)
    try:
        places = _partners(new, old)
        is_pooled = new.is_reweighted or old.is_reweighted
        return _unpaired(new, old) if is_pooled else _paired(new, old, places)
    except UnmatchedRows as error:
        # Two tasks of a model can be compared. But rows that were lost may be those that got worse.
        is_imported = any(rate.rows and rate.rows.is_imported for rate in (new, old))
        lacks_rows = new.rows and old.rows and are_nearly_the_same(new.rows, old.rows)
        if is_imported or lacks_rows or new.stream or old.stream:
            raise
        change = _unpaired(new, old)
        return replace(change, unmatched=str(error))


def paired_change(new: Rate, old: Rate) -> Rate:
    _require_comparable(new, old)
    return _paired(new, old, _partners(new, old))


def _paired(new: Rate, old: Rate, places: Ints) -> Rate:
    if new.stream and old.stream:
        return UnsettledRate(PairStream(new.stream, old.stream, places))
    if new.stream and has_one_exact_value_per_row(old):
        return UnsettledRate(PairStream(new.stream, GreedyStream(old, new.stream), places))
    if old.stream and has_one_exact_value_per_row(new):
        return UnsettledRate(PairStream(GreedyStream(new, old.stream), old.stream, places))
    new, old = (rate.stream.fixed if rate.stream else rate for rate in (new, old))
    if new.is_conditional or old.is_conditional:
        return _unpaired(new, old)
    ours, theirs = (_own_values(rate) for rate in (new, old))
    assert new.rows is not None
    assert old.rows is not None
    # From here on, both sides' rows go by the candidate's numbers.
    numbers = new.rows.indices[np.argsort(places)]
    theirs = replace(theirs, rows=numbers[np.searchsorted(old.rows.indices, theirs.rows)])
    (first, second), notes = _aligned(ours, theirs)
    notes += [
        caveats.own_draws_note(rate.decoder, len(values) * rate.attempts, rate.draws)
        for rate, values in ((new, ours), (old, theirs))
        if rate.is_reweighted
    ]
    change = _change(new, old, first, second, new.rows)
    now, before = first.estimate, second.estimate
    if max(new.attempts, old.attempts) > 1 and not (new.is_reweighted or old.is_reweighted):
        now, before = new.plain_estimate, old.plain_estimate  # these use more than the blocks
        change = replace(
            change, estimate=now - before, estimator=Holding(change.estimator, now - before)
        )
    basis = counted(len(new.rows), "prompt") if change.exact else change.basis
    return replace(
        change,
        basis=f"{basis}, from {before:.3g} to {now:.3g}",
        notes=(*notes, *change.notes),
        remedy="Give each row as many draws on both sides." if _BY_ROW in notes else "",
    )


def _require_comparable(new: Rate, old: Rate) -> None:
    if not isinstance(old, Rate) or new.is_change or old.is_change:
        raise InputError(f"A change is between two rates or two means; got {old!r:.80}.")
    for setting in ("between", "population"):
        if getattr(new, setting) != getattr(old, setting):
            raise InputError(f"Give both sides of a change the same `{setting}`.")
    has_greedy_side = any(rate.stream is None and rate.exact for rate in (new, old))
    # With unequal attempts, pairs would share draws, and they must be independent.
    if new.attempts != old.attempts and not has_greedy_side:
        raise InputError("Give both sides of a change the same number of attempts.")


def _partners(new: Rate, old: Rate) -> Ints:
    if new.rows is None or old.rows is None:
        raise UnmatchedRows("A rate that was not measured on samples has no rows to pair.")
    return partners(new.rows, old.rows)


def _own_values(rate: Rate) -> Values:
    if rate.values is None:
        raise InputError(
            f"A pair is not reweighted, so it needs {rate.attempts} or more draws of every prompt "
            f'by {rate.decoder} itself. Add it to draw_with, or set draw_with = "each".'
        )
    return rate.values


def _aligned(new: Values, old: Values) -> tuple[list[Values], list[str]]:
    """Both sides with equally many values, so that those in one place are a pair."""
    new, old = _repeated_if_exact(new, old), _repeated_if_exact(old, new)
    sides, counts = [new, old], np.stack([new.counts, old.counts])
    are_as_many = np.array_equal(*counts)
    counts_each_draw = not (new.rows_count_equally or new.population)
    if counts_each_draw and not are_as_many:
        raise UnmatchedRows("Samples from logits pair only with as many draws of each prompt.")
    # The first draws of a row that was sorted are no fair sample of it.
    if not (are_as_many or (new.is_in_drawn_order and old.is_in_drawn_order)):
        return [side.by_row() for side in sides], [_BY_ROW]
    shared = counts.min(0)
    new, old = (side.first(shared) for side in sides)
    if not are_as_many:
        return [new, old], [f"Only the first {shared[0]:,} draws of each row have a partner."]
    # Such an order would pair like with like, and hide how much the draws vary.
    if not np.array_equal(new.figures, old.figures) and (new.looks_grouped or old.looks_grouped):
        note = "A row's draws seem sorted or grouped by outcome, so they were paired at random."
        return [new, old.shuffled()], [note]
    return [new, old], []


def _repeated_if_exact(values: Values, other: Values) -> Values:
    """Greedy would give the same reply again, so it is the partner of each of a row's draws."""
    if other.is_exact or not values.is_exact or values.counts.max() > 1:
        return values
    return values.take(np.argsort(values.rows).repeat(other.counts))


def _differences(new: Floats, old: Floats) -> Floats:
    """An unknown draw gives the worst difference for each bound."""
    return new - old[[STATED, MOST, LEAST]]


def _span_of_change(between: Span) -> Span:
    return between[0] - between[1], between[1] - between[0]


def _name(new: Rate | Stream, old: Rate | Stream) -> str:
    is_one_measure = are_named_alike(new.name, old.name)
    return f"change in {new.name}" if is_one_measure else f"{new.name} minus the {old.name}"


def _change(new: Rate, old: Rate, ours: Values, theirs: Values, rows: RowSet) -> Rate:
    values = replace(
        ours.with_figures(ours.rows, _differences(ours.figures, theirs.figures)),
        between=_span_of_change(new.between),
        is_yes_or_no=ours.is_yes_or_no and theirs.is_yes_or_no,
        is_exact=ours.is_exact and theirs.is_exact,
    )
    by_row = values.row_means(values.figures[STATED]).round(12)
    order = np.argsort(-np.abs(by_row), kind="stable")
    gained, lost = (
        tuple(map(rows.id_of, values.distinct_rows[order][sign * by_row[order] > 0].tolist()))
        for sign in (1, -1)
    )
    # Greedy's one reply to a row is the partner of all its draws, and so limits nothing.
    drawn = [rate for rate in (new, old) if not rate.exact] or [new, old]
    draws = min(rate.draws for rate in drawn)
    if new.is_reweighted or old.is_reweighted:
        draws = len(values) * new.attempts
    change = rate_of_values(_name(new, old), new.decoder, values, draws, **_of_both(new, old))
    return replace(
        change,
        method=Method.PLANNED if new.method is Method.PLANNED else change.method,
        basis=counted(len(values), "pair"),
        is_paired=True,
        gained=gained,
        lost=lost,
    )


def _of_both(new: Rate, old: Rate) -> dict[str, Any]:
    about_baseline = [f"Baseline: {old.coverage}"] if old.coverage else []
    return {
        "is_change": True,
        "sides": (new, old),
        "judged": None,
        "titles": (*new.titles, *old.titles),
        "between": _span_of_change(new.between),
        "groups": max(new.groups, old.groups),
        "notes": (*about_baseline, *dict.fromkeys([*new.notes, *old.notes])),
        "worst_prompts": new.worst_prompts,
        "coverage": new.coverage,
        "unfinished": new.unfinished,
        "unknown": new.unknown + old.unknown,
        "unread": new.unread + old.unread,
        "thinking": new.thinking + old.thinking,
        "failed": new.failed + old.failed,
        "rows": new.rows,
        "files": (*new.files, *old.files),
        "max_draws": new.max_draws and old.max_draws,
    }


def _unpaired(new: Rate, old: Rate) -> Rate:
    new, old = (rate.stream.fixed if rate.stream else rate for rate in (new, old))
    estimator: Estimator = Difference(new.estimator, old.estimator)
    method = Method.EXACT if new.exact and old.exact else Method.UNPAIRED
    if new.method is Method.PLANNED:  # as if neither model ever showed the event
        estimator = Difference(Binomial(0, new.draws), Binomial(0, old.draws))
        method = Method.PLANNED
    is_known = new.estimate is not None and old.estimate is not None
    estimate = (new.estimate or 0.0) - (old.estimate or 0.0)
    went = f", from {old.estimate:.3g} to {new.estimate:.3g}" if is_known else ""
    return replace(
        new,
        name=_name(new, old),
        method=method,
        estimator=estimator,
        estimate=estimate if is_known else None,
        plain_estimate=estimate,
        ess=min(new.ess, old.ess),
        supported=new.supported and old.supported,
        basis=f"{new.draws:,} and {old.draws:,} draws, unpaired{went}",
        is_reweighted=new.is_reweighted or old.is_reweighted,
        values=None,
        **_of_both(new, old),
    )


class PairStream:
    """The differences of two models' draws of one row and index. `places` pairs their rows."""

    is_change = True

    def __init__(self, new: Stream, old: Stream, places: Ints) -> None:
        self._new, self._old, self._places = new, old, places
        self.name, self.decoder = _name(new, old), new.decoder
        self.between, self.groups = _span_of_change(new.between), max(new.groups, old.groups)
        self.attempts, self.rows = max(new.attempts, old.attempts), new.rows
        self.seed, self.max_draws = new.seed, min(new.max_draws, old.max_draws)
        self.is_planned, self.detectors = new.is_planned, frozenset[str]()
        self.titles = (*new.titles, *old.titles)
        self._new_goes_first = True

    @cached_property
    def fixed(self) -> Rate:
        return _paired(self._new.fixed, self._old.fixed, self._places)

    @contextmanager
    def drawing(self, budget: int, title: str | None) -> Iterator[ShowProgress]:
        shown, other = self._new, self._old
        if isinstance(shown, GreedyStream):
            shown, other = other, shown
        with other.drawing(budget, None), shown.drawing(budget, title) as show:
            yield show

    def values(self, rows: Ints, indices: Ints) -> Floats:
        # If only one model fits in memory, the one that drew last is still there.
        self._new_goes_first = not self._new_goes_first
        if self._new_goes_first:
            new = self._new.values(rows, indices)
            return _differences(new, self._old.values(self._places[rows], indices))
        old = self._old.values(self._places[rows], indices)
        return _differences(self._new.values(rows, indices), old)

    def described(self, rows: Ints, indices: Ints) -> Rate:
        new = self._new.described(rows, indices)
        old = self._old.described(self._places[rows], indices)
        return _change(new, old, _own_values(new), _own_values(old), self.rows)
