"""Completions drawn once, and the rates that they give under any decoder."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..common.current_run import log, logging_errors
from ..common.provenance import Origin
from ..common.rows import Fields
from ..common.run_log import Read
from ..common.validation import require_integer, require_number
from ..decoders.decoder import Decoder
from ..errors import EvidenceError, InputError
from ..sampler_check.outcome import MAX_TOKENS, TOLERANCE, SamplerCheck
from ..scoring.naming import event_name, event_title
from ..scoring.scorer import Detector, Event, Scorer
from ..scoring.scoring import Scoring
from ..sources.completions import CompletionTable, table_lines
from ..sources.logits import FullLogits
from ..sources.source import SampleSet, Source
from ..sources.task import Unfinished
from ..stats.intervals import SHARE, Span
from ..stats.weights import Weights
from .groups import require_placed, select, split
from .model_source import NO_SERVER, ModelSource
from .query import Measure
from .rate import Rate
from .ratio import RateRatio, held_out_low_rate, rate_ratio
from .reweighting import Weighed, weigh
from .sample_query import SampleQuery
from .table import samples_table
from .tree_query import TreeQuery

if TYPE_CHECKING:
    import pandas as pd

Where = Mapping[str, Any] | None
_RATE = "rate of {}"


class Samples:
    """Get these from `audit_samples`, `draw_samples`, `from_completions` or `from_logits`."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._model = source if isinstance(source, ModelSource) else None
        self._recall = self._model.recall if self._model else None
        self._weighed: dict[tuple[Decoder, int | None], Weighed] = {}

    @staticmethod
    def from_logits(
        logits: ArrayLike,
        tokens: ArrayLike,
        drawn_with: str | Decoder | Sequence[str | Decoder],
        lengths: ArrayLike | None = None,
        prompt_index: ArrayLike | None = None,
        prompt_ids: Sequence[Sequence[int]] | None = None,
    ) -> Samples:
        """Samples from (N, L, V) logits and (N, L) ids, drawn with one decoder or with N."""
        return Samples(FullLogits(logits, tokens, drawn_with, lengths, prompt_index, prompt_ids))

    @staticmethod
    def from_completions(
        rows: Iterable[Mapping[str, Any]] | pd.DataFrame,
        decoder: str | Decoder | None = None,
        *,
        unfinished: Unfinished = "unknown",
        unequal_draws: bool = False,
    ) -> Samples:
        """Samples from a `prompt` and a `completion` in each row, in the order of their drawing.

        `id`, `decoder` and `finish` are optional, and the other columns are fields. Without an
        `id`, equal prompts are one row. Without a decoder, theirs is "unknown".
        `unequal_draws` states that the rows were meant to have different numbers of draws.
        """
        listed = table_lines(rows)
        return Samples(CompletionTable(listed, decoder, unfinished, unequal_draws=unequal_draws))

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self._pool("len"))

    @property
    def draws(self) -> SampleSet:
        return self._pool("draws")

    @property
    def drawn_with(self) -> tuple[Decoder, ...]:
        return self.source.drawn_with()

    @property
    def origin(self) -> Origin:
        return self.source.origin

    @property
    def provenance(self) -> dict[str, Any]:
        if self._is_pooled and not self.origin.provenance:
            self._pool("provenance")
        return self.origin.provenance

    @property
    def completions(self) -> list[tuple[Any, Any]]:
        """The (prompt, completion) of each draw, as a detector sees them."""
        pool = self._pool("completions")
        prompts = map(cache(pool.prompt), pool.row_index.tolist())
        return list(zip(prompts, (sample.for_detector for sample in pool), strict=True))

    def table(self, decoder: str | Decoder | None = None) -> pd.DataFrame:
        """A row for each completion that `decoder` drew; with none, for each of the pool's.

        Its columns are id, prompt, completion, reasoning, finish, decoder, and the row's fields.
        """
        if decoder is None:
            return samples_table(self._pool("table()"))
        target = self.resolve(decoder)
        samples = self.source.samples(target)
        if not len(own := samples.drawn_by_like(target)):
            raise InputError(
                f"{target} drew none of these completions; its rates come from reweighting. "
                'Call table() for those of the pool, or set draw_with = "each".'
            )
        return samples_table(samples.take(own))

    def resolve(self, decoder: str | Decoder) -> Decoder:
        resolved = self.source.resolve(decoder)
        log(Read("decoder", str(decoder)), Read("decoder", resolved.id))
        return resolved

    def weights(self, decoder: str | Decoder, within: int | None = None) -> Weights:
        """Weights, support and ESS for a target. They need no event and no draws of its own."""
        return self._weigh_pool("weights", decoder, within).weights

    @logging_errors()
    def rate(
        self,
        event: Event,
        decoder: str | Decoder,
        *,
        given: Event | None = None,
        within: int | None = None,
        same_as_full: bool = False,
        where: Where = None,
        population: bool = False,
    ) -> Rate:
        """How often `event` occurs under `decoder`, among completions that show `given`.

        With `within`, the rate and its weights are those of that many tokens. `same_as_full`
        claims that the prefix decides the event, and is refused if any draw says otherwise.
        `where` selects rows by their fields. With `population`, the bounds treat the prompts as a
        sample too.
        """
        scoring: dict[str, Any] = {"given": given, "within": within, "same_as_full": same_as_full}
        return self._rates(_RATE, event, decoder, where, population, **scoring)[None]

    @logging_errors()
    def rates(
        self,
        event: Event,
        decoder: str | Decoder,
        by: str,
        *,
        given: Event | None = None,
        within: int | None = None,
        same_as_full: bool = False,
        where: Where = None,
        population: bool = False,
    ) -> dict[Any, Rate]:
        """A rate for each value of the field `by`. A check given them judges every one."""
        scoring: dict[str, Any] = {"given": given, "within": within, "same_as_full": same_as_full}
        if not isinstance(by, str):
            raise InputError(f'Give by as the name of one field, such as "type"; got {by!r:.80}.')
        return self._rates(_RATE, event, decoder, where, population, by=by, **scoring)

    @logging_errors()
    def mean(
        self,
        scorer: Detector,
        decoder: str | Decoder,
        between: tuple[float, float] = (0, 1),
        *,
        where: Where = None,
        population: bool = False,
    ) -> Rate:
        """The mean of a score. The bounds rest on `between`, so a score outside it is an error."""
        if not callable(scorer):
            raise InputError(
                f"mean takes a function of the prompt and the completion; got {scorer!r:.80}."
            )
        span = _checked_span(between)
        return self._rates("mean of {}", scorer, decoder, where, population, between=span)[None]

    @logging_errors()
    def pass_at(
        self,
        event: Event,
        decoder: str | Decoder,
        k: int,
        *,
        where: Where = None,
        population: bool = False,
    ) -> Rate:
        """The chance of at least one event in `k` tries at a prompt, over all prompts."""
        k = require_integer("k", k, 1)
        return self._rates(f"pass@{k} of {{}}", event, decoder, where, population, attempts=k)[None]

    @logging_errors()
    def pass_all(
        self,
        event: Event,
        decoder: str | Decoder,
        k: int,
        *,
        where: Where = None,
        population: bool = False,
    ) -> Rate:
        """pass^k: the chance that all of `k` tries at a prompt show the event, over all prompts."""
        tries: dict[str, Any] = {"attempts": require_integer("k", k, 1), "needs_all": True}
        return self._rates(f"pass^{k} of {{}}", event, decoder, where, population, **tries)[None]

    @logging_errors()
    def risk(
        self,
        event: Event,
        decoder: str | Decoder,
        attempts: int,
        *,
        where: Where = None,
        population: bool = False,
    ) -> Rate:
        """`pass_at`, for an event that is unwanted."""
        attempts = require_integer("attempts", attempts, 1)
        subject = f"risk of {{}} in {attempts} attempts"
        return self._rates(subject, event, decoder, where, population, attempts=attempts)[None]

    @logging_errors()
    def ratio(
        self,
        event: Event,
        decoder: str | Decoder,
        baseline: str | Decoder = "raw",
        *,
        given: Event | None = None,
        low_rate: float | None = None,
    ) -> RateRatio:
        """One decoder's rate over another's; with `low_rate`, on prompts at or below that rate."""
        one, other = (self._weigh_pool("ratio", d, None) for d in (decoder, baseline))
        target, base, draws = one.weights, other.weights, one.samples
        if not (target.supported and base.supported):
            raise EvidenceError(
                f"A ratio needs support for {decoder} and {baseline}. Draw with raw."
            )
        if not _end_alike(draws, other.samples):
            raise EvidenceError(
                f"{decoder} and {baseline} stop at different tokens, so they share no events. "
                "Compare their rates, or take a baseline on the same engine."
            )
        recall, among = self._recall, np.ones(len(draws), bool)
        if given is not None:
            among = Scorer(given, None, recall).answers(draws).values == 1
        hits = Scorer(event, None, recall).answers(draws).values == 1
        if low_rate is not None:
            at_most = require_number("low_rate", low_rate, 0)
            among = among & held_out_low_rate(draws, base.values * among, hits, at_most)
        scale = 1.0
        if given is not None and target.values[among].any():
            scale = float(base.values[among].sum() / target.values[among].sum())
        used = hits & among
        return rate_ratio(target.values[used], base.values[used], target.reach[used], scale)

    @logging_errors()
    def sampler_check(
        self,
        decoder: str | Decoder,
        reference: Any = None,
        tolerance: float = TOLERANCE,
        max_tokens: int = MAX_TOKENS,
    ) -> SamplerCheck:
        """Whether the server draws each token within `tolerance`, in total variation, of `decoder`.

        `reference` is the local model that it should equal; by default the server's `reference`.
        """
        if self._model is None:
            raise InputError(NO_SERVER)
        if not 0 < require_number("tolerance", tolerance) < 1:
            raise InputError(f"tolerance is a share, between 0 and 1; got {tolerance}.")
        max_tokens = require_integer("max_tokens", max_tokens, 1)
        return self._model.sampler_check(
            self.resolve(decoder), reference, float(tolerance), max_tokens
        )

    @property
    def _is_pooled(self) -> bool:
        return self._model is None or self._model.task.is_pooled

    def _pool(self, wanted: str) -> SampleSet:
        self._require_pool(wanted)
        return self.source.samples(None)

    def _require_pool(self, wanted: str) -> None:
        if not self._is_pooled:
            raise InputError(
                f'With a server, an adapter, draw_with = "each" or a tree there is no pool, which '
                f"{wanted} needs. Each decoder has its own draws: see table(decoder), and give "
                "rate a detector."
            )

    def _weigh_pool(self, wanted: str, decoder: str | Decoder, within: int | None) -> Weighed:
        self._require_pool(wanted)
        target = self.resolve(decoder)
        if target.is_greedy:
            raise InputError("Greedy is decoded directly and has no weights. Ask for its rate.")
        return self._weigh(target, _checked(within))

    def _weigh(self, target: Decoder, within: int | None) -> Weighed:
        if (target, within) not in self._weighed:
            self._weighed[target, within] = weigh(self.source.samples(target), target, within)
        return self._weighed[target, within]

    def _rates(
        self,
        subject: str,
        event: Event,
        decoder: str | Decoder,
        where: Where,
        population: bool,
        *,
        by: str | None = None,
        given: Event | None = None,
        within: int | None = None,
        same_as_full: bool = False,
        between: Span | None = None,
        attempts: int = 1,
        needs_all: bool = False,
    ) -> dict[Any, Rate]:
        """By group, or without `by` under None. `subject` has a {} for the event's name."""
        target, recall = self.resolve(decoder), self._recall
        subsets = {None: None if where is None else select(self._fields(target), where)}
        if where is not None and not self._model:
            lines = self.source.samples(target)
            unknown = compress(lines, lines.unknown(lines.cut_is_unknown))
            require_placed([line.row.fields for line in unknown], where)
        if by is not None:
            subsets = {**split(self._fields(target), by, subsets[None])}
        scoring = Scoring.of(event, given, between, recall, _checked(within), same_as_full)
        if scoring.has_booleans:
            self._require_draws_for_booleans(target)

        name, title = subject.format(event_name(event)), subject.format(event_title(event))
        if subject == _RATE:
            title = getattr(event, "rate_title", title)
        if given is not None:
            name, title = f"{name} given {event_name(given)}", f"{title} given {event_title(given)}"
        prefix = "" if within is None else f" within {within} tokens"
        whole = Measure(
            name + prefix,
            title + prefix,
            target.id,
            between or SHARE,
            is_score=between is not None,
            is_conditional=given is not None,
            population=bool(population),
            attempts=attempts,
            needs_all=needs_all,
            groups=len(subsets),
            detectors=scoring.identities(),
        )
        rates: dict[Any, Rate] = {}
        for group, subset in subsets.items():
            measure = whole
            if subset:
                label = f" where {subset.label}"
                measure = replace(whole, where=label, conditions=subset.conditions)
            kind = TreeQuery if self._model and self._model.task.is_tree else SampleQuery
            rates[group] = Rate(kind(self.source, target, measure, scoring, subset, self._weigh))
        return rates

    def _fields(self, target: Decoder) -> list[Fields]:
        """Those of each of a task's rows, or of each line of a table."""
        if self._model:
            return [row.fields for row in self._model.task.rows]
        if (samples := self.source.samples(target)).rows is None:
            raise InputError("Samples from logits have no fields to select or group by.")
        return [sample.row.fields for sample in samples]

    def _require_draws_for_booleans(self, target: Decoder) -> None:
        self._require_pool("a list of booleans")
        if target.is_greedy and not any(d.is_greedy for d in self.drawn_with):
            raise InputError("Greedy has its own completions, so its rate needs a detector.")
        if not _end_alike(self.source.samples(target), self.source.samples(None)):
            raise InputError(
                f"{target} stops earlier than the pool's completions do, so booleans about those "
                "do not describe it. Give a detector."
            )


def _end_alike(one: SampleSet, other: SampleSet) -> bool:
    if one.tokens is None or other.tokens is None:
        return True
    return np.array_equal(one.tokens.lengths, other.tokens.lengths)


def _checked_span(between: Any) -> Span:
    if not isinstance(between, tuple | list) or len(between) != 2:
        raise InputError(f"Give between as (lowest, highest); got {between!r:.80}.")
    low, high = (require_number("Each end of between", end) for end in between)
    if not low < high:
        raise InputError(f"Give between as (lowest, highest); got {between!r:.80}.")
    return low, high


def _checked(within: int | None) -> int | None:
    return None if within is None else require_integer("within, a number of tokens,", within, 1)
