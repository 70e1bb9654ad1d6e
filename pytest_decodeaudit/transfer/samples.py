"""Completions drawn once, and the rates that they give under any decoder."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..common.arguments import require_integer, require_number
from ..common.arrays import Bools, Ints
from ..common.origin import Origin
from ..common.rows import prompt_text
from ..decoders.decoder import Decoder
from ..errors import EvidenceError, InputError
from . import caveats
from .derived import RateRatio, held_out_low_rate, rate_ratio, risk_estimate
from .draws import Draws, Served
from .estimators import Outcomes
from .events import Event, detect, detectors_fingerprint, event_name
from .measuring import Weighed, measure, planned
from .rate import Rate
from .reference import FullLogits
from .source import Source
from .table import draws_table
from .unread import Answer, having
from .weights import Weights

if TYPE_CHECKING:
    import pandas as pd


class Samples:
    """Get these from `audit_samples`, `draw_samples` or `Samples.from_logits`."""

    def __init__(self, source: Source) -> None:
        self.source = source
        # Told of each rate, and of what a report should say about it whatever the verdict.
        self.observer: Callable[[Rate, Sequence[str]], None] = lambda rate, warnings: None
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
        places = [at for at, d in enumerate(draws.decoders) if d.same_distribution(target)]
        if not places:
            raise InputError(
                f"{target} drew none of these completions; its rates come from reweighting. "
                'Call table() for those of the pool, or set draw_with = "each".'
            )
        return draws_table(draws, np.flatnonzero(np.isin(draws.drawn_by, places)).tolist())

    def resolve(self, decoder: str | Decoder) -> Decoder:
        return self.source.resolve(decoder)

    def weights(self, decoder: str | Decoder, within: int | None = None) -> Weights:
        """Weights, support and ESS for a target. They need no event and no draws of its own."""
        return self._weigh_pool("weights", decoder, within).weights

    def rate(
        self,
        event: Event,
        decoder: str | Decoder,
        *,
        given: Event | None = None,
        within: int | None = None,
        same_as_full: bool = False,
    ) -> Rate:
        """How often `event` occurs under `decoder`, among completions that show `given`.

        With `within`, the rate and its weights are those of that many tokens. `same_as_full`
        claims that the prefix decides the event, and is refused if any draw says otherwise.
        """
        return self._measure(event, self.resolve(decoder), given, within, same_as_full)[0]

    def risk(self, event: Event, decoder: str | Decoder, attempts: int) -> Rate:
        """The chance of at least one event in `attempts` tries at a prompt, over all prompts."""
        attempts = require_integer("attempts", attempts, 1)
        target = self.resolve(decoder)
        rate, outcomes = self._measure(event, target)
        name = f"risk of {event_name(event)} in {attempts} attempts"
        if rate.exact:
            return replace(rate, name=name)
        if outcomes is None:
            return replace(rate, name=name, attempts=attempts)
        weighed = self._weigh(target, None)
        weighted = weighed.weights.values * outcomes.values
        risk = risk_estimate(weighted, weighed.draws.prompt_index, attempts)
        estimate = None if rate.estimate is None else risk
        return replace(rate, name=name, estimate=estimate, plain_estimate=risk, attempts=attempts)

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
        among = np.ones(len(draws), bool) if given is None else _is_yes(self._detect(given, draws))
        hits = _is_yes(self._detect(event, draws))
        if low_rate is not None:
            at_most = require_number("low_rate", low_rate, 0)
            among = among & held_out_low_rate(draws, base.values * among, hits, at_most)
        scale = 1.0
        if given is not None and target.values[among].any():
            scale = float(base.values[among].sum() / target.values[among].sum())
        used = hits & among
        return rate_ratio(target.values[used], base.values[used], target.reach[used], scale)

    def _pool(self, wanted: str) -> Draws:
        self._require_pool(wanted)
        return _drawn(self.source.draws(None))

    def _require_pool(self, wanted: str) -> None:
        if not self.source.is_pooled:
            raise InputError(
                f'With draw_with = "each" there is no pool, which {wanted} needs. Each decoder has '
                "its own draws: see table(decoder), and give rate a detector."
            )

    def _weigh_pool(self, wanted: str, decoder: str | Decoder, within: int | None) -> Weighed:
        self._require_pool(wanted)
        target = self.resolve(decoder)
        if target.is_greedy:
            raise InputError("Greedy is decoded directly and has no weights. Ask for its rate.")
        return self._weigh(target, _checked(within))

    def _weigh(self, target: Decoder, within: int | None) -> Weighed:
        if (target, within) not in self._weighed:
            self._weighed[target, within] = self._weigh_anew(target, within)
        return self._weighed[target, within]

    def _weigh_anew(self, target: Decoder, within: int | None) -> Weighed:
        draws = _drawn(self.source.draws(target))
        count, steps = len(draws), min(within or draws.max_new_tokens, draws.max_new_tokens)
        notes = caveats.decoder_notes(target, self.source.provenance())
        if draws.are_from(target):
            return Weighed(target, draws, Weights.equal(count, steps), notes)
        scores = self.source.scores(target)
        weights = Weights.from_scores(scores.blocks, count, steps)
        if within is None:
            notes += caveats.weighted_cut_notes(target, draws.cut, weights.values)
        if scores.disputed:
            notes.append(caveats.rescoring_note(scores, count))
        return Weighed(target, draws, weights, notes, caveats.rescoring_objection(scores, count))

    def _measure(
        self,
        event: Event,
        target: Decoder,
        given: Event | None = None,
        within: int | None = None,
        same_as_full: bool = False,
    ) -> tuple[Rate, Outcomes | None]:
        """The rate, and each draw's outcome unless this is a plan."""
        within = _checked(within)
        if not all(one is None or callable(one) for one in (event, given)):
            self._require_pool("a list of booleans")
            if target.is_greedy and not any(d.is_greedy for d in self.drawn_with):
                raise InputError("Greedy has its own completions, so its rate needs a detector.")
            self._require_the_pools_stops(target)
        name = f"rate of {event_name(event)}"
        name += "" if given is None else f" given {event_name(given)}"
        name += "" if within is None else f" within {within} tokens"
        draws = self.source.draws(target)
        if draws.is_placeholder:
            return planned(name, target, len(draws)), None
        served = draws.served(within)
        detectors = detectors_fingerprint(event, given)
        answers, warnings = self._detect_within(event, draws, within, same_as_full)
        among = np.ones(len(draws), bool)
        if given is not None:
            conditions = self._detect_within(given, draws, within, same_as_full)[0]
            among = _is_yes(conditions)
            # The gaps of the event matter only where the condition holds; its own, everywhere.
            answers = answers * among | conditions & ~Answer.YES.value
        unread = _unread(answers, draws, within)
        unknown = self._unknown(draws, served, None if same_as_full else within)
        unknown = unknown | (unread & ~having(answers, Answer.EXCUSED))
        outcomes = Outcomes(_is_yes(answers).astype(float), among, unknown)
        weighed = self._weigh(target, within)
        rate = measure(name, weighed, served, outcomes, [*self.origin.notes, *warnings], unread)
        rate = replace(rate, detectors=frozenset(detectors | detectors_fingerprint(event, given)))
        if draws.rows is not None:
            warnings += caveats.empty_notes(served)
        warnings += caveats.unread_notes(unread, draws, served)
        self.observer(rate, warnings)
        return rate, outcomes

    def _require_the_pools_stops(self, target: Decoder) -> None:
        own, pool = self.source.draws(target), self.source.draws(None)
        if not own.is_placeholder and not np.array_equal(own.lengths, pool.lengths):
            raise InputError(
                f"{target} stops earlier than the pool's completions do, so booleans about those "
                "do not describe it. Give a detector."
            )

    def _unknown(self, draws: Draws, served: Served, within: int | None) -> Bools:
        """Draws that are still thinking, and cut ones, unless only a prefix of them is judged."""
        prefix_is_whole = within is not None and within <= draws.max_new_tokens
        if draws.cut is None or prefix_is_whole or not self.source.cut_is_unknown:
            return served.still_thinking
        return served.still_thinking | draws.cut

    def _detect(self, event: Event, draws: Draws, within: int | None = None) -> Ints:
        return detect(event, draws, self.source, within)

    def _detect_within(
        self, event: Event, draws: Draws, within: int | None, same_as_full: bool
    ) -> tuple[Ints, list[str]]:
        """The answers, and a warning if whole completions are judged otherwise than prefixes."""
        answers = self._detect(event, draws, within)
        if within is None:
            return answers, []
        values, in_whole = _is_yes(answers), _is_yes(self._detect(event, draws))
        if same_as_full and (differing := int((values != in_whole).sum())):
            raise EvidenceError(
                f"{event_name(event)} is not decided within {within} tokens: {differing} of "
                f"{len(draws)} full completions say otherwise. Raise `within`, or leave it out."
            )
        return answers, caveats.prefix_notes(event_name(event), within, values, in_whole)


def _is_yes(answers: Ints) -> Bools:
    return having(answers, Answer.YES)


def _unread(answers: Ints, draws: Draws, within: int | None) -> Bools:
    """A statement that a cut broke off is the cut's doing, and is counted with the cut draws."""
    is_cut = np.zeros(len(draws), bool) if draws.cut is None else draws.cut
    if within is not None:
        is_cut = is_cut | (draws.lengths > within)
    return having(answers, Answer.UNREAD) | (having(answers, Answer.BROKEN_OFF) & ~is_cut)


def _checked(within: int | None) -> int | None:
    return None if within is None else require_integer("within, a number of tokens,", within, 1)


def _drawn(draws: Draws) -> Draws:
    if draws.is_placeholder:
        raise EvidenceError("it needs real evidence to go on")
    return draws
