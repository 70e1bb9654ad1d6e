"""The completions seen so far, as a trie from which to draw among the unseen ones.

A node is a prefix of a row's completion. It keeps its `chance` given its parent, its `rest`, which
is the chance of a next token that no draw has taken, and its `unseen` share:

    unseen = rest + the sum over its children of chance * unseen

That is always added up and never subtracted from 1, so it stays accurate far below 1e-16. Sampling
from a trie without replacement is from UniqueRandomizer (Shi, Bieber and Sutton, 2020).
"""

from __future__ import annotations

import math
import random
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

_NONE = -1


class Exit(NamedTuple):
    """Where some draws leave the trie, by a token that is not among `visited`."""

    row: int
    prefix: tuple[int, ...]
    visited: Sequence[int]
    rest: float
    draws: int
    seed: int  # for all that they draw from here on


class Path(NamedTuple):
    """A new leaf. Its last N tokens lie beyond the trie as it was before the round."""

    row: int
    tokens: Sequence[int]
    chances: Sequence[float]  # (N,) of those tokens, each given the tokens before it
    rests: Sequence[float]  # (N,) of the node before each of them, after the round


class Trie:
    """The first nodes are its rows. Nodes lie in arrays, since there may be many millions."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._token, self._first_child, self._sibling = (array("i", [_NONE]) * rows for _ in "tfs")
        self._chance, self._rest, self._unseen = (array("d", [1]) * rows for _ in "cru")

    def unseen(self, row: int) -> float:
        return self._unseen[row]

    def exits(self, draws: int, seed: int) -> list[Exit]:
        """Draw independently from the unseen completions, for as far as the trie reaches."""
        generator, found = random.Random(seed), []

        def split(count: int, weights: dict[int, float]) -> Iterable[tuple[int, int]]:
            possible = [node for node, weight in weights.items() if weight > 0]
            if len(possible) == 1:
                return [(possible[0], count)]
            chosen = generator.choices(possible, list(map(weights.__getitem__, possible)), k=count)
            return Counter(chosen).items()

        for row, count in split(draws, dict(enumerate(self._unseen[: self._rows]))):
            waiting, prefix = [(row, 0, count)], list[int]()
            while waiting:
                node, depth, arrived = waiting.pop()
                if depth:
                    prefix[depth - 1 :] = [self._token[node]]
                children, rest = list(self._children(node)), self._rest[node]
                weights = {child: self._chance[child] * self._unseen[child] for child in children}
                for child, some in split(arrived, weights | {_NONE: rest}):
                    if child == _NONE:
                        visited, own_seed = [self._token[c] for c in children], generator.random()
                        found.append(
                            Exit(row, tuple(prefix), visited, rest, some, int(own_seed * 2**53))
                        )
                    else:
                        waiting.append((child, depth + 1, some))
        return sorted(found)

    def add(self, paths: Iterable[Path]) -> list[float]:
        """Add a round's leaves, in sorted order. Return each one's probability given its row."""
        # The nodes of the latest path, each with its children by their tokens.
        line: list[tuple[int, dict[int, int]]] = []
        probabilities = []
        for row, tokens, chances, rests in paths:
            if not line or line[0][0] != row:
                self._settle(line, 0)
                line.append(self._opened(row))
            first_new = len(tokens) - len(chances)
            for depth, token in enumerate(tokens):
                node, children = line[depth]
                if token not in children:
                    children[token] = self._new_child(node, token, chances[depth - first_new])
                    self._rest[node] = rests[depth - first_new]
                if len(line) == depth + 1 or line[depth + 1][0] != children[token]:
                    self._settle(line, depth + 1)
                    line.append(self._opened(children[token]))
            probabilities.append(math.prod(self._chance[node] for node, _ in line))
        self._settle(line, 0)
        return probabilities

    def _children(self, node: int) -> Iterator[int]:
        child = self._first_child[node]
        while child != _NONE:
            yield child
            child = self._sibling[child]

    def _opened(self, node: int) -> tuple[int, dict[int, int]]:
        return node, {self._token[child]: child for child in self._children(node)}

    def _new_child(self, parent: int, token: int, chance: float) -> int:
        """It is a leaf, with nothing unseen, until it gets a child of its own."""
        self._sibling.append(self._first_child[parent])
        self._first_child[parent] = len(self._token)
        self._first_child.append(_NONE)
        self._token.append(token)
        self._chance.append(chance)
        self._rest.append(0)
        self._unseen.append(0)
        return self._first_child[parent]

    def _settle(self, line: list[tuple[int, dict[int, int]]], kept: int) -> None:
        """Add up the unseen shares of all but its first nodes, from below, and drop those."""
        while len(line) > kept:
            node, children = line.pop()
            below = sum(self._chance[child] * self._unseen[child] for child in children.values())
            self._unseen[node] = self._rest[node] + below
