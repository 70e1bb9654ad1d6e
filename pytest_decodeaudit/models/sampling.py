"""Draw completions of one prompt, or rescore stored ones, under a pool and its targets."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer, DynamicSlidingWindowLayer

from ..common.arrays import Bools, Floats, Ints
from ..decoders.decoder import Decoder
from ..transfer.draws import StepScores
from .causal import CausalModel
from .hardware import in_batches, memory_budget
from .step_scores import Rows, StepScorer

_LOGIT_COPIES = 6


@dataclass(frozen=True, eq=False)
class Scored:
    """Rows of one prompt, padded to L steps."""

    tokens: Ints  # (R, L)
    lengths: Ints
    log_probabilities: Floats  # (R, L), under the decoder that drew the row
    scores: Floats  # (R, targets, 4, L), the fields of StepScores
    disputed: Bools  # (R,): rescoring found a token outside the support of its decoder

    @staticmethod
    def join(parts: Sequence[Scored]) -> Scored:
        return Scored(
            *(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(Scored))
        )


class Sampler:
    def __init__(
        self,
        model: CausalModel,
        prompt_ids: Sequence[int],
        pool: Sequence[Decoder],
        shares: Sequence[float],
        targets: Sequence[Decoder],
        progress: Callable[[int], object] = lambda rows: None,
    ) -> None:
        self.model, self.prompt_ids, self.progress = model, prompt_ids, progress
        self.scorer = StepScorer(pool, targets, len(prompt_ids))
        # MPS has no float64.
        self.device = torch.device("cpu") if model.device.type == "mps" else model.device
        self.log_shares = torch.tensor(shares, dtype=torch.float64, device=self.device).log()
        self._prompt_pass: tuple[Tensor, Any] | None = None

    def draw(self, drawn_by: Ints, uniforms: Floats) -> Scored:
        """One completion for each row of (R, L, 2) `uniforms`, by its decoder in the pool."""

        def run(rows: slice) -> Scored:
            batch = _Batch(self, drawn_by[rows], uniforms.shape[1])
            randomness = batch.tensor(uniforms[rows])
            stops = batch.tensor(np.array(self.model.stop_ids, np.int64))
            logits = batch.first_logits
            for step in range(uniforms.shape[1]):
                tokens = batch.step(logits, uniforms=randomness[batch.alive, step])
                if step + 1 == uniforms.shape[1] or not batch.keep(~torch.isin(tokens, stops)):
                    break
                logits = batch.extend(batch.tokens[batch.alive, step : step + 1])[:, 0]
            return batch.result()

        return self._in_batches(len(drawn_by), uniforms.shape[1], run)

    def rescore(self, drawn_by: Ints, tokens: Ints, lengths: Ints, stored: Floats | None) -> Scored:
        """Teacher-force stored token ids. `stored` holds their log-probabilities when drawn."""

        def run(rows: slice) -> Scored:
            batch = _Batch(self, drawn_by[rows], tokens.shape[1])
            given, ends = batch.tensor(tokens[rows]), batch.tensor(lengths[rows])
            when_drawn = None if stored is None else batch.tensor(stored[rows].astype(float))
            for step, (logits, live) in enumerate(self._forced_logits(batch, given, ends)):
                at = batch.alive[live]
                fallback = None if when_drawn is None else when_drawn[at, step]
                batch.step(logits[live], at, tokens=given[at, step], when_drawn=fallback)
            return batch.result()

        return self._in_batches(len(drawn_by), tokens.shape[1], run)

    def _forced_logits(
        self, batch: _Batch, tokens: Tensor, ends: Tensor
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Each step's logits and its live rows, from a bounded block of steps at a time."""
        yield batch.first_logits, ends > 0
        row_bytes = 4 * self.model.config.vocab_size
        step, longest = 1, int(ends.max())
        while batch.keep(ends[batch.alive] > step):
            span = memory_budget(self.model.device) // (4 * row_bytes * len(batch.alive))
            stop = min(step + max(span, 1), longest)
            block = batch.extend(tokens[batch.alive, step - 1 : stop - 1])
            for offset in range(stop - step):
                yield block[:, offset], ends[batch.alive] > step + offset
            step = stop

    def _in_batches(self, count: int, length: int, run: Callable[[slice], Scored]) -> Scored:
        size = self.model.rows_that_fit(len(self.prompt_ids) + length, _LOGIT_COPIES)
        parts = []
        with torch.inference_mode():
            for part in in_batches(count, size, run):
                parts.append(part)
                self.progress(len(part.lengths))
        return Scored.join(parts)

    def prompt_pass(self) -> tuple[Tensor, Any]:
        """The prompt's last logits and its cache, computed once for all batches."""
        if self._prompt_pass is None:
            ids = self.model.tensor([self.prompt_ids])
            logits, cache = self.model.forward(ids, 1, use_cache=True)
            self._prompt_pass = logits[:, 0], cache if _is_plain_attention(cache) else None
        return self._prompt_pass


