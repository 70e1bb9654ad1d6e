"""Sums over the part of the vocabulary that no truncating decoder reaches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property, partial

import torch
from torch import Tensor

from ...common.arrays import blocks
from ...decoders.decoder import Decoder
from ...decoders.steps import inverse_temperature

# On a CPU, a block's exponentials should stay in cache.
_ELEMENTS = {"cpu": 2**18}
_GPU_ELEMENTS = 2**26
# Below exp(-69), a float32 mixture has lost its precision.
_LOG_FLOOR = -69.0


class TailPlan:
    """Which decoders reach into the tail. It is made once, so that no step uploads an index."""

    def __init__(
        self,
        decoders: Sequence[Decoder],
        pool_size: int,
        targets: Sequence[int],
        device: torch.device,
    ) -> None:
        # A decoder's place -> its inverse temperature. Those of the pool come first.
        self.untruncated = {
            at: inverse_temperature(d.steps) for at, d in enumerate(decoders) if not d.truncates
        }
        self.pooled = [at for at in self.untruncated if at < pool_size]
        self.target_count = len(targets)
        wanted = [place for place, at in enumerate(targets) if at in self.untruncated]
        self.has_targets = bool(wanted)

        integers = partial(torch.tensor, dtype=torch.long, device=device)
        floats = partial(torch.tensor, dtype=torch.float64, device=device)
        self.inverse_temp = floats(list(self.untruncated.values()))
        self.pool_inverse_temp = floats([self.untruncated.get(at, 1.0) for at in range(pool_size)])
        self.pooled_places = integers(self.pooled)
        # Each untruncated target's place among the targets, and among the untruncated decoders.
        self.target_places = integers(wanted)
        self.target_columns = integers([list(self.untruncated).index(targets[n]) for n in wanted])


class Tail:
    """(R, V) logits without the head's ids, held as float32 gaps below the largest left."""

    def __init__(self, logits: Tensor, head_ids: Tensor) -> None:
        self.is_empty = head_ids.shape[1] == logits.shape[1]
        self._logits, self._head_ids = logits, head_ids
        self._size = _ELEMENTS.get(logits.device.type, _GPU_ELEMENTS) // logits.shape[1]
        self._log_sums: dict[float, Tensor] = {}
        self.underflowed = logits.new_zeros(len(logits), dtype=torch.bool)

    @cached_property
    def _gaps_and_peak(self) -> tuple[Tensor, Tensor]:
        """Made on first use, since greedy never looks at the tail."""
        gaps = self._logits.scatter(1, self._head_ids, -math.inf)
        peak = gaps.amax(-1)
        return gaps.sub_(peak.nan_to_num(neginf=0)[:, None]), peak.double()

    @property
    def gaps(self) -> Tensor:
        return self._gaps_and_peak[0]

    @property
    def peak(self) -> Tensor:
        return self._gaps_and_peak[1]

    def log_mass(self, inverse_temp: float) -> Tensor:
        """log sum exp(inverse_temp * logit)."""
        if inverse_temp not in self._log_sums:
            sums = [
                self.gaps[rows].mul(inverse_temp).exp_().sum(-1)
                for rows in blocks(len(self.gaps), self._size)
            ]
            self._log_sums[inverse_temp] = torch.cat(sums).double().log()
        return self._log_sums[inverse_temp] + inverse_temp * self.peak

    def measure(self, plan: TailPlan, head_mass: Sequence[Tensor], posterior: Tensor) -> None:
        """Set each untruncated decoder's log-normaliser, and the tail's part of the diagnostics."""
        count, untruncated = len(self._logits), plan.untruncated
        self.diagnostics = posterior.new_full((count, plan.target_count, 3), -math.inf)
        self.log_normalisers = dict(zip(untruncated, head_mass, strict=True))
        if self.is_empty or not untruncated:
            return
        decoders, inverse_temp = list(untruncated), plan.inverse_temp
        pooled, wanted = len(plan.pooled), plan.has_targets
        heads, tops = torch.stack(list(head_mass), 1), inverse_temp * self.peak[:, None]
        prior, scales = posterior[:, plan.pooled_places], inverse_temp.float()[:, None]
        log_sums = torch.empty_like(heads)
        log_spreads, log_largest = torch.zeros_like(heads), torch.zeros_like(heads)
        # Reused, since fresh memory of this size costs more than the arithmetic.
        shape = (2, min(max(self._size, 1), count), len(decoders), self.gaps.shape[1])
        buffers = self.gaps.new_empty(shape)
        for rows in blocks(count, self._size):
            powers, ratios = buffers[:, : rows.stop - rows.start]
            torch.mul(self.gaps[rows, None], scales, out=powers).exp_()
            log_sums[rows] = powers.sum(-1).double().log()
            if pooled and wanted:
                normalisers = heads[rows].logaddexp(log_sums[rows] + tops[rows])
                shares = prior[rows] + (tops[rows] - normalisers)[:, :pooled]
                factors = (shares - shares.amax(-1, True)).exp().float().nan_to_num_()
                mixture = (powers[:, :1] * factors[:, :1, None]).clamp_(min=1e-35)
                for at in range(1, pooled):
                    mixture.addcmul_(powers[:, at : at + 1], factors[:, at : at + 1, None])
                torch.div(powers, mixture, out=ratios)
                log_largest[rows] = ratios.amax(-1).double().log()
                log_spreads[rows] = ratios.mul_(powers).sum(-1).double().log()
        normalisers = heads.logaddexp(log_sums + tops)
        self.log_normalisers = dict(zip(decoders, normalisers.unbind(1), strict=True))
        self._log_sums |= dict(zip(untruncated.values(), log_sums.unbind(1), strict=True))
        if not wanted:
            return
        places, columns = plan.target_places, plan.target_columns
        first = tops - normalisers  # log-probability of the tail's first token
        if not pooled:
            self.diagnostics[:, places, 2] = (first + log_sums)[:, columns]
            return
        shares = prior + first[:, :pooled]
        scale = shares.amax(-1, True).nan_to_num(neginf=0)
        self.diagnostics[:, places, 0] = (2 * first - scale + log_spreads)[:, columns]
        self.diagnostics[:, places, 1] = (first - scale + log_largest)[:, columns]
        lowest = self._logits.nan_to_num(neginf=math.inf).amin(-1)
        depth = (lowest - self.peak).clamp(max=0)
        faintest = (shares - scale + inverse_temp[:pooled] * depth[:, None]).amax(-1)
        self.underflowed = (faintest < _LOG_FLOOR) & (self.peak > -math.inf)
