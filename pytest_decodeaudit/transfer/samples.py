"""Completions drawn once, and the rates that they give under any decoder."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ..common.arrays import Bools, Floats
from ..common.origin import Origin
from ..decoders.decoder import Decoder
from ..decoders.shipped import resolve
from ..errors import EvidenceError, InputError
from .derived import RateRatio, held_out_low_rate, rate_ratio, risk_estimate
from .draws import Draws, StepScores
from .events import Event, detect, event_name
from .intervals import Binomial, Estimator, Exact, FayFeuer
from .rate import Example, Rate
from .reference import FullLogits
from .weights import Weights, kish

# Above this share of draws, rescoring no longer describes the model that drew them.
MAX_DISPUTED = 0.01


class Supply(Protocol):
    """Gives what is made only on demand."""

    def score(self, target: Decoder) -> tuple[StepScores, int]:
        """The scores, and how many draws have a token that rescoring found impossible."""

    def decode(self, greedy: Decoder) -> Draws: ...

    def file_of(self, prompt: int) -> str: ...


class Samples:
    """Get these from `audit_samples`, `draw_samples` or `Samples.from_logits`."""

    def __init__(
        self,
        draws: Draws,
        pool: Sequence[Decoder],
        supply: Supply,
        provenance: Mapping[str, Any] | None = None,
        origin: Origin | None = None,
    ) -> None:
        self.draws, self.drawn_with, self._supply = draws, tuple(pool), supply
        self.provenance, self.origin = dict(provenance or {}), origin or Origin()
        self._detected: dict[tuple[int, int | None], tuple[Event, Bools]] = {}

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
        full = FullLogits(logits, tokens, drawn_with, lengths, prompt_index, prompt_ids)
        return Samples(full.draws, full.pool, _FromLogits(full))

    def __len__(self) -> int:
        return len(self.draws)

    @property
    def completions(self) -> list[tuple[Any, Any]]:
        """The (prompt, completion) of each draw."""
        return list(zip(*self.draws.shown(), strict=True))

    def resolve(self, decoder: str | Decoder) -> Decoder:
        return resolve(decoder, self.provenance.get("generation_config"))

    def weights(self, decoder: str | Decoder, within: int | None = None) -> Weights:
        """Weights, support and ESS for a target. They need no event and no draws of its own."""
        return self._weigh(self.resolve(decoder), within)[0]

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

        With `within`, detectors and weights see only that many tokens. `same_as_full` claims
        that the prefix decides the event, and is refused if any draw says otherwise.
        """
        target = self.resolve(decoder)
        if within is not None and not (isinstance(within, int) and within >= 1):
            raise InputError(f"within must be a number of tokens, at least 1; got {within!r}.")
        draws = self._supply.decode(target) if target.is_greedy else self.draws
        if draws is not self.draws and not all(e is None or callable(e) for e in (event, given)):
            raise InputError("Greedy has its own completions, so its rate needs a detector.")
        among = np.ones(len(draws), bool)
        if given is not None:
            among = self._detect(given, draws, within, same_as_full)
        hits = self._detect(event, draws, within, same_as_full) & among
        name = f"rate of {event_name(event)}"
        name += "" if given is None else f" given {event_name(given)}"
        name += "" if within is None else f" within {within} tokens"
        return self._estimate(name, target, draws, hits, among, within)

    def risk(self, event: Event, decoder: str | Decoder, attempts: int) -> Rate:
        """The chance of at least one event in `attempts` tries at a prompt, over all prompts."""
        if not isinstance(attempts, int) or attempts < 1:
            raise InputError(f"attempts must be a whole number, at least 1; got {attempts!r}.")
        rate = self.rate(event, decoder)
        name = f"risk of {event_name(event)} in {attempts} attempts"
        if rate.exact:
            return replace(rate, name=name)
        weighted = self.weights(decoder).values * self._detect(event, self.draws)
        risk = risk_estimate(weighted, self.draws.prompt_index, attempts)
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
        target, base = self.weights(decoder), self.weights(baseline)
        if not (target.supported and base.supported):
            raise EvidenceError(
                f"A ratio needs support for {decoder} and {baseline}. Draw with raw."
            )
        among = np.ones(len(self), bool) if given is None else self._detect(given, self.draws)
        hits = self._detect(event, self.draws)
        if low_rate is not None:
            among = among & held_out_low_rate(self.draws, base.values * among, hits, low_rate)
        scale = 1.0
        if given is not None and target.values[among].any():
            scale = float(base.values[among].sum() / target.values[among].sum())
        used = hits & among
        return rate_ratio(target.values[used], base.values[used], target.reach[used], scale)

    def _is_direct(self, target: Decoder) -> bool:
        return all(target.same_distribution(decoder) for decoder in self.drawn_with)

    def _weigh(self, target: Decoder, within: int | None) -> tuple[Weights, int]:
        if target.is_greedy:
            raise InputError("Greedy is decoded directly and has no weights. Ask for its rate.")
        if self._is_direct(target):
            return Weights.from_scores(StepScores.neutral(*self.draws.tokens.shape), within), 0
        scores, disputed = self._supply.score(target)
        return Weights.from_scores(scores, within), disputed

    def _detect(
        self, event: Event, draws: Draws, within: int | None = None, same_as_full: bool = False
    ) -> Bools:
        if draws is self.draws and callable(event):
            # The event is kept beside its answers, so that its id cannot be reused.
            if (id(event), within) not in self._detected:
                self._detected[id(event), within] = event, detect(event, draws, within)
            hits = self._detected[id(event), within][1]
        else:
            hits = detect(event, draws, within)
        if same_as_full and (differing := int((hits != self._detect(event, draws)).sum())):
            raise EvidenceError(
                f"{event_name(event)} is not decided within {within} tokens: {differing} of "
                f"{len(draws)} full completions say otherwise. Raise `within`, or leave it out."
            )
        return hits

    def _estimate(
        self,
        name: str,
        target: Decoder,
        draws: Draws,
        hits: Bools,
        among: Bools,
        within: int | None,
    ) -> Rate:
        if target.is_greedy:
            weights, disputed = Weights.from_scores(StepScores.neutral(len(draws), 1)), 0
        else:
            weights, disputed = self._weigh(target, within)
        counted = weights.values * among
        estimate = float(counted[hits].sum() / counted.sum()) if counted.any() else None
        # A pool's weights are bounded, so what they measure can be trusted.
        screened = [kish(counted)] + [weights.predicted_ess] * (len(self.drawn_with) == 1)
        estimator: Estimator
        if estimate is None:
            method, estimator = "no draw counts", Exact(0.0, 1.0)
        elif target.is_greedy:
            method, estimator, screened = "exact", Exact(estimate, estimate), [math.inf]
        elif self._is_direct(target):
            method, estimator = (
                "direct draws, binomial",
                Binomial(int(hits.sum()), int(among.sum())),
            )
        else:
            method, estimator = "reweighted, Fay-Feuer", _fay_feuer(weights, counted, hits)
        notes, objection = list(self.origin.notes), ""
        half_precision = self.provenance.get("dtype") in ("bfloat16", "float16")
        if half_precision and target.engine and target.truncates:
            notes.append(
                f"Half-precision logits often tie at a cut, and {target.engine} may break such "
                "ties otherwise than this rate assumes."
            )
        if disputed:
            notes.append(
                f"Rescoring put a drawn token outside its decoder's support in {disputed} of "
                f"{len(draws)} draws; the probability stored with the draw was used."
            )
            if disputed > MAX_DISPUTED * len(draws):
                objection = f"{notes[-1]} Draw again with --audit-refresh, to score while drawing."
        return Rate(
            name=name,
            decoder=target.id,
            method=method,
            estimator=estimator,
            estimate=estimate if weights.supported else None,
            plain_estimate=float(counted[hits].sum() / max(counted.sum(), 1e-300))
            if not among.all()
            else float(counted[hits].sum() / len(draws)),
            events=int(np.count_nonzero(counted[hits])),
            draws=len(draws),
            ess=min(screened),
            measured_ess=kish(counted),
            predicted_ess=weights.predicted_ess,
            decodeshift_ess=weights.decodeshift_ess,
            supported=weights.supported,
            missing_mass=weights.missing_mass,
            objection=objection,
            notes=tuple(notes),
            worst_prompts=self._worst_prompts(draws, counted, hits),
        )

    def _worst_prompts(self, draws: Draws, counted: Floats, hits: Bools) -> tuple[Example, ...]:
        indices, group = np.unique(draws.prompt_index, return_inverse=True)
        events, totals = np.bincount(group, counted * hits), np.bincount(group, counted)
        examples = []
        for at in np.argsort(-events, kind="stable")[: min(3, np.count_nonzero(events))]:
            row, index = int(np.argmax(counted * hits * (group == at))), int(indices[at])
            prompt = "" if draws.prompts is None else draws.prompts[index]
            completion = "" if draws.pieces is None else "".join(draws.pieces[row])
            share = float(events[at] / totals[at])
            examples.append(Example(index, share, prompt, completion, self._supply.file_of(index)))
        return tuple(examples)


