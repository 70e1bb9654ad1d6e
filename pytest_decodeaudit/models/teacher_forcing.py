"""A local model's logits along tokens that something else drew."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from ..common.arrays import Floats
from .causal import CausalModel


@torch.inference_mode()
def logits_before(causal: CausalModel, prompt: Sequence[int], tokens: Sequence[int]) -> Floats:
    """(T, V), those from which each of `tokens` would have been drawn."""
    logits, _ = causal.forward(causal.tensor([[*prompt, *tokens[:-1]]]), len(tokens))
    if logits.isnan().any() or not logits.amax(-1).isfinite().all():
        raise causal.broken_logits()
    found: Floats = logits[0].cpu().numpy()
    return found
