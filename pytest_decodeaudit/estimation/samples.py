"""Completions drawn once, and the rates that they give under any decoder."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..common.arguments import require_integer, require_number
from ..common.current_run import current_run, remembering_errors
from ..common.origin import Origin
from ..common.rows import prompt_text
from ..decoders.decoder import Decoder
from ..errors import EvidenceError, InputError
from ..sampler_check.outcome import MAX_TOKENS, TOLERANCE, SamplerCheck
from ..scoring.naming import event_name
from ..scoring.scorer import Asker, Detector, Event
from ..sources.completions import CompletionTable, listed_completions
from ..sources.draws import Draws
from ..sources.logits import FullLogits
from ..sources.source import Source
from ..sources.task import Unfinished
from ..stats.intervals import Span
from ..stats.weights import Weights
from .groups import Subset, select, split
from .meter import Meter, Observer, watch_detectors
from .query import Query
from .rate import Rate
from .ratio import RateRatio, held_out_low_rate, rate_ratio
from .table import draws_table
from .weighing import Weighed, weigh

if TYPE_CHECKING:
    import pandas as pd

Where = Mapping[str, Any] | None


class Samples:
    """Get these from `audit_samples`, `draw_samples`, `from_completions` or `from_logits`."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.observer: Observer = _tell_the_run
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
        listed = listed_completions(rows)
        return Samples(CompletionTable(listed, decoder, unfinished, unequal_draws=unequal_draws))

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self._pool("len"))

    @property
    def draws(self) -> Draws:
        return self._pool("draws")

    @property
    def drawn_with(self) -> tuple[Decoder, ...]:
        return self.source.drawn_with()

    @property
    def origin(self) -> Origin:
        return self.source.origin

    @property
    def provenance(self) -> dict[str, Any]:
        if not self.source.provenance() and self.source.is_pooled:
            self._pool("provenance")
        return self.source.provenance()

    @property
    def completions(self) -> list[tuple[Any, Any]]:
        """The (prompt, completion) of each draw, as a detector sees them."""
        draws = self._pool("completions")
        prompts: list[Any] = draws.prompt_index.tolist()
        if draws.rows is not None:
            texts = [prompt_text(row.prompt) for row in draws.rows]
            prompts = [texts[index] for index in prompts]
        return list(zip(prompts, draws.served().answers, strict=True))

    def table(self, decoder: str | Decoder | None = None) -> pd.DataFrame:
        """A row for each completion that `decoder` drew; with none, for each of the pool's.

        Its columns are id, prompt, completion, reasoning, finish, decoder, and the row's fields.
        """
        if decoder is None:
            draws = self._pool("table()")
            return draws_table(draws, range(len(draws)))
        target = self.resolve(decoder)
        draws = _drawn(self.source.draws(target))
        if not len(own := draws.drawn_by_like(target)):
            raise InputError(
                f"{target} drew none of these completions; its rates come from reweighting. "
                'Call table() for those of the pool, or set draw_with = "each".'
            )
        return draws_table(draws, own.tolist())

    def resolve(self, decoder: str | Decoder) -> Decoder:
        resolved = self.source.resolve(decoder)
        current_run().decoders_read.update((str(decoder), resolved.id))
        return resolved

    def weights(self, decoder: str | Decoder, within: int | None = None) -> Weights:
        """Weights, support and ESS for a target. They need no event and no draws of its own."""
        return self._weigh_pool("weights", decoder, within).weights

    @remembering_errors()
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
        query = self._query(f"rate of {event_name(event)}", event, decoder, where, population)
        query = replace(query, given=given, within=_checked(within), same_as_full=same_as_full)
        return self._answer([query])[0]

    @remembering_errors()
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
        query = self._query(f"rate of {event_name(event)}", event, decoder, where, population)
        query = replace(query, given=given, within=_checked(within), same_as_full=same_as_full)
        groups = split(self.source.fields(query.target), by, query.subset)
        queries = [replace(query, subset=one, groups=len(groups)) for one in groups.values()]
        return dict(zip(groups, self._answer(queries), strict=True))

    @remembering_errors()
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
        query = self._query(f"mean of {event_name(scorer)}", scorer, decoder, where, population)
        return self._answer([replace(query, between=_checked_span(between))])[0]

    @remembering_errors()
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
        query = self._query(f"pass@{k} of {event_name(event)}", event, decoder, where, population)
        return self._answer([replace(query, attempts=k)])[0]

    @remembering_errors()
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
        subject = f"risk of {event_name(event)} in {attempts} attempts"
        query = self._query(subject, event, decoder, where, population)
        return self._answer([replace(query, attempts=attempts)])[0]

    @remembering_errors()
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
        target, base, draws = one.weights, other.weights, one.draws
        if not (target.supported and base.supported):
            raise EvidenceError(
                f"A ratio needs support for {decoder} and {baseline}. Draw with raw."
            )
        if not np.array_equal(draws.lengths, other.draws.lengths):
            raise EvidenceError(
                f"{decoder} and {baseline} stop at different tokens, so they share no events. "
                "Compare their rates, or take a baseline on the same engine."
            )
        among = (
            np.ones(len(draws), bool)
            if given is None
            else Asker(given, self.source).answers(draws).is_yes
        )
        hits = Asker(event, self.source).answers(draws).is_yes
        if low_rate is not None:
            at_most = require_number("low_rate", low_rate, 0)
            among = among & held_out_low_rate(draws, base.values * among, hits, at_most)
        scale = 1.0
        if given is not None and target.values[among].any():
            scale = float(base.values[among].sum() / target.values[among].sum())
        used = hits & among
        return rate_ratio(target.values[used], base.values[used], target.reach[used], scale)

    @remembering_errors()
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
        if self.source.remote is None:
            raise InputError(
                "The sampler check is for a server's samples. Name one in the marker's `models`."
            )
        if not 0 < require_number("tolerance", tolerance) < 1:
            raise InputError(f"tolerance is a share, between 0 and 1; got {tolerance}.")
        max_tokens = require_integer("max_tokens", max_tokens, 1)
        return self.source.remote.sampler_check(
            self.resolve(decoder), reference, float(tolerance), max_tokens
        )

    def _pool(self, wanted: str) -> Draws:
        self._require_pool(wanted)
        return _drawn(self.source.draws(None))

    def _require_pool(self, wanted: str) -> None:
        if not self.source.is_pooled:
            why = "With a server or an adapter" if self.source.remote else 'With draw_with = "each"'
            raise InputError(
                f"{why} there is no pool, which {wanted} needs. Each decoder has its own draws: "
                "see table(decoder), and give rate a detector."
            )

    def _weigh_pool(self, wanted: str, decoder: str | Decoder, within: int | None) -> Weighed:
        self._require_pool(wanted)
        target = self.resolve(decoder)
        if target.is_greedy:
            raise InputError("Greedy is decoded directly and has no weights. Ask for its rate.")
        return self._weigh(target, _checked(within))

    def _weigh(self, target: Decoder, within: int | None) -> Weighed:
        if (target, within) not in self._weighed:
            draws = _drawn(self.source.draws(target))
            self._weighed[target, within] = weigh(self.source, target, draws, within)
        return self._weighed[target, within]

    def _query(
        self, subject: str, event: Event, decoder: str | Decoder, where: Where, population: bool
    ) -> Query:
        target = self.resolve(decoder)
        subset: Subset | None = None
        if where is not None:
            subset = select(self.source.fields(target), where)
        return Query(subject, event, target, population=bool(population), subset=subset)

    def _answer(self, queries: Sequence[Query]) -> list[Rate]:
        """They differ only in their rows."""
        if queries[0].has_booleans:
            self._require_draws_for_booleans(queries[0].target)
        watch = watch_detectors(queries[0], self.source)
        return [Meter(q, self.source, watch, self._weigh, self.observer).rate() for q in queries]

    def _require_draws_for_booleans(self, target: Decoder) -> None:
        self._require_pool("a list of booleans")
        if target.is_greedy and not any(d.is_greedy for d in self.drawn_with):
            raise InputError("Greedy has its own completions, so its rate needs a detector.")
        own, pool = self.source.draws(target), self.source.draws(None)
        if own.evidence is not None and not np.array_equal(own.lengths, pool.lengths):
            raise InputError(
                f"{target} stops earlier than the pool's completions do, so booleans about those "
                "do not describe it. Give a detector."
            )


def _tell_the_run(rate: Rate, warnings: Sequence[str]) -> None:
    """For samples that a test made itself, and no fixture listens to."""
    current_run().notes |= dict.fromkeys(f"{rate.decoder}: {warning}" for warning in warnings)


def _checked_span(between: Any) -> Span:
    if not isinstance(between, tuple | list) or len(between) != 2:
        raise InputError(f"Give between as (lowest, highest); got {between!r:.80}.")
    low, high = (require_number("Each end of between", end) for end in between)
    if not low < high:
        raise InputError(f"Give between as (lowest, highest); got {between!r:.80}.")
    return low, high


def _checked(within: int | None) -> int | None:
    return None if within is None else require_integer("within, a number of tokens,", within, 1)


def _drawn(draws: Draws) -> Draws:
    if draws.is_placeholder:
        raise EvidenceError("it needs real evidence to go on")
    return draws
