"""Score one step of many rows under many decoders, on the model's device.

Truncation happens among a row's largest logits, its head, which is sorted once and handled in
float64. The tail needs no order, only sums of exponentials, and decoders with one temperature
share them. A row whose cut is not clearly inside the head is done again with a wider one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from ..common.arrays import blocks
from ..decoders.decoder import Decoder
from ..decoders.penalties import Penalty
from ..decoders.steps import TopK, TopP, cut, inverse_temperature, through_first_cut
from .tail import Tail

_WIDTHS = (256, 2048, 16384)
# Bounds the relative error of a float32 sum over the tail.
_TAIL_ERROR = 1e-5
_HEAD_ELEMENTS = {"cpu": 2**21}
_GPU_HEAD_ELEMENTS = 2**26
_DRAW_BLOCK = 256


@dataclass(frozen=True)
class Rows:
    """One step's inputs. Give `tokens` to score them, or `uniforms` to draw with `drawn_by`."""

    logits: Tensor  # (R, V) float32
    history: Tensor  # (R, prompt + output) token ids
    posterior: Tensor  # (R, pool) log-probability of each pool decoder, given the output so far
    drawn_by: Tensor  # (R,)
    tokens: Tensor | None = None
    uniforms: Tensor | None = None  # (R, 2)

    def take(self, rows: Tensor | slice) -> Rows:
        parts = (getattr(self, field.name) for field in fields(self))
        return Rows(*(None if part is None else part[rows] for part in parts))  # type: ignore[arg-type]


