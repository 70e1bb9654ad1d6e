"""A faster layout of float32 matrix products for the few rows of a decoding step."""

from __future__ import annotations

import torch
from torch import Tensor, nn

_ROWS = range(8, 512)


class _WeightFirstLinear(nn.Linear):
    """W x^T streams the weights as they lie; for x W^T the BLAS repacks them in every call."""

    def forward(self, input: Tensor) -> Tensor:
        rows = input.reshape(-1, self.in_features)
        if len(rows) not in _ROWS:
            return super().forward(input)
        output = torch.mm(self.weight, rows.T).T.contiguous().view(*input.shape[:-1], -1)
        return output if self.bias is None else output.add_(self.bias)


def put_weights_first(network: nn.Module) -> None:
    for module in network.modules():
        if type(module) is nn.Linear:
            module.__class__ = _WeightFirstLinear
