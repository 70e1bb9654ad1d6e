"""Faster float32 matrix products on a CPU. Plain `linear` repacks its weights in every call."""

from __future__ import annotations

import platform

import torch
from torch import Tensor, nn

# A packed weight is a second copy, so a large model packs only its first layers.
_PACKED_BYTES = 2**31
_SMALLEST_PACKED_BYTES = 2**18
_FEWEST_PACKED_ROWS = 4
_USUAL_ROWS = 64
_WEIGHT_FIRST_ROWS = range(8, 512)


class _PackedLinear(nn.Linear):
    """Keeps its weight in oneDNN's own layout too."""

    packed: Tensor

    def forward(self, input: Tensor) -> Tensor:
        if input.numel() < _FEWEST_PACKED_ROWS * self.in_features:
            return super().forward(input)
        product = torch.ops.mkldnn._linear_pointwise
        output: Tensor = product(input.contiguous(), self.packed, self.bias, "none", [], "")
        return output


class _WeightFirstLinear(nn.Linear):
    """Computes W x^T, which streams the weights as they lie."""

    def forward(self, input: Tensor) -> Tensor:
        rows = input.reshape(-1, self.in_features)
        if len(rows) not in _WEIGHT_FIRST_ROWS:
            return super().forward(input)
        output = torch.mm(self.weight, rows.T).T.contiguous().view(*input.shape[:-1], -1)
        return output if self.bias is None else output.add_(self.bias)


def speed_up_linear_layers(network: nn.Module) -> None:
    has_onednn = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    room = _PACKED_BYTES if has_onednn and platform.machine() in ("x86_64", "AMD64") else 0
    for module in network.modules():
        if type(module) is not nn.Linear:
            continue
        if _SMALLEST_PACKED_BYTES <= module.weight.nbytes <= room:
            room -= module.weight.nbytes
            module.packed = torch.ops.mkldnn._reorder_linear_weight(module.weight, _USUAL_ROWS)
            module.__class__ = _PackedLinear
        else:
            module.__class__ = _WeightFirstLinear
