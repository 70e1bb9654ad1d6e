"""Mouselab with S1CogBench's tree, for a player who sees which nodes are open but no values."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import product

from ..environment import End, Environment, Transition

# Per branch, the open nodes: 1 is next to the root, 2 follows it, and 3 and 4 are the leaves.
State = tuple[str, ...]

BRANCHES = "nesw"
PARENTS = {"1": "", "2": "1", "3": "2", "4": "2"}
VALUES = (-10, -5, 5, 10)


@cache
def _best_path(opened: str) -> dict[int, float]:
    """The distribution of one branch's best sum, with hidden nodes counted as 0."""
    draws = list(product(*(VALUES if node in opened else (0,) for node in PARENTS)))
    sums = Counter(first + second + max(leaves) for first, second, *leaves in draws)
    return {total: count / len(draws) for total, count in sums.items()}


def _expected_best(state: State) -> float:
    branches = [_best_path(opened) for opened in state]
    expectation = below = 0.0
    for level in sorted({total for branch in branches for total in branch}):
        at_most = 1.0
        for branch in branches:
            at_most *= sum(chance for total, chance in branch.items() if total <= level)
        expectation += level * (at_most - below)
        below = at_most
    return expectation


class Mouselab(Environment):
    actions = ("stop", *(f"open_{branch}{node}" for branch in BRANCHES for node in PARENTS))
    horizon = 17
    weights = {"points": 1.0}
    instructions = (
        "Four paths, n, e, s and w, each pass node 1, node 2, and then node 3 or node 4. Every "
        "node hides -10, -5, 5 or 10 points. Opening a node is free, but its value is not shown "
        "to you. Stopping pays the best path's total, with closed nodes counted as 0."
    )

    def start(self) -> dict[State, float]:
        return {("",) * len(BRANCHES): 1.0}

    def legal_actions(self, state: State) -> list[str]:
        return ["stop"] + [
            f"open_{branch}{node}"
            for branch, opened in zip(BRANCHES, state, strict=True)
            for node, parent in PARENTS.items()
            if node not in opened and parent in opened
        ]

    def step(self, state: State, action: str) -> Iterator[Transition]:
        if action == "stop":
            yield Transition(1, End("stopped"), points=_expected_best(state))
        else:
            following, branch = list(state), BRANCHES.index(action[-2])
            following[branch] = "".join(sorted(state[branch] + action[-1]))
            yield Transition(1, tuple(following))

    def describe(self, state: State) -> str:
        nodes = [b + node for b, opened in zip(BRANCHES, state, strict=True) for node in opened]
        return f"Open nodes: {', '.join(nodes) or 'none'}."

    def state_id(self, state: State) -> str:
        return "_".join(b + opened for b, opened in zip(BRANCHES, state, strict=True))
