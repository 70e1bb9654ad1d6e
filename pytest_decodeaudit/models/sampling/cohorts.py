"""Run any model with its own cache and attention. Rows join together, and leave as they finish."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from enum import Enum
from typing import Any

import torch
from torch import Tensor

from ..causal import CausalModel
from .requests import Tokens

# A recurrent state has no size that a config tells, so the batch stays modest.
_MOST_ROWS = {"cpu": 64}
_MOST_GPU_ROWS = 256


class Mode(Enum):
    PADDED = "padded batches"
    EQUAL_LENGTHS = "batches of equal lengths"
    NO_CACHE = "batches with no cache"


class CohortRunner:
    def __init__(
        self, model: CausalModel, mode: Mode, length: int, max_new_tokens: int, most: int
    ) -> None:
        self.model, self.best_mode, self.name = model, mode, mode.value
        self.max_new_tokens = max_new_tokens
        limit = _MOST_ROWS.get(model.device.type, _MOST_GPU_ROWS)
        self.capacity = min(model.rows_that_fit(length), most, limit)
        self._switch = _long_rope_switch(model.config)
        self.count = 0
        self._mode, self._one_by_one = mode, True
        self._cache: Any = None
        self._ids = self._mask = model.tensor([[]])

    def _crosses_switch(self, length: int) -> bool:
        return (
            self._switch is not None and length <= self._switch < length + self.max_new_tokens - 1
        )

    def _mode_for(self, prompt: Tokens) -> Mode:
        """Where LongRoPE switches, every earlier key changes, so no cache holds across it."""
        return Mode.NO_CACHE if self._crosses_switch(len(prompt)) else self.best_mode

    def _kind(self, prompt: Tokens) -> Hashable:
        """Prompts of one kind can share a batch. LongRoPE goes by the longest row in it."""
        if self._mode_for(prompt) is not Mode.PADDED:
            return "length", len(prompt)
        return "past the switch", self._switch is not None and len(prompt) > self._switch

    def choose(self, waiting: Sequence[Tokens]) -> list[int]:
        if self.count:
            return []
        kind = self._kind(waiting[0])
        return [at for at, p in enumerate(waiting) if self._kind(p) == kind][: self.capacity]

    def admit(self, prompts: Sequence[Tokens]) -> Tensor:
        places = {prompt: at for at, prompt in enumerate(dict.fromkeys(map(tuple, prompts)))}
        longest = max(map(len, places))
        self._ids = self.model.tensor([[0] * (longest - len(p)) + [*p] for p in places])
        self._mask = self.model.tensor([[0] * (longest - len(p)) + [1] * len(p) for p in places])
        self._mode = self._mode_for(prompts[0])
        # Recurrent caches take one token at a time, and LongRoPE goes by the length of a pass.
        uses_cache = self._mode is not Mode.NO_CACHE
        self._one_by_one = uses_cache or self._crosses_switch(longest)
        self._cache = None
        logits = self._forward(self._ids, 1)[:, 0]
        rows = [places[tuple(prompt)] for prompt in prompts]
        return logits[self._select(rows)]

    def advance(self, tokens: Tensor) -> Tensor:
        parts = []
        for part in torch.split(tokens, 1, 1) if self._one_by_one else [tokens]:
            self._ids = torch.cat([self._ids, part], 1)
            self._mask = torch.cat([self._mask, torch.ones_like(part)], 1)
            parts.append(self._forward(self._ids if self._cache is None else part, part.shape[1]))
        return torch.cat(parts, 1)

    def remember(self, rows: Iterable[tuple[int, Tokens]]) -> None:
        """A model's own cache cannot be taken apart."""

    def keep(self, order: Sequence[int]) -> None:
        if order:
            self._select(order)
        else:
            self.count, self._cache = 0, None

    def _select(self, rows: Sequence[int]) -> Tensor:
        chosen = self.model.tensor(rows)
        self.count, self._ids, self._mask = len(rows), self._ids[chosen], self._mask[chosen]
        if self._cache is not None:
            self._cache.reorder_cache(chosen)
        return chosen

    def _forward(self, ids: Tensor, keep: int) -> Tensor:
        inputs: dict[str, Any] = {"use_cache": self._mode is not Mode.NO_CACHE}
        if self._mode is Mode.PADDED:
            inputs["attention_mask"] = self._mask
            if "position_ids" in self.model.accepts:
                inputs["position_ids"] = (self._mask.cumsum(1) - 1).clamp_(min=0)[
                    :, -ids.shape[1] :
                ]
        logits, cache = self.model.forward(ids, keep, self._cache, **inputs)
        self._cache = cache if inputs["use_cache"] else None
        return logits


def _long_rope_switch(config: Any) -> int | None:
    """The length past which LongRoPE takes other frequencies, for all positions at once."""
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") != "longrope":
        return None
    return int(rope["original_max_position_embeddings"])
