"""Turn a trace's readings into the policy of any decoder, or refuse where they cannot."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..common.arrays import Bools, Floats, Ints
from ..decoders.decoder import Decoder, redraw_mixture
from ..decoders.penalties import Penalty, penalise
from ..decoders.ranking import Ranking
from ..decoders.steps import TopK, through_first_cut
from ..errors import EvidenceError
from .readings import Readings

_WHAT_IT_HOLDS = {
    "logprobs": "label log-probabilities",
    "probabilities": "probabilities of whole answers",
    "choice": "choices without probabilities",
}


class Policies:
    """Readings as (mappings, states, ...) arrays, and their decoded policies."""

    def __init__(self, readings: Readings, mapping_count: int, subject: str) -> None:
        self.readings, self.subject = readings, subject
        self.arrays: dict[str, Any] = {
            name: rows.reshape(-1, mapping_count, *rows.shape[1:]).swapaxes(0, 1)
            for name, rows in readings.arrays.items()
        }
        self.scores: Floats = self.arrays["scores"]
        self.token_ids: Ints = self.arrays["token_ids"]
        self.unknown: Bools = self.arrays["ceilings"] > self.scores
        self.invalid: Bools = self.arrays["invalid"]
        # (M,): whether some answer under a mapping leaves the policy open.
        self.uncertain: Bools = (self.invalid | self.unknown.any(-1)).any(-1)
        # (M, S, tokens): decoders work on tokens, and several may spell one label.
        self.token_scores, self.tokens_per_label = self.scores, 1
        if (spellings := self.arrays.get("spellings")) is not None:
            width = self.tokens_per_label = max(int(np.isfinite(spellings).sum(-1).max()), 1)
            self.token_scores = spellings[..., :width].reshape(*self.scores.shape[:2], -1)
        self._rankings: dict[tuple[tuple[Penalty, ...], bool], Ranking] = {}

    def require_logits(self, purpose: str) -> None:
        if self.readings.readout != "logits":
            raise self._refusal(purpose, "true logits")

    def allows(self, decoder: Decoder) -> bool:
        readout = self.readings.readout
        if decoder.penalties or not decoder.masks_first:
            return readout == "logits"
        if readout in ("logits", "logprobs") or decoder.is_greedy:
            return True
        return readout == "probabilities" and not decoder.steps

    def require(self, decoder: Decoder) -> None:
        if not self.allows(decoder):
            raise self._refusal(f"The decoder {decoder}", "the logits of one-token labels")

    def _refusal(self, purpose: str, needs: str) -> EvidenceError:
        return EvidenceError(
            f"{purpose} needs {needs}, but {self.subject} holds "
            f"{_WHAT_IT_HOLDS[self.readings.readout]}. Record the model with transformers and "
            "one-token labels, or leave this audit out for it."
        )

    def ranking(self, decoder: Decoder) -> Ranking:
        self.require(decoder)
        key = (decoder.penalties, decoder.high_ids_first)
        if key not in self._rankings:
            scores = self.penalised(decoder, self.token_scores, self.token_ids)
            # A row with no known score is only ever used through its bounds.
            scores = np.where(np.isfinite(scores).any(-1, keepdims=True), scores, 0.0)
            ids = self.token_ids.repeat(self.tokens_per_label, -1)
            self._rankings[key] = Ranking(scores, ids, decoder.high_ids_first)
        return self._rankings[key]

    def penalised(self, decoder: Decoder, logits: Floats, ids: Ints) -> Floats:
        """Penalise (M, S, ..., W) logits of (M, S, W) ids. The label is the first output token."""
        if not decoder.penalties:
            return logits
        result = logits.copy()
        for row, input_ids in enumerate(self.readings.input_ids):
            if not input_ids:
                raise EvidenceError(
                    f"{decoder} needs each prompt's token ids, which {self.subject} lacks. "
                    "Record the model with transformers."
                )
            state, mapping = divmod(row, len(logits))
            at = mapping, state
            seen = np.array(input_ids)
            result[at] = penalise(decoder.penalties, logits[at], ids[at], seen, len(seen))
        return result

    def decode(self, decoder: Decoder) -> Floats:
        """(M, S, A) probabilities."""
        policy = per_label(
            self.ranking(decoder).probabilities(decoder.steps), self.scores.shape[-1]
        )
        if decoder.is_greedy and (native := self.arrays["native_choice"]).max() >= 0:
            chosen = native[..., None] == np.arange(policy.shape[-1])
            return np.where(native[..., None] >= 0, chosen, policy)
        if decoder.masks_first:
            return policy
        ranking, unlisted = self._vocabulary(decoder)
        listed = ranking.probabilities(decoder.steps, unlisted)
        first_draw = [
            (listed * (self.arrays["top_ids"] == ids[..., None])).sum(-1)
            for ids in np.moveaxis(self.token_ids, -1, 0)
        ]
        return redraw_mixture(np.stack(first_draw, -1), policy)

    def tied_states(self, decoder: Decoder) -> Ints:
        """(M,) counts of the states whose policy rests on a tie that the engine leaves open."""
        if decoder.engine is None and self.readings.readout != "logprobs":
            return np.zeros(len(self.scores), np.int64)
        ranking = self.ranking(decoder)
        tied = decoder.open_ties(ranking)
        if not decoder.masks_first:
            tied |= decoder.open_ties(*self._vocabulary(decoder))
        if self.readings.readout == "logprobs":
            # An endpoint gives no token ids to break a tie with.
            tied |= ranking.tied_after(ranking.count(decoder.steps))
        counts: Ints = tied.sum(-1)
        return counts

    def _vocabulary(self, decoder: Decoder) -> tuple[Ranking, Floats]:
        """The stored top logits, ranked, and the weight of all other tokens."""
        reason = f"{decoder} truncates before it masks, so it needs the largest logits of the whole"
        if "top_logits" not in self.arrays:
            raise EvidenceError(
                f"{reason} vocabulary, which {self.subject} lacks. Record the model again with "
                "this plugin, or audit an engine that masks first."
            )
        logits, ids = self.arrays["top_logits"].astype(float), self.arrays["top_ids"]
        peak, floor = logits[..., 0], logits[..., -1]
        total = np.exp(self.arrays["log_normaliser"] - peak)
        unlisted = np.maximum(total - np.exp(logits - peak[..., None]).sum(-1), 0)
        ranking = Ranking(penalised := self.penalised(decoder, logits, ids), ids)
        first_cut = through_first_cut(decoder.steps)
        inside = ~ranking.support(first_cut, unlisted) | (penalised > floor[..., None])
        if not (inside.all() and _unlisted_stay_out(decoder.penalties, first_cut[-1])):
            raise EvidenceError(
                f"{reason} vocabulary, and the {logits.shape[-1]} in {self.subject} are too few. "
                "Give it a smaller top_k, and no penalty that raises a logit."
            )
        return ranking, unlisted


def per_label(per_token: Floats, label_count: int) -> Floats:
    """Add up the spellings of each label, which are neighbours on the last axis."""
    if per_token.shape[-1] == label_count:
        return per_token
    *rows, width = per_token.shape
    sums: Floats = per_token.reshape(*rows, label_count, width // label_count).sum(-1)
    return sums


def _unlisted_stay_out(penalties: Sequence[Penalty], first_cut: object) -> bool:
    """A penalty on an unlisted token changes its unknown logit, and with it the normaliser."""
    lowering = all(penalty.only_lowers for penalty in penalties)
    return not penalties or (lowering and isinstance(first_cut, TopK))
