"""Run rows of unlike lengths side by side, each with its own slot in a preallocated cache.

Prompts go through the prefix tree, and their keys and values are copied into slots. The start that
all prompts share is held once. For new tokens, the model's attention is replaced by one that
reads the slots in place.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from ..hardware import zeros
from ..prefix_tree import PrefixTree, shared_length
from .prefix_cache import PrefixCache
from .requests import Tokens
from .slot_attention import Layer, Pass, attending_to_slots

_MOST_ROWS = 1024
# Each admission costs a pass of its own, so rows wait until this share of the slots is free.
_REFILL_SHARE = 1 / 8


class SlotRunner:
    name = "refilled slots"

    def __init__(
        self, tree: PrefixTree | PrefixCache, prompts: Collection[Tokens], length: int, most: int
    ) -> None:
        self.tree, self.model = tree, tree.model
        self.shared = shared_length(min(map(tuple, prompts)), max(map(tuple, prompts)))
        self.slot_length = length - self.shared
        fitting = self.model.rows_that_fit(self.slot_length)
        if isinstance(tree, PrefixCache):  # which takes memory too
            fitting = -(-fitting // 2)
        self.capacity = min(fitting, most, _MOST_ROWS)
        self.layers: list[Layer] = []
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
            shared = self.model.tensor(paths[0][: self.shared])
            self.layers = [self._allocate(keys, values, shared) for keys, values in layers]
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

    def _allocate(self, keys: Tensor, values: Tensor, shared: Tensor) -> Layer:
        # Zeros, since a masked NaN would still spoil a product.
        shapes = [(self.capacity, len(p), self.slot_length, p.shape[-1]) for p in (keys, values)]
        own = zeros(shapes[0], keys), zeros(shapes[1], values)
        return Layer(*own, *(part[:, shared.to(part.device)] for part in (keys, values)))

    def advance(self, tokens: Tensor) -> Tensor:
        (count, width), device = tokens.shape, self.model.device
        # Padding can run past a slot's end. No real token uses the last place, so it lands there.
        places = self._filled[:count, None] + torch.arange(width, device=device)
        places = places.clamp_(max=self.slot_length - 1)
        longest = min(max(self.filled) + width, self.slot_length)
        config = self.model.network.config.get_text_config()
        with attending_to_slots(config, Pass(self.layers, places, longest)):
            positions = places + self.shared
            logits, _ = self.model.forward(tokens, width, position_ids=positions, use_cache=False)
        self._filled += width
        self.filled = [filled + width for filled in self.filled]
        return logits

    def remember(self, rows: Iterable[tuple[int, Tokens]]) -> None:
        if isinstance(self.tree, PrefixCache):
            layers = [(layer.keys, layer.values) for layer in self.layers]
            for slot, tokens in rows:
                self.tree.remember(tokens, self.shared, layers, slot)

    def keep(self, order: Sequence[int]) -> None:
        for slot, source in enumerate(order):
            if slot != source:
                used = self.filled[source]
                self._filled[slot] = self._filled[source]
                for layer in self.layers:
                    layer.keys[slot, :, :used] = layer.keys[source, :, :used]
                    layer.values[slot, :, :used] = layer.values[source, :, :used]
        self.filled = [self.filled[source] for source in order]
