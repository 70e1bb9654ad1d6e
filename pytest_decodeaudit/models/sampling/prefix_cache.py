"""Keep the keys and values of prompts and of drawn tokens, for later batches that begin alike.

Each distinct prefix has one place in a pool of fixed size. When that is full, the half that was
used least recently is freed, and what is needed again is computed again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
from torch import Tensor
from transformers import DynamicCache

from ..hardware import memory_budget, zeros
from ..prefix_tree import Branches, PrefixTree, attention_mask
from .requests import Tokens

_START = -1
_SHARE_OF_MEMORY = 1 / 2
_MOST_PLACES = 2**18  # each also has an entry in a dict
# A pass attends from each new token to all of its prompts, so that is bounded too.
_SEEN_PER_NEW_TOKEN = 4


class PrefixCache:
    """It needs a model on which `tree.shares` holds."""

    def __init__(self, tree: PrefixTree) -> None:
        self.model, self._tree = tree.model, tree
        fitting = _SHARE_OF_MEMORY * memory_budget(self.model.device) / self.model.cache_bytes
        self.size = min(int(fitting), _MOST_PLACES)
        self._layers: list[tuple[Tensor, Tensor]] = []  # (heads, size, head size)
        # When each place was last used, which is never after its parent was.
        self._used, self._clock = np.zeros(self.size, np.int64), count()
        self.forget()

    def forget(self) -> None:
        self._places: dict[tuple[int, int], int] = {}  # by its parent's place and its token
        self._free = list(range(self.size))[::-1]

    def _make_room(self, needed: int) -> None:
        while len(self._free) < needed:
            used = self._used.tolist()
            median = np.median([used[place] for place in self._places.values()])
            self._free += [place for place in self._places.values() if used[place] <= median]
            self._places = {key: at for key, at in self._places.items() if used[at] > median}

    def _path(self, tokens: Tokens) -> tuple[list[int], int]:
        """The place of each prefix, and how many of those hold it already."""
        path, place, places, free = [], _START, self._places, self._free
        had = len(free)
        for token in tokens:
            if (key := (place, token)) not in places:
                places[key] = free.pop()
            path.append(place := places[key])
        self._used[path] = next(self._clock)
        return path, len(path) - (had - len(free))

    def passes(self, prompts: Sequence[Tokens]) -> Iterator[Branches]:
        """As `PrefixTree.passes`. No prompt may be longer than `size`."""
        waiting = sorted(range(len(prompts)), key=lambda at: list(prompts[at]), reverse=True)
        while waiting:
            self._make_room(len(prompts[waiting[-1]]))
            try:
                chosen, paths, new = self._take_a_pass(prompts, waiting)
                logits = self._pass([prompts[at] for at in chosen], paths, new)
            except BaseException:
                self.forget()  # the new places hold nothing
                raise
            yield Branches(chosen, logits, self._layers, paths)

    def _take_a_pass(
        self, prompts: Sequence[Tokens], waiting: list[int]
    ) -> tuple[list[int], list[list[int]], set[int]]:
        """Some prompts from the end of `waiting`, their paths, and the places that are new."""
        chosen, paths, new, seen = [], list[list[int]](), set[int](), set[int]()
        budget = self._tree.tokens_per_pass
        while waiting and len(prompts[waiting[-1]]) <= min(
            len(self._free), self._tree.reach - len(seen)
        ):
            chosen.append(waiting.pop())
            path, known = self._path(prompts[chosen[-1]])
            paths.append(path)
            new.update(path[known:])
            seen.update(path)
            if len(new) > budget or len(seen) > len(paths[0]) + _SEEN_PER_NEW_TOKEN * budget:
                break
        return chosen, paths, new

    def _pass(self, prompts: Sequence[Tokens], paths: Sequence[list[int]], new: set[int]) -> Tensor:
        """Run the new prefixes, and each prompt's last token even if the pool has it."""
        fresh = {
            place: (prompt[at], at, number)
            for number, (prompt, path) in enumerate(zip(prompts, paths, strict=True))
            for at, place in enumerate(path)
            if place in new or at == len(path) - 1
        }
        old = sorted({place for path in paths for place in path} - fresh.keys())
        column = {place: at for at, place in enumerate([*old, *fresh])}
        columns = [np.array([column[place] for place in path]) for path in paths]
        visible = np.zeros((len(fresh), len(column)), bool)
        for row, (_, at, number) in zip(visible, fresh.values(), strict=True):
            row[columns[number][: at + 1]] = True

        model, cache = self.model, DynamicCache()
        read, written = model.tensor(old), model.tensor(list(fresh))
        for number, parts in enumerate(self._layers if old else ()):
            keys, values = (part[:, read.to(part.device)][None] for part in parts)
            cache.update(keys, values, number)
        ids, positions, _ = model.tensor(list(fresh.values())).T
        logits, cache = model.forward(
            ids[None],
            model.tensor([int(own[-1]) - len(old) for own in columns]),
            position_ids=positions[None],
            attention_mask=attention_mask(model, visible),
            cache=cache,
        )
        made = [(one.keys[0, :, len(old) :], one.values[0, :, len(old) :]) for one in cache.layers]
        self._write(written, made)
        return logits[0]

    def _write(self, places: Tensor, layers: Sequence[tuple[Tensor, Tensor]]) -> None:
        def empty(like: Tensor) -> Tensor:
            return zeros((len(like), self.size, like.shape[-1]), like)

        self._layers = self._layers or [(empty(keys), empty(values)) for keys, values in layers]
        for pools, parts in zip(self._layers, layers, strict=True):
            for pool, part in zip(pools, parts, strict=True):
                pool[:, places.to(pool.device)] = part

    def remember(
        self, tokens: Tokens, start: int, layers: Sequence[tuple[Tensor, Tensor]], slot: int
    ) -> None:
        """Take in a row's tokens. `layers` are (slots, heads, length, size), from `start` on."""
        self._make_room(len(tokens))
        path, known = self._path(tokens)
        if known < start:  # those were freed meanwhile, and the slot lacks them
            self._free += [self._places.popitem()[1] for _ in path[known:]]
        elif known < len(path):
            own = slice(known - start, len(path) - start)
            try:
                parts = [(keys[slot, :, own], values[slot, :, own]) for keys, values in layers]
                self._write(self.model.tensor(path[known:]), parts)
            except BaseException:
                self.forget()
                raise
