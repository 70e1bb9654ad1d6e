"""`tree_errors`: how often a tree's verdict is wrong, with the limit at the truth.

The trie and the bets are the product's. The model is a table, so the truth is a plain sum.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np

from pytest_decodeaudit.common.arrays import Floats
from pytest_decodeaudit.stats.intervals import ALPHA
from pytest_decodeaudit.stats.sequential import round_size
from pytest_decodeaudit.stats.tree_bounds import Tally
from pytest_decodeaudit.stats.trie import Exit, Path, Trie

_ROWS, _TOKENS, _DEPTH, _BUDGET = 3, 5, 6, 400


class World:
    """`chances[d]` is (rows, tokens, ..., tokens): of token d, given all that came before."""

    def __init__(self, sharpness: float) -> None:
        generator = np.random.default_rng(0)
        self.chances, self.masses = [], np.full(_ROWS, 1 / _ROWS)
        for _ in range(_DEPTH):
            weights = np.exp(sharpness * generator.normal(size=(*self.masses.shape, _TOKENS)))
            self.chances.append(weights / weights.sum(-1, keepdims=True))
            self.masses = self.masses[..., None] * self.chances[-1]
        order = np.argsort(-self.masses, axis=None)
        self.ranks = np.argsort(order).reshape(self.masses.shape)
        self.noise = generator.random(self.masses.shape)

    def explore(self, start: Exit) -> Iterator[tuple[Path, int]]:
        generator = np.random.default_rng(start.seed)
        nothing: tuple[float, ...] = ()
        waiting = [(start.prefix, nothing, nothing, start.draws)]
        while waiting:
            tokens, chances, rests, draws = waiting.pop()
            if len(tokens) == _DEPTH:
                yield Path(start.row, tokens, chances, rests), draws
                continue
            weights = self.chances[len(tokens)][(start.row, *tokens)].copy()
            weights[list(() if chances else start.visited)] = 0
            totals = weights.cumsum()
            drawn = Counter(
                totals.searchsorted((1 - generator.random(draws)) * totals[-1]).tolist()
            )
            rest = sum(weight for token, weight in enumerate(weights) if token not in drawn)
            waiting += [
                ((*tokens, token), (*chances, weights[token]), (*rests, rest), count)
                for token, count in drawn.items()
            ]


# Each leaf's value, and whether it meets the condition.
EVENTS: dict[str, Callable[[World], tuple[Any, Any]]] = {
    "on heavy leaves": lambda w: ((w.ranks < 600) & (w.noise < 0.3), w.ranks >= 0),
    "on one deep leaf": lambda w: (w.ranks == 700, w.ranks >= 0),
    "over the far tail": lambda w: (w.ranks > 1500, w.ranks >= 0),
    "on nearly all": lambda w: (w.ranks < 1500, w.ranks >= 0),
    "a score": lambda w: (w.noise, w.ranks >= 0),
    "given a condition": lambda w: (w.noise < 0.1, w.noise < 0.4),
}


def _tallies(world: World, seed: int, events: list[tuple[Floats, Any]]) -> Iterator[list[Tally]]:
    trie, tallies, drawn = Trie(_ROWS), [Tally()] * len(events), 0
    while drawn + (size := round_size(drawn)) <= _BUDGET:
        exits = trie.exits(size, seed * _BUDGET + drawn)
        paths, draws = zip(*sorted(one for e in exits for one in world.explore(e)), strict=True)
        masses, drawn = np.array(trie.add(paths)) / _ROWS, drawn + size
        leaves = tuple(np.array([(path.row, *path.tokens) for path in paths]).T)
        unseen = sum(map(trie.unseen, range(_ROWS))) / _ROWS
        tallies = [
            tally.after(values[leaves], among[leaves], masses, np.array(draws), unseen)
            for tally, (values, among) in zip(tallies, events, strict=True)
        ]
        yield tallies


def wrong_verdicts(sharpness: float, runs: int) -> list[dict[str, Any]]:
    """Each side is followed to the budget, even after the other has given a verdict."""
    world = World(sharpness)
    events = [(values * 1.0, among) for values, among in (make(world) for make in EVENTS.values())]
    truths = [np.average(values[among], weights=world.masses[among]) for values, among in events]
    wrong = np.zeros((runs, len(events), 2), bool)
    for seed in range(runs):
        for tallies in _tallies(world, seed, events):
            for (at, tally), side in product(enumerate(tallies), (0, 1)):
                wrong[seed, at, side] |= tally.refutes(np.array([truths[at]]), ALPHA, not side)[0]
    return [
        {"sharpness": sharpness, "events": name, "truth": truth, "below": below, "above": above}
        for name, truth, (below, above) in zip(EVENTS, truths, wrong.mean(0), strict=True)
    ]


def tree_errors(quick: bool) -> dict[str, Any]:
    runs = 200 if quick else 1000
    cases = [case for sharpness in (0.5, 2, 5) for case in wrong_verdicts(sharpness, runs)]
    below, above = (max(case[side] for case in cases) for side in ("below", "above"))
    figures = {"runs": runs, "cases": cases, "most_below": below, "most_above": above}
    return figures | {"agree": bool(max(below, above) <= ALPHA)}
