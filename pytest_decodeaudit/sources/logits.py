"""Scores from full logits, in float64: the definition that the fast path must match."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..common.arrays import Floats, Ints, blocks, log, log_sum_exp
from ..common.provenance import Origin
from ..common.rows import Fields, Row
from ..decoders.decoder import Decoder, checked_logits
from ..decoders.penalties import penalise
from ..decoders.ranking import Ranking
from ..decoders.shipped import resolve
from ..decoders.steps import inverse_temperature
from ..errors import EvidenceError, InputError
from ..stats.weights import StepScores
from .sample import Sample
from .source import Rescoring, SampleSet, Source

_LOGITS_PER_BLOCK = 4_000_000
_SCORES_PER_BLOCK = 500_000


@dataclass(frozen=True, eq=False)
class _TokenSamples(Sequence[Sample]):
    """Samples with ids and no text. To save memory, each is built only when it is asked for."""

    compact: Any  # (N, L), in the smallest type that holds the vocabulary
    lengths: Ints
    rows: Sequence[Row]  # of each
    decoders: Sequence[Decoder]  # of each

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, at: Any) -> Any:
        ids = tuple(self.compact[at, : self.lengths[at]].tolist())
        return Sample(self.rows[at], self.decoders[at], ids)

    def ids(self) -> Ints:
        return np.asarray(self.compact, np.int64)

    def prefixes(self, within: int) -> _TokenSamples:
        return replace(self, lengths=np.minimum(self.lengths, within))


class FullLogits(Source):
    """(N, L, V) logits, with the draws that were made from them."""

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
        given = np.full(count, length) if lengths is None else lengths
        ends = _integers(given, (count,), "lengths").astype(np.int64)
        if ends.min() < 1 or ends.max() > length:
            raise InputError(f"lengths must be from 1 to {length}.")
        compact = _compact(ids, ends, vocabulary)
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
        indices = _integers(prompts, (count,), "prompt_index").astype(np.int64)
        rows = {index: Row(index + 1, "", Fields()) for index in set(indices.tolist())}
        self.completions = _TokenSamples(
            compact, ends, [rows[i] for i in indices.tolist()], decoders
        )
        self._samples = SampleSet(
            self.completions,
            None,
            indices,
            self.pool,
            drawn_by,
            length,
            is_exact=self.pool[0].is_greedy,
            is_in_drawn_order=False,
            tokens=self.completions,
            rescore=lambda target: Rescoring(self._score_blocks(target)),
        )
        self.drawn_by, self.origin = drawn_by, Origin()
        _, group = np.unique(indices, return_inverse=True)
        counts = np.zeros((len(self.pool), group.max() + 1))
        np.add.at(counts, (drawn_by, group), 1)
        self.log_shares = log(counts / counts.sum(0))[:, group]
        # Scoring checks that every token could have been drawn, which a direct rate relies on.
        for _ in self._score_blocks(self.pool[0]):
            pass

    def drawn_with(self) -> tuple[Decoder, ...]:
        return self.pool

    def resolve(self, decoder: str | Decoder) -> Decoder:
        return resolve(decoder, None)

    def samples(self, target: Decoder | None) -> SampleSet:
        if target is not None and target.is_greedy and not self._samples.are_from(target):
            raise EvidenceError(
                "Greedy is never reweighted, and these samples hold no greedy completions. "
                'Decode each prompt once and pass those with drawn_with="greedy".'
            )
        return self._samples

    def _score_blocks(self, target: Decoder) -> Iterator[tuple[Ints, StepScores]]:
        count, length, vocabulary = self.logits.shape
        posterior = self.log_shares.copy()
        size = min(_LOGITS_PER_BLOCK // (vocabulary * len(self.pool)), _SCORES_PER_BLOCK // length)
        for block in blocks(count, size):
            positions = np.arange(block.start, block.stop)
            figures = StepScores.neutral(len(positions), length).stacked()
            for step in range(length):
                running = self.completions.lengths[block] > step
                if running.any():
                    rows = positions[running]
                    figures[:, running, step] = self._score_step(target, rows, step, posterior)
            yield positions, StepScores(*figures)

    def _score_step(self, target: Decoder, rows: Ints, step: int, posterior: Floats) -> Floats:
        """(4, rows): the fields of StepScores. It also brings `posterior` up to date."""
        logits = checked_logits(self.logits[rows, step])
        drawn = np.arange(len(rows)), self.completions.compact[rows, step]
        known = {d: self._log_probabilities(d, logits, rows, step) for d in {*self.pool, target}}
        joint = np.stack([known[decoder] for decoder in self.pool]) + posterior[:, rows, None]
        impossible = joint[self.drawn_by[rows], *drawn] == -np.inf
        if impossible.any():
            row = rows[impossible][0]
            token = self.completions.compact[row, step]
            raise EvidenceError(
                f"Draw {row}, step {step}: token {token} is outside the "
                f"support of {self.pool[self.drawn_by[row]]}, which is said to have drawn "
                "it. Check drawn_with, and pass the logits that the draw used."
            )
        p, q = joint[0] if len(joint) == 1 else log_sum_exp(joint, 0), known[target]
        covered = p > -np.inf
        ratio = np.where(covered, q, -np.inf) - np.where(covered, p, 0)
        missing = np.full(len(rows), -np.inf)
        if not covered.all():
            missing = log_sum_exp(np.where(covered, -np.inf, q))
        posterior[:, rows] = joint[:, *drawn] - p[drawn]
        return np.stack([ratio[drawn], log_sum_exp(q + ratio), ratio.max(-1), missing])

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
                seen = np.array([*prompt, *self.completions.compact[row, :step]], np.int64)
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
    return array


def _compact(ids: Ints, lengths: Ints, vocabulary: int) -> Any:
    """A small copy of (N, L) ids, with 0 past each length."""
    compact = np.zeros(ids.shape, np.min_scalar_type(vocabulary))
    for rows in blocks(len(ids), _SCORES_PER_BLOCK // ids.shape[1]):
        counted = np.where(np.arange(ids.shape[1]) < lengths[rows, None], ids[rows], 0)
        if counted.min() < 0 or counted.max() >= vocabulary:
            raise InputError(f"tokens must be ids from 0 to {vocabulary - 1}.")
        compact[rows] = counted
    return compact
