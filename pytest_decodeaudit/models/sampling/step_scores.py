"""Score one step of many rows under many decoders, on the model's device.

Truncation happens among a row's largest logits, its head, which is sorted once and handled in
float64. The tail needs no order, only sums of exponentials, and decoders with one temperature
share them. A row whose cut is not clearly inside the head is done again with a wider one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...common.arrays import Floats, blocks
from ...decoders.decoder import Decoder
from ...decoders.penalties import Penalty
from ...decoders.steps import TopK, TopP, cut, inverse_temperature, through_first_cut
from .step_inputs import StepInputs
from .tail import Tail, TailPlan

# After the last width comes the whole vocabulary. Each widening costs a read of the device.
_WIDTHS = {"cpu": (256, 2048, 16384)}
_GPU_WIDTHS = (2048,)
# Bounds the relative error of a float32 sum over the tail.
_TAIL_ERROR = 1e-5
_HEAD_ELEMENTS = {"cpu": 2**21}
_GPU_HEAD_ELEMENTS = 2**26
# Larger copies of the logits would take fresh memory each time, which costs more than the sums.
_CPU_LOGITS = 2**20
_DRAW_BLOCK = 256


@dataclass(frozen=True)
class Step:
    tokens: list[int]
    log_probabilities: Floats  # (R, decoders), of those tokens
    diagnostics: Floats  # (R, targets, 3): spread, largest and missing, as in StepScores


class StepScorer:
    """`decoders` lists the pool first, and then the targets that are not in it."""

    def __init__(
        self, pool: Sequence[Decoder], targets: Sequence[Decoder], device: torch.device
    ) -> None:
        self.decoders = list(dict.fromkeys((*pool, *targets)))
        self.pool_size = len(pool)
        self.targets = [self.decoders.index(target) for target in targets]
        self.target_places = torch.tensor(self.targets, dtype=torch.long, device=device)
        self.penalises = any(decoder.penalties for decoder in self.decoders)
        self.tail_plan = TailPlan(self.decoders, self.pool_size, self.targets, device)
        ks = [s.value for d in self.decoders for s in d.steps if isinstance(s, TopK)]
        widths = _WIDTHS.get(device.type, _GPU_WIDTHS)
        self.widths = [width for width in widths if width > max(ks, default=0)]
        cuts = any(decoder.truncates and not decoder.is_greedy for decoder in self.decoders)
        # Greedy and plain temperatures need no order beyond the best token.
        self.needs_order = bool(cuts or self.penalises or targets)

    def step(self, logits: Tensor, inputs: StepInputs) -> Step | None:
        """Draw or score a token of each row of (R, V) logits. None if they are not finite."""
        table = self._table(logits, inputs, 0)
        if table is None:
            return None
        tokens, scores, diagnostics = np.split(table, [1, 1 + len(self.decoders)], 1)
        by_target = diagnostics.reshape(len(table), len(self.targets), 3)
        return Step(tokens[:, 0].astype(int).tolist(), scores, by_target)

    def _table(self, logits: Tensor, inputs: StepInputs, tier: int) -> Floats | None:
        """Each row's token, log-probabilities and diagnostics, fetched in one read."""
        count, vocabulary = logits.shape
        width = self.widths[tier] if tier < len(self.widths) else vocabulary
        width = width if self.needs_order else 1
        budget = _HEAD_ELEMENTS.get(logits.device.type, _GPU_HEAD_ELEMENTS)
        size = budget // (min(width, vocabulary) * len(self.decoders))
        if logits.is_cpu:
            size = min(size, _CPU_LOGITS // vocabulary)
        heads = (_Head(self, logits[b], inputs.take(b), width) for b in blocks(count, size))
        on_device = torch.cat([head.table() for head in heads])
        fetched = on_device.numpy(force=True)
        is_finite, undecided, table = fetched[:, 0], fetched[:, 1] > 0, fetched[:, 2:]
        if not is_finite.all():
            return None
        if undecided.any():
            again = on_device[:, 1].argsort(descending=True, stable=True)[: undecided.sum()]
            table[undecided] = self._table(logits[again], inputs.take(again), tier + 1)
        return table


class _Head:
    def __init__(self, scorer: StepScorer, logits: Tensor, inputs: StepInputs, width: int) -> None:
        self.scorer, self.logits, self.inputs = scorer, logits, inputs
        self.ids = self._select(width)
        values = logits.gather(1, self.ids).double()
        self.is_finite = values.amax(-1).isfinite()
        by_penalties = {d.penalties: values for d in scorer.decoders}
        self.values = {key: self._penalise(key, values) for key in by_penalties}
        self.tail = Tail(logits, self.ids)
        head_mass = [
            (inverse_temp * self.values[scorer.decoders[at].penalties]).logsumexp(-1)
            for at, inverse_temp in scorer.tail_plan.untruncated.items()
        ]
        self.tail.measure(scorer.tail_plan, head_mass, inputs.posterior)
        self.undecided = self.tail.underflowed
        self._sorted: dict[tuple[tuple[Penalty, ...], bool], tuple[Tensor, Tensor]] = {}
        self.log_probabilities = torch.stack(
            [self._decode(at, decoder) for at, decoder in enumerate(scorer.decoders)], 1
        )

    def table(self) -> Tensor:
        """Columns: is finite, is undecided, the token, its log-probabilities, the diagnostics."""
        given = self.inputs.tokens
        tokens = self._draw() if given is None else given
        columns = torch.stack([self.is_finite, self.undecided, tokens], 1).double()
        parts = [columns, self._log_probabilities_of(tokens)]
        if self.scorer.targets:
            parts.append(self._diagnostics().flatten(1))
        return torch.cat(parts, 1)

    def _select(self, width: int) -> Tensor:
        """Head ids in ascending order. They include every token that a penalty may touch."""
        logits = self.logits
        if not self.scorer.needs_order:
            return logits.max(-1, keepdim=True).indices
        if self.scorer.penalises:
            history = self.inputs.history
            logits = logits.scatter(1, history, math.inf)
            width += history.shape[1]
        if width >= logits.shape[1]:
            return torch.arange(logits.shape[1], device=logits.device).expand(logits.shape)
        return logits.topk(width, sorted=False).indices.sort().values

    def _penalise(self, penalties: tuple[Penalty, ...], values: Tensor) -> Tensor:
        for penalty in penalties:
            places = torch.searchsorted(self.ids.contiguous(), self.inputs.history.contiguous())
            counted = self.inputs.counted(penalty.history).double()
            counts = torch.zeros_like(values).scatter_add_(1, places, counted)
            values = penalty.apply(values, counts, torch)
        return values

    def _decode(self, at: int, decoder: Decoder) -> Tensor:
        values, inverse_temp = self.values[decoder.penalties], inverse_temperature(decoder.steps)
        if not decoder.truncates:
            return inverse_temp * values - self.tail.log_normalisers[at][:, None]
        key = decoder.penalties, decoder.high_ids_first
        if key not in self._sorted:
            # The head is in id order, so a stable sort breaks ties by id.
            ranked, order = values.sort(descending=not decoder.high_ids_first, stable=True)
            self._sorted[key] = (ranked.flip(1), order.flip(1)) if key[1] else (ranked, order)
        ranked, order = self._sorted[key]
        peak = ranked[:, 0]
        gaps = ranked - peak[:, None]
        first = through_first_cut(decoder.steps)

        def unlisted(inverse_temp: float, error: float = 0.0) -> Tensor:
            return (self.tail.log_mass(inverse_temp) - inverse_temp * peak).exp() * (1 + error)

        kept = cut(decoder.steps, gaps, torch, unlisted)
        if self.scorer.needs_order and not self.tail.is_empty:
            most = cut(first, gaps, torch, lambda b: unlisted(b, _TAIL_ERROR))
            least = most
            if isinstance(first[-1], TopP):
                least = cut(first, gaps, torch, lambda b: unlisted(b, -_TAIL_ERROR))
            # A token dropped at or above the tail's largest logit proves the cut to be inside.
            level = self.tail.peak[:, None]
            inside = (~most & (ranked >= level)).any(-1) & ~(most & (ranked <= level)).any(-1)
            inside |= self.tail.peak == -math.inf  # as under a mask, which leaves few tokens
            self.undecided = self.undecided | ~inside | (most != least).any(-1)
        scores = (inverse_temp * gaps).masked_fill(~kept, -math.inf).log_softmax(-1)
        return torch.empty_like(scores).scatter_(1, order, scores)

    def _log_probabilities_of(self, tokens: Tensor) -> Tensor:
        place = torch.searchsorted(self.ids.contiguous(), tokens[:, None])
        place = place.clamp_(max=self.ids.shape[1] - 1)
        listed = self.ids.gather(1, place) == tokens[:, None]
        inside = self.log_probabilities.take_along_dim(place[:, None], 2)[..., 0]
        outside = torch.full_like(inside, -math.inf)
        logit = self.logits.gather(1, tokens[:, None])[:, 0].double()
        for at, inverse_temp in self.scorer.tail_plan.untruncated.items():
            outside[:, at] = inverse_temp * logit - self.tail.log_normalisers[at]
        return torch.where(listed, inside, outside)

    def _diagnostics(self) -> Tensor:
        scorer, scores = self.scorer, self.log_probabilities
        q = scores[:, scorer.target_places]
        p = (scores[:, : scorer.pool_size] + self.inputs.posterior[..., None]).logsumexp(1, True)
        uncovered = p == -math.inf
        ratio = (q - p).masked_fill_(uncovered, -math.inf)
        spread, largest, missing = self.tail.diagnostics.unbind(-1)
        if not scorer.tail_plan.pooled:  # else the pool covers every token
            missing = missing.logaddexp(q.masked_fill(~uncovered, -math.inf).logsumexp(-1))
        spread = spread.logaddexp((q + ratio).logsumexp(-1))
        return torch.stack([spread, largest.maximum(ratio.amax(-1)), missing], -1)

    def _draw(self) -> Tensor:
        """Invert the distribution in id order: first a block of ids, then an id in it.

        With two uniforms, rounding in the logits almost never changes which token is drawn.
        """
        if self.ids.shape[1] == 1 and not self.scorer.tail_plan.pooled:  # greedy
            return self.ids[:, 0]
        logits, drawn_by, plan = self.logits, self.inputs.drawn_by, self.scorer.tail_plan
        (count, vocabulary), uniforms = logits.shape, self.inputs.uniforms
        every = torch.arange(count, device=logits.device)
        weights = logits.new_zeros(count, -(-vocabulary // _DRAW_BLOCK) * _DRAW_BLOCK)
        if plan.pooled:
            # An infinite normaliser leaves the tail of a truncating decoder with no weight.
            normalisers = torch.full_like(self.inputs.posterior, math.inf)
            for at in plan.pooled:
                normalisers[:, at] = self.tail.log_normalisers[at]
            inverse_temp = plan.pool_inverse_temp[drawn_by, None]
            shift = (normalisers[every, drawn_by, None] / inverse_temp).float()
            torch.sub(logits, shift, out=weights[:, :vocabulary]).mul_(inverse_temp.float()).exp_()
        weights.scatter_(1, self.ids, self.log_probabilities[every, drawn_by].exp().float())
        grouped = weights.view(count, -1, _DRAW_BLOCK)
        block = _invert(grouped.sum(-1), uniforms[:, 0])
        return block * _DRAW_BLOCK + _invert(grouped[every, block], uniforms[:, 1])


def _invert(weights: Tensor, uniforms: Tensor) -> Tensor:
    totals = weights.double().cumsum(-1)
    return (totals < (1 - uniforms[:, None]) * totals[:, -1:]).sum(-1)
