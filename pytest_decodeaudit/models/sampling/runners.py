"""Choose how a model runs a batch, by trying the faster ways against plain passes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer, DynamicSlidingWindowLayer

from ..causal import CausalModel
from ..hardware import is_out_of_memory
from ..prefix_tree import PrefixTree, agrees, trial_tokens
from .cohorts import CohortRunner, Mode
from .prefix_cache import PrefixCache
from .requests import Tokens
from .slots import SlotRunner

_TRIAL_STEPS = 4


class Runner(Protocol):
    """Holds the running rows of a batch, in order, and gives their next logits."""

    name: str
    capacity: int

    def choose(self, waiting: Sequence[Tokens]) -> list[int]:
        """Which of the waiting prompts should join now, in ascending order."""

    def admit(self, prompts: Sequence[Tokens]) -> Tensor:
        """Add a row for each prompt, and give the (rows, V) logits after them."""

    def advance(self, tokens: Tensor) -> Tensor:
        """Feed (rows, T) tokens, and give the (rows, T, V) logits after each."""

    def keep(self, order: Sequence[int]) -> None:
        """Keep these rows, in this order. A row moves, or is copied, only into a free place."""

    def remember(self, rows: Iterable[tuple[int, Tokens]]) -> None:
        """Keep for later batches what was computed for these rows, given all their tokens."""


class Runners:
    def __init__(self, model: CausalModel, tree: PrefixTree) -> None:
        self.model, self.tree = model, tree

    @torch.inference_mode()
    def open(
        self, prompts: Collection[Tokens], max_new_tokens: int, most: int, remembers: bool = False
    ) -> Runner:
        """A runner for up to `most` rows at once, each with one of `prompts` and some new tokens.

        If it `remembers`, it shares its memory with the prefixes that earlier ones have kept.
        """
        length = max(map(len, prompts)) + max_new_tokens
        if length > self.tree.reach or not self._slots_work:
            return CohortRunner(self.model, self._cohort_mode, length, max_new_tokens, most)
        if remembers and 2 * length <= self._prefixes.size and self._prefixes_work:
            return SlotRunner(self._prefixes, prompts, length, most)
        return SlotRunner(self.tree, prompts, length, most)

    @cached_property
    def _prefixes(self) -> PrefixCache:
        return PrefixCache(self.tree)

    @cached_property
    def _prefixes_work(self) -> bool:
        def build(prompts: Sequence[Tokens], length: int) -> Runner:
            return SlotRunner(self._prefixes, prompts, length, len(prompts))

        # The second time, it finds the prompts in the cache.
        return all(self._passes_trial(build, True) for _ in range(2))

    @cached_property
    def _slots_work(self) -> bool:
        spec = self.model.spec
        if spec.attention == "eager" or not self.tree.shares([[0]]) or not self._caches_only_keys:
            return False
        return self._passes_trial(
            lambda prompts, length: SlotRunner(self.tree, prompts, length, len(prompts)), True
        )

    @property
    def _caches_only_keys(self) -> bool:
        _, cache = self.model.forward(self.model.tensor([[0]]), 1, use_cache=True)
        plain = (DynamicLayer, DynamicSlidingWindowLayer)
        return isinstance(cache, Cache) and all(type(layer) in plain for layer in cache.layers)

    @cached_property
    def _cohort_mode(self) -> Mode:
        for mode in (Mode.PADDED, Mode.EQUAL_LENGTHS):

            def build(prompts: Sequence[Tokens], length: int, mode: Mode = mode) -> Runner:
                return CohortRunner(self.model, mode, length, _TRIAL_STEPS, len(prompts))

            if self._passes_trial(build, unlike_lengths=mode is Mode.PADDED):
                return mode
        return Mode.NO_CACHE

    def _passes_trial(
        self, build: Callable[[Sequence[Tokens], int], Runner], unlike_lengths: bool
    ) -> bool:
        """A model may ignore a mask, or continue a recurrent state wrongly, without a word."""
        a, b, c, d = trial_tokens(self.model)
        long = (a, b, a, d, d, c)
        other = (a, c, b) if unlike_lengths else (a, c, b, b, d, a)
        fed = self.model.tensor([[a, c, d], [d, a, b], [c, c, a]])
        try:
            runner = build([long, long, other], len(long) + _TRIAL_STEPS)
            first, second = runner.admit([long, long, other]), runner.advance(fed[:, :1])
            runner.keep([2, 1])
            found = torch.cat(
                [first[[2, 1], None], second[[2, 1]], runner.advance(fed[[2, 1], 1:])], 1
            )
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return False
        finally:
            self.tree.forget()
        wholes = ([*other, *fed[2].tolist()], [*long, *fed[1].tolist()])
        passes = (self.model.tensor([whole]) for whole in wholes)
        plain = [self.model.forward(ids, _TRIAL_STEPS, use_cache=False)[0] for ids in passes]
        return agrees(self.model, found, torch.cat(plain))