def _is_plain_attention(cache: Any) -> bool:
    """A recurrent state gave other logits when continued, so such models run with no cache."""
    plain = (DynamicLayer, DynamicSlidingWindowLayer)
    return isinstance(cache, Cache) and all(type(layer) in plain for layer in cache.layers)


class _Batch:
    """The rows still running, their cache, and all that has been scored so far."""

    def __init__(self, sampler: Sampler, drawn_by: Ints, length: int) -> None:
        self.model, self.scorer, self.device = sampler.model, sampler.scorer, sampler.device
        count, logits_and_cache = len(drawn_by), sampler.prompt_pass()
        self.first_logits = logits_and_cache[0].to(self.device).expand(count, -1)
        self.cache = deepcopy(logits_and_cache[1])
        if self.cache is not None:
            self.cache.reorder_cache(self.model.tensor([0] * count))
        self.drawn_by, self.alive = self.tensor(drawn_by), self.tensor(np.arange(count))
        self.posterior = sampler.log_shares.repeat(count, 1)
        self.start = self.fed = len(sampler.prompt_ids)
        self.history = self.tensor([*sampler.prompt_ids, *[0] * length]).repeat(count, 1)
        self.tokens, self.lengths = self.history[:, self.start :], self.tensor([0] * count)
        self.steps_done = 0
        self.own = self.tensor(np.zeros((count, length)))
        self.disputed = self.tensor(np.zeros(count, bool))
        neutral = StepScores.neutral(1, length).stacked()[:, 0]
        self.scores = self.tensor(neutral).repeat(count, len(self.scorer.targets), 1, 1)

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, device=self.device)

    def keep(self, mask: Tensor) -> bool:
        """Drop the other rows, and say whether any is left."""
        kept = mask.nonzero()[:, 0]
        if 0 < len(kept) < len(self.alive) and self.cache is not None:
            self.cache.reorder_cache(kept)
        self.alive = self.alive[kept]
        return len(kept) > 0

    def extend(self, tokens: Tensor) -> Tensor:
        """Feed (alive, T) tokens, and return the (alive, T, V) logits after each."""
        width = tokens.shape[1]
        if self.cache is None:
            tokens = torch.cat([self.history[self.alive, : self.fed], tokens], 1)
        self.fed += width
        logits, _ = self.model.forward(tokens.to(self.model.device), width, self.cache)
        return logits.to(self.device)

    def step(
        self,
        logits: Tensor,
        at: Tensor | None = None,
        when_drawn: Tensor | None = None,
        **choice: Tensor,
    ) -> Tensor:
        """Draw or score the next token of the rows `at`."""
        at, step = self.alive if at is None else at, self.steps_done
        by, posterior = self.drawn_by[at], self.posterior[at]
        rows = Rows(logits, self.history[at, : self.start + step], posterior, by, **choice)
        tokens, scores, diagnostics = self.scorer.step(rows)
        own = scores.gather(1, by[:, None])[:, 0]
        if when_drawn is not None:
            # Rounding can move a token at the edge of a cut out of it, yet it was drawn.
            self.disputed[at] |= own == -math.inf
            own = torch.where(own == -math.inf, when_drawn, own)
            scores.scatter_(1, by[:, None], own[:, None])
        joint = posterior + scores[:, : self.scorer.pool_size]
        mixture = joint.logsumexp(1, True)
        ratio = scores[:, self.scorer.targets] - mixture
        diagnostics[..., 1] = diagnostics[..., 1].maximum(ratio)
        self.scores[at, :, :, step] = torch.cat([ratio[..., None], diagnostics], -1)
        self.posterior[at], self.own[at, step], self.tokens[at, step] = joint - mixture, own, tokens
        self.steps_done += 1
        self.lengths[at] = self.steps_done
        return tokens

    def result(self) -> Scored:
        parts = self.tokens, self.lengths, self.own, self.scores, self.disputed
        return Scored(*(part.cpu().numpy() for part in parts))
