"""The change between two queries: a join of their scores, by row and by draw."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ..common.arrays import Floats, Ints
from ..common.reasons import Code, Reason, joined
from ..errors import InputError
from ..scoring.scores import Scores, differences, span_of_change
from ..stats.intervals import Difference, Holding
from .direct import direct_estimate
from .estimate import Estimate, Method, Pairing
from .matching import RowSet, partners
from .query import Measure, Query, ShowProgress


class Change(Query):
    """`new` minus `old`. With `may_reweigh`, a pool's draws all count, and so are not paired."""

    def __init__(self, new: Query, old: Query, may_reweigh: bool = False) -> None:
        self.new, self.old = self.sides = new, old
        self.may_reweigh = may_reweigh
        self.measure = _measure_of_change(new, old)
        self.places = partners(new.rows, old.rows)
        drawn = [side for side in (new, old) if not side.is_exact]
        self.is_sequential = (
            bool(drawn)
            and all(side.is_sequential for side in drawn)
            and not self.measure.is_conditional
        )
        self.could_be_tree = new.could_be_tree and old.could_be_tree
        self._has_tree = any(side.is_tree for side in drawn)
        if self._has_tree:  # beside anything else, a tree is drawn to its budget
            self.is_tree = self.is_sequential = new.is_tree and old.is_tree
        budgets = [side.max_draws for side in drawn or (new, old)]
        self.max_draws = min(budget or 0 for budget in budgets) or None
        self.seed, self.can_draw_more = (drawn or [new])[0].seed, new.can_draw_more
        self._new_goes_first = True

    @property
    def rows(self) -> RowSet:
        return self.new.rows

    @property
    def partner_of(self) -> dict[int, int]:
        """The baseline's row for each of the candidate's, by their indices."""
        theirs = self.old.rows.indices[self.places]
        return dict(zip(self.rows.indices.tolist(), theirs.tolist(), strict=True))

    @property
    def is_exact(self) -> bool:
        return self.new.is_exact and self.old.is_exact

    def twin(self) -> Query | None:
        """The candidate's alone. A loosened baseline could only help it."""
        twin = self.new.twin()
        return twin and Change(twin, self.old, self.may_reweigh)

    def _estimate(self) -> Estimate:
        new, old = self.new.fixed, self.old.fixed
        is_pooled = bool(new.weighting or old.weighting)
        if self._has_tree or self.measure.is_conditional or (self.may_reweigh and is_pooled):
            return unpaired(new, old)
        ours, theirs = _own_scores(self.new, new), _own_scores(self.old, old)
        # From here on, both sides' rows go by the candidate's numbers.
        numbers = self.rows.indices[np.argsort(self.places)]
        theirs = replace(theirs, rows=numbers[np.searchsorted(self.old.rows.indices, theirs.rows)])
        first, second, how = _aligned(ours, theirs)
        change = self._paired(new, old, first, second)

        attempts, notes = self.measure.attempts, list(how)
        for query, side, own in ((self.new, new, ours), (self.old, old, theirs)):
            if side.weighting:
                counts = {"own": len(own) * attempts, "total": side.draws}
                notes.append(Code.OWN_DRAWS(decoder=query.measure.decoder, **counts))
        if attempts > 1 and not is_pooled:
            now, before = new.value or 0.0, old.value or 0.0  # these use more than the blocks
            held = Holding(change.estimator, now - before)
            change = replace(change, value=now - before, estimator=held, side_values=(now, before))
        basis = (Code.PROMPTS(prompts=len(self.rows)),) if change.is_exact else change.basis
        assert change.pairing is not None
        return replace(
            change,
            draws=len(first) * attempts if is_pooled else change.draws,
            basis=basis,
            notes=(*notes, *change.notes),
            pairing=replace(change.pairing, is_by_row=Code.PAIRED_BY_ROW() in how),
        )

    def _paired(self, new: Estimate, old: Estimate, ours: Scores, theirs: Scores) -> Estimate:
        scores = ours.minus(theirs)
        by_row = scores.row_means(scores.value).round(12)
        order = np.argsort(-np.abs(by_row), kind="stable")
        gained, lost = (
            tuple(map(self.rows.id_of, scores.distinct_rows[order][moved].tolist()))
            for moved in (by_row[order] > 0, by_row[order] < 0)
        )
        # Greedy's one reply to a row is the partner of all its draws, and so limits nothing.
        drawn = [side for side in (new, old) if not side.is_exact] or [new, old]
        change = direct_estimate(scores, min(side.draws for side in drawn))
        basis = (Code.PAIRS(pairs=len(scores)),)
        now, before = (direct_estimate(side, 0).value or 0.0 for side in (ours, theirs))
        change = replace(
            change, basis=basis, pairing=Pairing(gained, lost), side_values=(now, before)
        )
        return _of_both(change, new, old)

    @contextmanager
    def drawing(self, budget: int, title: str | None) -> Iterator[ShowProgress]:
        shown, other = (self.new, self.old) if self.new.is_sequential else (self.old, self.new)
        with other.drawing(budget, None), shown.drawing(budget, title) as show:
            yield show

    def scores_at(self, rows: Ints, indices: Ints) -> Floats:
        # If only one model fits in memory, the one that drew last is still there.
        self._new_goes_first = not self._new_goes_first
        if self._new_goes_first:
            new = self.new.scores_at(rows, indices)
            return differences(new, self.old.scores_at(self.places[rows], indices))
        old = self.old.scores_at(self.places[rows], indices)
        return differences(self.new.scores_at(rows, indices), old)

    def estimate_at(self, rows: Ints, indices: Ints) -> Estimate:
        new = self.new.estimate_at(rows, indices)
        old = self.old.estimate_at(self.places[rows], indices)
        return self._paired(new, old, _own_scores(self.new, new), _own_scores(self.old, old))


