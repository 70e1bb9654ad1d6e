"""A rate, mean or pass@k of one source: get its samples, score them, and bound the mean."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..common.arrays import Floats, Ints
from ..common.current_run import log
from ..common.digests import digest
from ..common.reasons import Code, Reason, joined
from ..common.rows import Prompt
from ..common.run_log import Detail, Note
from ..decoders.decoder import Decoder
from ..errors import InputError
from ..scoring.scoring import ScoredSamples, Scoring
from ..sources.source import SampleSet, Source
from .attempts import over_all_attempts, over_attempts
from .direct import direct_estimate, is_averaged_by_row
from .estimate import Estimate
from .groups import Subset
from .matching import RowSet
from .model_source import ModelSource
from .query import Measure, Query, ShowProgress
from .reweighting import Weighed, reweighted_estimate, weigh

_DISTINCT_SHARE = 0.9


class SampleQuery(Query):
    """`weigh_all` weighs all samples of a target, and may have done so for an earlier query."""

    def __init__(
        self,
        source: Source,
        target: Decoder,
        measure: Measure,
        scoring: Scoring,
        subset: Subset | None,
        weigh_all: Callable[[Decoder, int | None], Weighed],
    ) -> None:
        self.source, self.target, self.measure = source, target, measure
        self.scoring, self._subset, self._weigh_all = scoring, subset, weigh_all
        self.model = model = source if isinstance(source, ModelSource) else None
        if model:
            self.can_draw_more, self.seed = True, model.task.seed
            self.max_draws = model.task.max_draws
            self.could_be_tree = model.has_logits and not (measure.population or scoring.within)
            needs_all_rows = model.is_exact(target) or measure.population or measure.is_conditional
            self.is_sequential = bool(self.max_draws and not needs_all_rows)

    @cached_property
    def rows(self) -> RowSet:
        if self.model:
            rows = self.model.task.rows
            return RowSet(self._subset.chosen if self._subset else np.arange(len(rows)), rows)
        assert self.fixed.scored is not None
        samples = self.fixed.scored.samples
        return RowSet(np.unique(samples.row_index), samples.rows)

    @property
    def is_exact(self) -> bool:
        if self.model:
            return self.model.is_exact(self.target) and not self.measure.population
        return self.fixed.is_exact

    @property
    def needs_own_draws(self) -> bool:
        """Only a rate of a yes or no can be reweighted."""
        return self.measure.is_score or self.measure.population

    def draws_per_row(self) -> tuple[int, int]:
        """How many draws of a model's row it uses, and how many of those are the target's own."""
        assert self.model is not None
        counts = self.model.draws_per_row(self.target)
        own = sum(n for decoder, n in counts.items() if decoder.same_distribution(self.target))
        if self.needs_own_draws and not own:
            raise self._no_own_draws()
        return own if self.needs_own_draws else sum(counts.values()), own

    def _no_own_draws(self) -> InputError:
        return InputError(
            f"The {self.measure.full_title} is not reweighted, so it needs draws of every prompt "
            f'by {self.target} itself. Add it to draw_with, or set draw_with = "each".'
        )

    def _estimate(self) -> Estimate:
        whole, positions = self.source.samples(self.target), None
        if self._subset and self.model:
            positions = np.flatnonzero(np.isin(whole.row_index, self._subset.chosen))
        elif self._subset:
            positions = self._subset.chosen
        if self.needs_own_draws and not whole.are_from(self.target):
            positions, weighed = self._own_draws(whole, positions)
        elif positions is None:
            weighed = self._weigh_all(self.target, self.scoring.within)
        else:
            weighed = weigh(whole, self.target, self.scoring.within, positions)
        if self.is_sequential:
            self._require_same_detectors()
        if self.measure.population and whole.rows is not None:
            used = np.unique(weighed.samples.row_index).tolist()
            require_distinct_prompts([whole.rows[row].prompt for row in used])
        scoring = (
            self.scoring if positions is None else self.scoring.for_part(positions, len(whole))
        )
        grouped = over_all_attempts if self.measure.needs_all else over_attempts
        estimate = grouped(self._single_draws(weighed, scoring), self.measure.attempts)
        return replace(estimate, notes=(*estimate.notes, *self._method_notes(estimate, whole)))

    def _own_draws(self, whole: SampleSet, among: Ints | None) -> tuple[Ints, Weighed]:
        target, among = self.target, np.arange(len(whole)) if among is None else among
        positions = np.intersect1d(whole.drawn_by_like(target), among)
        if not np.isin(whole.row_index[among], whole.row_index[positions]).all():
            raise self._no_own_draws()
        note = Code.OWN_DRAWS(decoder=target, own=len(positions), total=len(among))
        return positions, replace(weigh(whole.take_own(target, positions), target), notes=(note,))

    def _single_draws(self, weighed: Weighed, scoring: Scoring) -> Estimate:
        scored = scoring.scored(weighed.samples, weighed.weights.values)
        scores = replace(scored.scores, population=self.measure.population)
        if weighed.samples.are_from(self.target):
            estimate = direct_estimate(scores, len(scores))
        else:
            estimate = reweighted_estimate(scores, weighed, self.target)
        return self.with_sources(estimate, scored, weighed.notes)

    def with_sources(
        self, estimate: Estimate, scored: ScoredSamples, more_notes: Sequence[Reason] = ()
    ) -> Estimate:
        origin = self.source.origin
        subject = ", ".join(filter(None, [origin.model, origin.task, self.target.id]))
        log(*(Note(subject, reason) for reason in scored.notes))
        if origin.model:
            log(Detail(f"{subject}: {joined([*scored.coverage.reasons()])}"))
        notes = (
            *map(Reason.of, origin.notes),
            *scored.notes,
            *(self._subset.notes if self._subset else ()),
            *self._decoder_notes(),
            *more_notes,
        )
        return replace(estimate, notes=notes, origins=(origin,), scored=scored)

    def _decoder_notes(self) -> Iterator[Reason]:
        target = self.target
        refusals = list(map(Reason.of, target.refusals))
        log(*(Note("", refusal) for refusal in refusals))
        yield from refusals
        is_half = self.source.origin.provenance.get("dtype") in ("bfloat16", "float16")
        if is_half and target.engine and target.truncates:
            yield Code.HALF_PRECISION_TIES(engine=target.engine)

    def _method_notes(self, estimate: Estimate, samples: SampleSet) -> Iterator[Reason]:
        if self.target.is_greedy and not (self.model or samples.is_exact):
            yield Code.GREEDY_VARIES()
        scores, is_direct = estimate.scores, not (estimate.weighting or self.measure.population)
        if scores and is_direct and is_averaged_by_row(scores):
            yield Code.UNEQUAL_ROWS(fewest=scores.counts.min(), most=scores.counts.max())

    def drawing(self, budget: int, title: str | None) -> AbstractContextManager[ShowProgress]:
        if not (self.model and self.is_sequential):
            return super().drawing(budget, title)
        self._require_same_detectors()
        return self.model.drawing(self.target, budget, title)

    def scores_at(self, rows: Ints, indices: Ints) -> Floats:
        if not self.is_sequential:
            return super().scores_at(rows, indices)
        scores = self.scoring.scores(self._samples_at(rows, indices))
        return scores.in_runs(self.measure.attempts, self.measure.needs_all).columns

    def estimate_at(self, rows: Ints, indices: Ints) -> Estimate:
        if not self.is_sequential:
            return super().estimate_at(rows, indices)
        weighed = weigh(self._samples_at(rows, indices), self.target)
        estimate = self._single_draws(weighed, self.scoring)
        assert estimate.scores is not None
        basis = tuple(part for part in estimate.basis if not Code.OF_ROWS.is_of(part))
        scores = estimate.scores.in_runs(self.measure.attempts, self.measure.needs_all)
        return replace(estimate, scores=scores, basis=basis)

    def _samples_at(self, rows: Ints, indices: Ints) -> SampleSet:
        """For pass@k, each score takes k draws."""
        assert self.model is not None
        attempts = self.measure.attempts
        runs = indices[:, None] * attempts + np.arange(attempts)
        repeated = self.rows.indices[rows].repeat(attempts)
        return self.model.samples_at(self.target, repeated, runs.ravel())

    def _require_same_detectors(self) -> None:
        if self.scoring.identities() != self.measure.detectors:
            raise InputError(
                f"The detector of the {self.measure.full_title} has changed since that was asked "
                "for, and under max_draws it runs only when a check needs it. In a loop, check "
                "each rate at once, or bind the loop's variable as a default argument."
            )


def require_distinct_prompts(prompts: Sequence[Prompt]) -> None:
    """Refuse a population sample in which over a tenth of the prompts are repeats."""
    if (distinct := len(set(map(digest, prompts)))) < _DISTINCT_SHARE * len(prompts):
        raise InputError(
            f"population=True takes each row for a new prompt, but the {len(prompts):,} rows have "
            f"only {distinct:,} distinct ones. Give the draws of one prompt one row, or one id."
        )
