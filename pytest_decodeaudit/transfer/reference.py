"""Scores from full logits, in float64: the definition that the fast path must match."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..common.arrays import Floats, Ints, blocks, log, log_sum_exp
from ..decoders.decoder import Decoder, checked_logits
from ..decoders.penalties import penalise
from ..decoders.ranking import Ranking
from ..decoders.steps import inverse_temperature
from ..errors import EvidenceError, InputError
from .draws import Draws, StepScores

_BLOCK = 4_000_000


class FullLogits:
    """(N, L, V) logits with the draws that were made from them."""

    def __init__(
        self,
        logits: ArrayLike,
        tokens: ArrayLike,
        drawn_with: str | Decoder | Sequence[str | Decoder],
        lengths: ArrayLike | None,
        prompt_index: ArrayLike | None,
        prompt_ids: Sequence[Sequence[int]] | None,
    ) -> None:
        self.logits, self.prompt_ids = np.asarray(logits), prompt_ids
        if self.logits.ndim != 3 or not self.logits.size:
            raise InputError(f"logits must have the shape (N, L, V); got {self.logits.shape}.")
        count, length, vocabulary = self.logits.shape
        ids = _integers(tokens, (count, length), "tokens")
        ends = _integers(
            np.full(count, length) if lengths is None else lengths, (count,), "lengths"
        )
        if ends.min() < 1 or ends.max() > length:
            raise InputError(f"lengths must be from 1 to {length}.")
        ids = np.where(np.arange(length) < ends[:, None], ids, 0)
        if ids.min() < 0 or ids.max() >= vocabulary:
            raise InputError(f"tokens must be ids from 0 to {vocabulary - 1}.")
        prompts = np.zeros(count, int) if prompt_index is None else prompt_index
        single = isinstance(drawn_with, str | Decoder)
        decoders = [Decoder.parse(d) for d in ([drawn_with] * count if single else drawn_with)]  # type: ignore[arg-type, union-attr]
        if len(decoders) != count or (prompt_ids is not None and len(prompt_ids) != count):
            raise InputError(f"drawn_with and prompt_ids need one entry for each of {count} draws.")
        places = {decoder: place for place, decoder in enumerate(dict.fromkeys(decoders))}
        self.pool = tuple(places)
        if len(self.pool) > 1 and any(decoder.is_greedy for decoder in self.pool):
            raise InputError(
                "Greedy never joins a pool. Give its completions as their own Samples."
            )
        drawn_by = np.array([places[decoder] for decoder in decoders])
        self.draws = Draws(ids, ends, _integers(prompts, (count,), "prompt_index"), drawn_by)
        _, group = np.unique(self.draws.prompt_index, return_inverse=True)
        counts = np.zeros((len(self.pool), group.max() + 1))
        np.add.at(counts, (drawn_by, group), 1)
        self.log_shares = log(counts / counts.sum(0))[:, group]

    def score(self, target: Decoder) -> StepScores:
        count, length, vocabulary = self.logits.shape
        scores = StepScores.neutral(count, length)
        posterior = self.log_shares.copy()
        for block in blocks(count, _BLOCK // (vocabulary * len(self.pool))):
            for step in range(length):
                rows = block.start + np.flatnonzero(self.draws.lengths[block] > step)
                if len(rows):
                    self._score_step(target, rows, step, posterior, scores)
        return scores

    def _score_step(
        self, target: Decoder, rows: Ints, step: int, posterior: Floats, scores: StepScores
    ) -> None:
        logits = checked_logits(self.logits[rows, step])
        drawn = np.arange(len(rows)), self.draws.tokens[rows, step]
        known = {d: self._log_probabilities(d, logits, rows, step) for d in {*self.pool, target}}
        joint = np.stack([known[decoder] for decoder in self.pool]) + posterior[:, rows, None]
        impossible = joint[self.draws.drawn_by[rows], *drawn] == -np.inf
        if impossible.any():
            row = rows[impossible][0]
            raise EvidenceError(
                f"Draw {row}, step {step}: token {self.draws.tokens[row, step]} is outside the "
                f"support of {self.pool[self.draws.drawn_by[row]]}, which is said to have drawn "
                "it. Check drawn_with, and pass the logits that the draw used."
            )
        p, q = joint[0] if len(joint) == 1 else log_sum_exp(joint, 0), known[target]
        covered = p > -np.inf
        ratio = np.where(covered, q, -np.inf) - np.where(covered, p, 0)
        scores.ratio[rows, step] = ratio[drawn]
        scores.spread[rows, step] = log_sum_exp(q + ratio)
        scores.largest[rows, step] = ratio.max(-1)
        if not covered.all():
            scores.missing[rows, step] = log_sum_exp(np.where(covered, -np.inf, q))
        posterior[:, rows] = joint[:, *drawn] - p[drawn]

    def _log_probabilities(self, decoder: Decoder, logits: Floats, rows: Ints, step: int) -> Floats:
        ids = np.arange(logits.shape[-1])
        if decoder.penalties:
            if self.prompt_ids is None and any(p.history.prompt for p in decoder.penalties):
                raise EvidenceError(
                    f"{decoder} penalises the prompt's tokens, which these samples lack. "
                    "Pass prompt_ids to Samples.from_logits."
                )
            logits = logits.copy()
            for at, row in enumerate(rows):
                prompt = [] if self.prompt_ids is None else self.prompt_ids[row]
                seen = np.array([*prompt, *self.draws.tokens[row, :step]], np.int64)
                logits[at] = penalise(decoder.penalties, logits[at], ids, seen, len(prompt))
        if decoder.truncates:
            return Ranking(logits, ids, decoder.high_ids_first).log_probabilities(decoder.steps)
        scaled = inverse_temperature(decoder.steps) * logits
        return scaled - log_sum_exp(scaled)[:, None]


def _integers(values: ArrayLike, shape: tuple[int, ...], name: str) -> Ints:
    array = np.asarray(values)
    if array.shape != shape or array.dtype.kind not in "iu":
        raise InputError(
            f"{name} must be integers of shape {shape}; got {array.dtype} {array.shape}."
        )
    return array.astype(np.int64)