def _measure_of_change(new: Query, old: Query) -> Measure:
    ours, theirs = new.measure, old.measure
    if new.sides or old.sides:
        raise InputError("A change is between two rates or two means, and not between changes.")
    for setting in ("between", "population"):
        if getattr(ours, setting) != getattr(theirs, setting):
            raise InputError(f"Give both sides of a change the same `{setting}`.")
    # With unequal attempts, pairs would share draws, and they must be independent.
    attempts = {side.measure.attempts for side in (new, old) if not side.is_exact} or {1}
    if len(attempts) > 1:
        raise InputError("Give both sides of a change the same number of attempts.")
    name, title, where = f"change in {ours.name}", f"change in {ours.title}", ours.where
    if (ours.name, ours.conditions) != (theirs.name, theirs.conditions):
        name = f"{ours.name}{ours.where} minus the {theirs.name}"
        title, where = f"{ours.full_title} minus the {theirs.title}", theirs.where
    return replace(
        ours,
        name=name,
        title=title,
        where=where,
        between=span_of_change(ours.between),
        is_conditional=ours.is_conditional or theirs.is_conditional,
        attempts=attempts.pop(),
        groups=max(ours.groups, theirs.groups),
    )


def _own_scores(query: Query, estimate: Estimate) -> Scores:
    if estimate.scores is None:
        measure = query.measure
        raise InputError(
            f"A pair is not reweighted, so it needs {measure.attempts} or more draws of every "
            f'prompt by {measure.decoder} itself. Add it to draw_with, or set draw_with = "each".'
        )
    return estimate.scores


def _aligned(new: Scores, old: Scores) -> tuple[Scores, Scores, list[Reason]]:
    """Both sides with equally many scores, so that those in one place are a pair."""
    new, old = _repeated_if_exact(new, old), _repeated_if_exact(old, new)
    counts = np.stack([new.counts, old.counts])
    are_as_many = np.array_equal(*counts)
    if not (are_as_many or new.rows_count_equally or new.population):
        raise InputError("Samples from logits pair only with as many draws of each prompt.")
    # The first draws of a row that was sorted are no fair sample of it.
    if not (are_as_many or (new.is_in_drawn_order and old.is_in_drawn_order)):
        return new.by_row(), old.by_row(), [Code.PAIRED_BY_ROW()]
    shared = counts.min(0)
    new, old = new.first(shared), old.first(shared)
    if not are_as_many:
        return new, old, [Code.PAIRED_IN_PART(shared=shared[0])]
    # Such an order would pair like with like, and hide how much the draws vary.
    if not np.array_equal(new.columns, old.columns) and (new.looks_sorted or old.looks_sorted):
        return new, old.shuffled(), [Code.PAIRED_AT_RANDOM()]
    return new, old, []


def _repeated_if_exact(scores: Scores, other: Scores) -> Scores:
    """Greedy would give the same reply again, so it is the partner of each of a row's draws."""
    if other.is_exact or not scores.is_exact or scores.counts.max() > 1:
        return scores
    return scores.take(np.argsort(scores.rows).repeat(other.counts))


def unpaired(new: Estimate, old: Estimate) -> Estimate:
    difference = (new.value or 0.0) - (old.value or 0.0)
    is_known = new.value is not None and old.value is not None
    weighting = None
    if new.weighting or old.weighting:
        supported = new.diagnostics.supported and old.diagnostics.supported
        weighting = replace(new.diagnostics, plain_estimate=difference, supported=supported)
    change = Estimate(
        Method.EXACT if new.is_exact and old.is_exact else Method.UNPAIRED,
        difference if is_known else None,
        Difference(new.estimator, old.estimator),
        new.draws,
        new.events,
        new.counted,
        min(new.ess, old.ess),
        (Code.UNPAIRED_DRAWS(candidate=new.draws, baseline=old.draws),),
        weighting=weighting,
        side_values=(new.value or 0.0, old.value or 0.0) if is_known else None,
    )
    if trees := [side.tree for side in (new, old) if side.tree]:
        ours, theirs = (s.tree.certain if s.tree else s.bounds() for s in (new, old))
        is_certain = all(side.tree or side.is_exact for side in (new, old))
        certain = (ours[0] - theirs[1], ours[1] - theirs[0]) if is_certain else None
        widest = max(trees, key=lambda tree: tree.unseen + tree.unknown)
        change = replace(change, tree=certain and replace(widest, certain=certain))
    return _of_both(change, new, old)


def _of_both(change: Estimate, new: Estimate, old: Estimate) -> Estimate:
    coverage = [reason for one in old.coverages for reason in one.reasons()]
    is_notable = not old.tree and not all(reason.is_routine for reason in coverage)
    about_baseline = [Code.OF_BASELINE(coverage=joined(coverage))] if is_notable else []
    notes = (*about_baseline, *dict.fromkeys([*new.notes, *old.notes]))
    return replace(change, sides=(new, old), notes=notes, origins=(*new.origins, *old.origins))
