"""Sums over the part of the vocabulary that no truncating decoder reaches."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ..common.arrays import blocks

# On a CPU, a block's exponentials should stay in cache.
_ELEMENTS = {"cpu": 2**18}
_GPU_ELEMENTS = 2**26
# Below exp(-69), a float32 mixture has lost its precision.
_LOG_FLOOR = -69.0


class Tail:
    """(R, V) logits without the head's ids, held as float32 gaps below the largest left."""

    def __init__(self, logits: Tensor, head_ids: Tensor) -> None:
        self.is_empty = head_ids.shape[1] == logits.shape[1]
        self.gaps = logits.scatter(1, head_ids, -math.inf)
        peak = self.gaps.amax(-1)
        self.peak = peak.double()
        self.gaps.sub_(peak.nan_to_num(neginf=0)[:, None])
        lowest = logits.amin(-1)
        if (lowest == -math.inf).any():
            lowest = logits.nan_to_num(neginf=math.inf).amin(-1)
        self._depth = (lowest - peak).clamp(max=0).double()
        self._size = _ELEMENTS.get(logits.device.type, _GPU_ELEMENTS) // logits.shape[1]
        self._log_sums: dict[float, Tensor] = {}
        self.underflowed = torch.zeros_like(peak, dtype=torch.bool)

    def log_mass(self, sharpness: float) -> Tensor:
        """log sum exp(sharpness * logit)."""
        if sharpness not in self._log_sums:
            sums = [
                self.gaps[rows].mul(sharpness).exp_().sum(-1)
                for rows in blocks(len(self.gaps), self._size)
            ]
            self._log_sums[sharpness] = torch.cat(sums).double().log()
        return self._log_sums[sharpness] + sharpness * self.peak

    def measure(
        self,
        untruncated: Mapping[int, float],
        head_mass: Mapping[int, Tensor],
        posterior: Tensor,
        targets: Sequence[int],
    ) -> None:
        """Set each untruncated decoder's log-normaliser, and the tail's part of the diagnostics."""
        count = len(self.gaps)
        self.diagnostics = self.peak.new_full((count, len(targets), 3), -math.inf)
        self.log_normalisers = dict(head_mass)
        if self.is_empty or not untruncated:
            return
        decoders = list(untruncated)
        sharpness = self.peak.new_tensor(list(untruncated.values()))
        pooled = sum(at < posterior.shape[1] for at in decoders)  # the pool comes first
        wanted = [
            (place, decoders.index(at)) for place, at in enumerate(targets) if at in untruncated
        ]
        heads, tops = torch.stack(list(head_mass.values()), 1), sharpness * self.peak[:, None]
        prior, scales = posterior[:, decoders[:pooled]], sharpness.float()[:, None]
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
        places, columns = map(list, zip(*wanted, strict=True))
        first = tops - normalisers  # log-probability of the tail's first token
        if not pooled:
            self.diagnostics[:, places, 2] = (first + log_sums)[:, columns]
            return
        shares = prior + first[:, :pooled]
        scale = shares.amax(-1, True).nan_to_num(neginf=0)
        self.diagnostics[:, places, 0] = (2 * first - scale + log_spreads)[:, columns]
        self.diagnostics[:, places, 1] = (first - scale + log_largest)[:, columns]
        faintest = (shares - scale + sharpness[:pooled] * self._depth[:, None]).amax(-1)
        self.underflowed = (faintest < _LOG_FLOOR) & (self.peak > -math.inf)