class StepScorer:
    """`decoders` lists the pool first, and then the targets that are not in it."""

    def __init__(self, pool: Sequence[Decoder], targets: Sequence[Decoder], prompt_length: int):
        self.decoders = list(dict.fromkeys((*pool, *targets)))
        self.pool_size, self.prompt_length = len(pool), prompt_length
        self.targets = [self.decoders.index(target) for target in targets]
        # Decoder -> inverse temperature, for those that reach into the tail.
        self.untruncated = {
            at: inverse_temperature(d.steps)
            for at, d in enumerate(self.decoders)
            if not d.truncates
        }
        ks = [s.value for d in self.decoders for s in d.steps if isinstance(s, TopK)]
        self.widths = [width for width in _WIDTHS if width > max(ks, default=0)]

    def step(self, rows: Rows, tier: int = 0) -> tuple[Tensor, Tensor, Tensor]:
        """(R,) tokens, their (R, decoders) log-probabilities, and (R, targets, 3) diagnostics.

        The diagnostics are those of `StepScores`: spread, largest and missing.
        """
        count, vocabulary = rows.logits.shape
        width = self.widths[tier] if tier < len(self.widths) else vocabulary
        budget = _HEAD_ELEMENTS.get(rows.logits.device.type, _GPU_HEAD_ELEMENTS)
        results = []
        for block in blocks(count, budget // (min(width, vocabulary) * len(self.decoders))):
            part = rows.take(block)
            head = _Head(self, part, width)
            tokens = head.draw() if part.tokens is None else part.tokens.clone()
            result = tokens, head.log_probabilities_of(tokens), head.diagnostics()
            if len(again := head.undecided.nonzero()[:, 0]):
                for whole, wider in zip(result, self.step(part.take(again), tier + 1), strict=True):
                    whole[again] = wider
            results.append(result)
        tokens, scores, diagnostics = (torch.cat(parts) for parts in zip(*results, strict=True))
        return tokens, scores, diagnostics


class _Head:
    def __init__(self, scorer: StepScorer, rows: Rows, width: int) -> None:
        self.scorer, self.rows = scorer, rows
        self.ids = self._select(width)
        values = rows.logits.gather(1, self.ids).double()
        by_penalties = {d.penalties: values for d in scorer.decoders}
        self.values = {key: self._penalise(key, values) for key in by_penalties}
        self.tail = Tail(rows.logits, self.ids)
        head_mass = {
            at: (sharpness * self.values[scorer.decoders[at].penalties]).logsumexp(-1)
            for at, sharpness in scorer.untruncated.items()
        }
        self.tail.measure(scorer.untruncated, head_mass, rows.posterior, scorer.targets)
        self.undecided = self.tail.underflowed
        self._sorted: dict[tuple[tuple[Penalty, ...], bool], tuple[Tensor, Tensor]] = {}
        self.log_probabilities = torch.stack(
            [self._decode(at, decoder) for at, decoder in enumerate(scorer.decoders)], 1
        )

    def _select(self, width: int) -> Tensor:
        """Head ids in ascending order. They include every token that a penalty may touch."""
        logits = self.rows.logits
        if any(decoder.penalties for decoder in self.scorer.decoders):
            logits = logits.scatter(1, self.rows.history, math.inf)
            width += self.rows.history.shape[1]
        if width >= logits.shape[1]:
            return torch.arange(logits.shape[1], device=logits.device).expand(logits.shape)
        return logits.topk(width, sorted=False).indices.sort().values

    def _penalise(self, penalties: tuple[Penalty, ...], values: Tensor) -> Tensor:
        for penalty in penalties:
            seen = penalty.history.select(self.rows.history, self.scorer.prompt_length)
            places = torch.searchsorted(self.ids.contiguous(), seen.contiguous())
            counts = torch.zeros_like(values).scatter_add_(
                1, places, torch.ones_like(seen).double()
            )
            values = penalty.apply(values, counts, torch)
        return values

    def _decode(self, at: int, decoder: Decoder) -> Tensor:
        values, sharpness = self.values[decoder.penalties], inverse_temperature(decoder.steps)
        if not decoder.truncates:
            return sharpness * values - self.tail.log_normalisers[at][:, None]
        key = decoder.penalties, decoder.high_ids_first
        if key not in self._sorted:
            # The head is in id order, so a stable sort breaks ties by id.
            ranked, order = values.sort(descending=not decoder.high_ids_first, stable=True)
            self._sorted[key] = (ranked.flip(1), order.flip(1)) if key[1] else (ranked, order)
        ranked, order = self._sorted[key]
        peak = ranked[:, 0]
        gaps = ranked - peak[:, None]
        first = through_first_cut(decoder.steps)

        def unlisted(sharpness: float, error: float = 0.0) -> Tensor:
            return (self.tail.log_mass(sharpness) - sharpness * peak).exp() * (1 + error)

        kept = cut(decoder.steps, gaps, torch, unlisted)
        if not self.tail.is_empty:
            most = cut(first, gaps, torch, lambda b: unlisted(b, _TAIL_ERROR))
            least = most
            if isinstance(first[-1], TopP):
                least = cut(first, gaps, torch, lambda b: unlisted(b, -_TAIL_ERROR))
            # A token dropped at or above the tail's largest logit proves the cut to be inside.
            level = self.tail.peak[:, None]
            inside = (~most & (ranked >= level)).any(-1) & ~(most & (ranked <= level)).any(-1)
            self.undecided = self.undecided | ~inside | (most != least).any(-1)
        scores = (sharpness * gaps).masked_fill(~kept, -math.inf).log_softmax(-1)
        return torch.empty_like(scores).scatter_(1, order, scores)

    def log_probabilities_of(self, tokens: Tensor) -> Tensor:
        place = torch.searchsorted(self.ids.contiguous(), tokens[:, None])
        place = place.clamp_(max=self.ids.shape[1] - 1)
        listed = self.ids.gather(1, place) == tokens[:, None]
        inside = self.log_probabilities.take_along_dim(place[:, None], 2)[..., 0]
        outside = torch.full_like(inside, -math.inf)
        logit = self.rows.logits.gather(1, tokens[:, None])[:, 0].double()
        for at, sharpness in self.scorer.untruncated.items():
            outside[:, at] = sharpness * logit - self.tail.log_normalisers[at]
        return torch.where(listed, inside, outside)

    def diagnostics(self) -> Tensor:
        scorer, scores = self.scorer, self.log_probabilities
        q = scores[:, scorer.targets]
        p = (scores[:, : scorer.pool_size] + self.rows.posterior[..., None]).logsumexp(1, True)
        uncovered = p == -math.inf
        ratio = (q - p).masked_fill_(uncovered, -math.inf)
        spread, largest, missing = self.tail.diagnostics.unbind(-1)
        if uncovered.any():
            missing = missing.logaddexp(q.masked_fill(~uncovered, -math.inf).logsumexp(-1))
        spread = spread.logaddexp((q + ratio).logsumexp(-1))
        return torch.stack([spread, largest.maximum(ratio.amax(-1)), missing], -1)

    def draw(self) -> Tensor:
        """Invert the distribution in id order: first a block of ids, then an id in it.

        With two uniforms, rounding in the logits almost never changes which token is drawn.
        """
        rows = self.rows
        assert rows.uniforms is not None
        count, vocabulary = rows.logits.shape
        weights = rows.logits.new_zeros(count, -(-vocabulary // _DRAW_BLOCK) * _DRAW_BLOCK)
        for at, sharpness in self.scorer.untruncated.items():
            if at < self.scorer.pool_size and len(mine := (rows.drawn_by == at).nonzero()[:, 0]):
                shift = (self.tail.log_normalisers[at][mine, None] / sharpness).float()
                weights[mine, :vocabulary] = rows.logits[mine].sub_(shift).mul_(sharpness).exp_()
        every = torch.arange(count, device=weights.device)
        weights.scatter_(1, self.ids, self.log_probabilities[every, rows.drawn_by].exp().float())
        grouped = weights.view(count, -1, _DRAW_BLOCK)
        block = _invert(grouped.sum(-1), rows.uniforms[:, 0])
        return block * _DRAW_BLOCK + _invert(grouped[every, block], rows.uniforms[:, 1])


def _invert(weights: Tensor, uniforms: Tensor) -> Tensor:
    totals = weights.double().cumsum(-1)
    return (totals < (1 - uniforms[:, None]) * totals[:, -1:]).sum(-1)