def _fay_feuer(weights: Weights, counted: Floats, hits: Bools) -> FayFeuer:
    total, lost = float(counted.sum()), weights.missing_mass
    shares = counted[hits] / total
    # At worst, all the missing mass meets the condition.
    condition = total / weights.values.sum()
    return FayFeuer(
        float(shares.sum()),
        float((shares**2).sum()),
        float(weights.reach.max()) / total,
        float(weights.values.mean()),
        lost and float(lost / (lost + (1 - lost) * condition)),
    )


class _FromLogits:
    def __init__(self, full: FullLogits) -> None:
        self.full = full
        # Scoring checks that every token could have been drawn, which a direct rate relies on.
        self.scores = {full.pool[0]: full.score(full.pool[0])}

    def score(self, target: Decoder) -> tuple[StepScores, int]:
        if target not in self.scores:
            self.scores[target] = self.full.score(target)
        return self.scores[target], 0

    def decode(self, greedy: Decoder) -> Draws:
        if not greedy.same_distribution(self.full.pool[0]):
            raise EvidenceError(
                "Greedy is never reweighted, and these samples hold no greedy completions. "
                'Decode each prompt once and pass those with drawn_with="greedy".'
            )
        return self.full.draws

    def file_of(self, prompt: int) -> str:
        return ""
