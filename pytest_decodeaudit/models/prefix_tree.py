"""Next-token logits of many prompts, running each shared prefix once.

The prompts are sorted and packed into one sequence, with a mask that lets every token see its
own ancestors alone. Between passes the cache keeps just the path of the last prompt.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from ..common.arrays import Bools
from .causal import CausalModel
from .hardware import in_batches, is_out_of_memory, uses_tf32

Tokens = Sequence[int]
# Attention over the packed sequence is quadratic, so a pass stays short where that costs.
_TOKENS_PER_PASS = {"cpu": 384}
_TOKENS_PER_GPU_PASS = 4096
_PROMPTS_PER_PASS = 256
# Past these lengths a model attends differently, which one flat mask cannot express.
_WINDOWS = (
    *("sliding_window", "window_size", "attention_chunk_size"),
    "original_max_position_embeddings",
)


def shared_length(one: Tokens, other: Tokens) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def trial_tokens(model: CausalModel) -> list[int]:
    return [model.config.vocab_size * n // 5 for n in range(1, 5)]


def agrees(model: CausalModel, found: Tensor, plain: Tensor) -> bool:
    """Whether logits equal those of plain passes, but for rounding."""
    is_exact = model.spec.dtype == "float32" and not uses_tf32(model.device)
    possible = plain > -torch.inf
    if not torch.equal(possible, found > -torch.inf) or not possible.any():
        return False
    found, plain = found[possible], plain[possible]
    return bool(
        (found - plain).abs().max() <= (1e-4 if is_exact else 0.05) * (plain.max() - plain.min())
    )


def attention_mask(model: CausalModel, visible: Bools) -> Tensor:
    """From whether each new token sees each token, as (new, all)."""
    mask = torch.zeros(visible.shape, dtype=model.network.dtype, device=model.device)
    mask.masked_fill_(~torch.from_numpy(visible).to(model.device), torch.finfo(mask.dtype).min)
    return mask[None, None]


@dataclass(frozen=True)
class Branches:
    """The result of one pass."""

    positions: list[int]  # of its prompts, among all
    logits: Tensor  # (prompts, V)
    layers: list[tuple[Tensor, Tensor]]  # each layer's (heads, nodes, size) keys and values
    paths: list[list[int]]  # each prompt's nodes


class PrefixTree:
    def __init__(self, model: CausalModel) -> None:
        self.model = model
        rope = getattr(model.config, "rope_parameters", None) or {}
        windows = (getattr(model.config, name, None) or rope.get(name) for name in _WINDOWS)
        self.reach = min([model.context, *filter(None, windows)])
        self.forget()

    @property
    def tokens_per_pass(self) -> int:
        return _TOKENS_PER_PASS.get(self.model.device.type, _TOKENS_PER_GPU_PASS)

    def forget(self) -> None:
        self._path: Tokens = []
        self._cache: Any = DynamicCache()

    def shares(self, prompts: Sequence[Tokens]) -> bool:
        fits = max(map(len, prompts)) <= self.reach
        return self.model.spec.share_prefixes and fits and self._agrees_with_plain

    def logits(self, prompts: Sequence[Tokens]) -> Iterator[tuple[list[int], Tensor]]:
        """Batches of positions in `prompts`, each with its (batch, V) logits."""
        if not self.shares(prompts):
            yield from (([at], self.plain(prompt)) for at, prompt in enumerate(prompts))
            return
        yield from ((branches.positions, branches.logits) for branches in self.passes(prompts))

    def passes(self, prompts: Sequence[Tokens]) -> Iterator[Branches]:
        for group in self._groups(prompts):

            def run(batch: slice, group: list[int] = group) -> Branches:
                return self._pass(prompts, group[batch])

            yield from in_batches(len(group), len(group), run)

    def plain(self, prompt: Tokens) -> Tensor:
        return self.model.forward(self.model.tensor([prompt]), 1, use_cache=False)[0][0]

    @cached_property
    def _agrees_with_plain(self) -> bool:
        """Try a small tree, since a model may ignore a mask or positions without a word."""
        if not {"position_ids", "attention_mask"} <= self.model.accepts:
            return False
        a, b, c, d = trial_tokens(self.model)
        prompts = [[a, b, a, d, d, c], [a, b, c, d], [a, b, c, a, b]]
        try:
            packed = torch.cat([self._pass(prompts, chosen).logits for chosen in ([0, 1], [2])])
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return False
        finally:
            self.forget()
        return agrees(self.model, packed, torch.cat([self.plain(prompt) for prompt in prompts]))

    def _groups(self, prompts: Sequence[Tokens]) -> Iterator[list[int]]:
        budget = self.tokens_per_pass
        group: list[int] = []
        packed = 0
        for at in sorted(range(len(prompts)), key=lambda at: list(prompts[at])):
            if group:
                packed += len(prompts[at]) - shared_length(prompts[group[-1]], prompts[at])
                too_long = packed > min(len(prompts[group[0]]) + budget, self.reach)
                if too_long or len(group) == _PROMPTS_PER_PASS:
                    yield group
                    group = []
            packed = packed if group else len(prompts[at])
            group.append(at)
        yield group

    def _pass(self, among: Sequence[Tokens], chosen: list[int]) -> Branches:
        prompts = [among[at] for at in chosen]
        # The first prompt must run its last token, even if the cache holds it.
        cached = min(shared_length(self._path, prompts[0]), len(prompts[0]) - 1)
        cache, previous = self._cache, prompts[0][:cached]
        self.forget()  # a failed pass leaves the cache half written
        _select(cache, slice(cached))
        tokens: list[int] = []
        nodes, positions, paths, branches = list(range(cached)), [], [], []
        for prompt in prompts:
            shared = shared_length(previous, prompt)
            new = range(cached + len(tokens), cached + len(tokens) + len(prompt) - shared)
            branches.append((nodes[:shared], new))
            nodes, previous = [*nodes[:shared], *new], prompt
            tokens += list(prompt[shared:])
            positions += list(range(shared, len(prompt)))
            paths.append(nodes)
        visible = np.zeros((len(tokens), cached + len(tokens)), bool)
        for ancestors, new in branches:
            rows = slice(new.start - cached, new.stop - cached)
            visible[rows, ancestors] = True
            visible[rows, new.start : new.stop] = np.tri(len(new), dtype=bool)
        model = self.model
        ends = [path[-1] - cached for path in paths]
        lists = (tokens, positions, ends, nodes)
        sent = model.tensor([n for part in lists for n in part])  # in one upload
        ids, position_ids, keep, last_path = torch.split(sent, list(map(len, lists)))
        logits, cache = model.forward(
            ids[None],
            keep,
            position_ids=position_ids[None],
            attention_mask=attention_mask(model, visible),
            cache=cache,
        )
        layers = [(layer.keys[0], layer.values[0]) for layer in cache.layers]
        _select(cache, last_path)
        self._path, self._cache = previous, cache
        return Branches(chosen, logits[0], layers, paths)


def _select(cache: Any, positions: slice | Tensor) -> None:
    for layer in cache.layers:
        kept = positions if isinstance(positions, slice) else positions.to(layer.keys.device)
        layer.keys, layer.values = layer.keys[:, :, kept], layer.values[:, :, kept]
