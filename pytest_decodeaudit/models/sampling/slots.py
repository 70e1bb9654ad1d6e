"""Run rows of unlike lengths side by side, each with its own slot in a preallocated cache.

Prompts go through the prefix tree, and their keys and values are copied into slots. The start that
all prompts share is held once. For new tokens, the model's attention is replaced by one that
reads the slots in place, with the query heads of a group side by side.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from ..prefix_tree import PrefixTree, shared_length
from .requests import Tokens

_ATTENTION = "decodeaudit_slots"
_MOST_ROWS = 1024
# Each admission costs a pass of its own, so rows wait until this share of the slots is free.
_REFILL_SHARE = 1 / 8
# Arguments of attention that change its result, and that ours does not model.
_UNMODELLED = ("softcap", "s_aux", "position_bias")


@dataclass(frozen=True)
class _Layer:
    keys: Tensor  # (slots, key heads, length, head size)
    values: Tensor
    shared_keys: Tensor  # (key heads, shared, head size)
    shared_values: Tensor


@dataclass(frozen=True)
class _Pass:
    layers: Sequence[_Layer]
    rows: Tensor  # (R, 1)
    places: Tensor  # (R, T): where in its slot each new token goes
    mask: Tensor  # (R, 1, 1, T, longest): 0 where a token may look, else -inf


_current_pass: ContextVar[_Pass] = ContextVar("pass")


class SlotRunner:
    name = "refilled slots"

    def __init__(self, tree: PrefixTree, prompts: Collection[Tokens], length: int, most: int):
        self.tree, self.model = tree, tree.model
        self.shared = shared_length(min(map(tuple, prompts)), max(map(tuple, prompts)))
        self.slot_length = length - self.shared
        self.capacity = min(self.model.rows_that_fit(self.slot_length), most, _MOST_ROWS)
        self.layers: list[_Layer] = []
        # How much of each slot is filled, on the host and again on the device.
        self.filled: list[int] = []
        self._filled = torch.zeros(self.capacity, dtype=torch.long, device=self.model.device)

    def choose(self, waiting: Sequence[Tokens]) -> list[int]:
        free = self.capacity - len(self.filled)
        if free < min(self.capacity * _REFILL_SHARE, len(waiting)):
            return []
        return list(range(min(free, len(waiting))))

    def admit(self, prompts: Sequence[Tokens]) -> Tensor:
        first = len(self.filled)
        slots_of: dict[Tokens, list[int]] = {}
        for slot, prompt in enumerate(prompts, first):
            slots_of.setdefault(tuple(prompt), []).append(slot)
        distinct, slots = list(slots_of), list(slots_of.values())
        parts, order = [], []
        for branches in self.tree.passes(distinct):
            self._store(branches.layers, branches.paths, [slots[at] for at in branches.positions])
            parts.append(branches.logits)
            order += branches.positions
        self.filled += [len(prompt) - self.shared for prompt in prompts]
        place_of = {distinct[at]: place for place, at in enumerate(order)}
        places = [place_of[tuple(prompt)] for prompt in prompts]
        sent = self.model.tensor([places, self.filled[first:]])
        self._filled[first : len(self.filled)] = sent[1]
        return torch.cat(parts)[sent[0]]

    def _store(
        self,
        layers: Sequence[tuple[Tensor, Tensor]],
        paths: Sequence[Sequence[int]],
        slots: Sequence[Sequence[int]],
    ) -> None:
        """Copy each prompt's own part of the tree's cache into the slots of its rows."""
        if not self.layers:
            self.layers = [self._allocate(keys, values) for keys, values in layers]
        copies = [
            np.stack(np.broadcast_arrays(slot, np.arange(len(own)), np.array(own, int)))
            for own, rows in zip((path[self.shared :] for path in paths), slots, strict=True)
            for slot in rows
        ]
        indices = self.model.tensor(np.concatenate(copies, 1))
        for layer, (keys, values) in zip(self.layers, layers, strict=True):
            slot, place, node = indices.to(keys.device)
            layer.keys[slot, :, place] = keys[:, node].transpose(0, 1)
            layer.values[slot, :, place] = values[:, node].transpose(0, 1)

    def _allocate(self, keys: Tensor, values: Tensor) -> _Layer:
        # Zeros, since a masked NaN would still spoil a product.
        own = (
            part.new_zeros(self.capacity, len(part), self.slot_length, part.shape[-1])
            for part in (keys, values)
        )
        return _Layer(*own, *(part[:, : self.shared].clone() for part in (keys, values)))

    def advance(self, tokens: Tensor) -> Tensor:
        (count, width), device = tokens.shape, self.model.device
        # Padding can run past a slot's end. No real token uses the last place, so it lands there.
        places = self._filled[:count, None] + torch.arange(width, device=device)
        places = places.clamp_(max=self.slot_length - 1)
        longest = min(max(self.filled) + width, self.slot_length)
        hidden = torch.arange(longest, device=device) > places[:, None, None, :, None]
        mask = torch.zeros_like(hidden, dtype=self.layers[0].keys.dtype)
        rows = torch.arange(count, device=device)[:, None]
        current = _current_pass.set(
            _Pass(self.layers, rows, places, mask.masked_fill_(hidden, -math.inf))
        )
        config = self.model.network.config.get_text_config()
        usual, config._attn_implementation = config._attn_implementation, _ATTENTION
        try:
            positions = places + self.shared
            logits, _ = self.model.forward(tokens, width, position_ids=positions, use_cache=False)
        finally:
            config._attn_implementation = usual
            _current_pass.reset(current)
        self._filled += width
        self.filled = [filled + width for filled in self.filled]
        return logits

    def keep(self, order: Sequence[int]) -> None:
        for slot, source in enumerate(order):
            if slot != source:
                used = self.filled[source]
                self._filled[slot] = self._filled[source]
                for layer in self.layers:
                    layer.keys[slot, :, :used] = layer.keys[source, :, :used]
                    layer.values[slot, :, :used] = layer.values[source, :, :used]
        self.filled = [self.filled[source] for source in order]


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Store the (R, heads, T, size) keys and values, and attend to all that came before."""
    if attention_mask is not None or any(options.get(name) is not None for name in _UNMODELLED):
        raise NotImplementedError("this model needs its own attention")
    current = _current_pass.get()
    layer = current.layers[module.layer_idx]
    rows, places, mask = (t.to(query.device) for t in (current.rows, current.places, current.mask))
    layer.keys[rows, :, places] = key.transpose(1, 2)
    layer.values[rows, :, places] = value.transpose(1, 2)

    count, heads, width, size = query.shape
    key_heads, longest, shared = key.shape[1], mask.shape[-1], layer.shared_keys.shape[1]
    grouped = (query * (scaling or size**-0.5)).reshape(count, key_heads, -1, size)
    own_scores = grouped @ layer.keys[:count, :, :longest].mT
    own_scores.view(count, key_heads, -1, width, longest).add_(mask)
    scores = torch.cat([_for_all_rows(grouped, layer.shared_keys.mT), own_scores], -1)
    weights = scores.softmax(-1, dtype=torch.float32).to(query.dtype)
    output = weights[..., shared:] @ layer.values[:count, :, :longest]
    output += _for_all_rows(weights[..., :shared], layer.shared_values)
    return output.view(count, heads, width, -1).transpose(1, 2).contiguous(), None


def _for_all_rows(rows: Tensor, shared: Tensor) -> Tensor:
    """(R, heads, Q, n) times (heads, n, m), with no copy of the latter for each row."""
    count, heads, queries, size = rows.shape
    product = rows.transpose(0, 1).reshape(heads, count * queries, size) @ shared
    return product.view(heads, count, queries, shared.shape[-1]).transpose(0, 1)


transformers.AttentionInterface.register(_ATTENTION, _attend)
